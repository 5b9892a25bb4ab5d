# Adds Claude Code and Codex to an image that has the runner. From the repository's root:
#   docker build -f deploy/agents.Dockerfile --build-arg BASE=botferry:0.1.0 -t botferry-agents:0.1.0 deploy

ARG BASE=botferry:0.1.0

FROM node:22-bullseye-slim AS clis
# The versions that `tests/models` runs.
RUN npm install --global --prefix /opt/agents \
        @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4 \
    && cp /usr/local/bin/node /opt/agents/bin/

FROM ${BASE}
COPY --from=clis /opt/agents /opt/agents
# Last, so that a base with a Node.js of its own keeps it.
ENV PATH=${PATH}:/opt/agents/bin
RUN claude --version && codex --version
