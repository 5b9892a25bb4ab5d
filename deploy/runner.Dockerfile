# Adds the runner to an image that has a toolchain. From the repository's root:
#   docker build -f deploy/runner.Dockerfile --build-arg BASE=node:22 -t botferry-node:0.1.0 .
# BASE needs glibc 2.31 or later, bash, git and CA certificates.

ARG BASE

# A program runs on the glibc that it was built on, and on every later one.
FROM rust:1.95-bullseye AS build
RUN apt-get update && apt-get install --yes --no-install-recommends tini
WORKDIR /source
COPY . .
# The name in `botferry rollout status`, such as the commit. Default: the version.
ARG BOTFERRY_BUILD
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,id=botferry-bullseye,target=/source/target \
    cargo build --locked --release -p botferry -p botferry-runner \
    && install -D -t /programs target/release/botferry target/release/botferry-runner \
    && install /usr/bin/tini-static /programs/tini

FROM ${BASE}
USER 0:0
COPY --from=build /programs/ /usr/local/bin/
# The first line fails the build on a base that would fail every run.
RUN botferry-runner --help >/dev/null && bash -c true && git --version \
    && mkdir -p /home/botferry /var/lib/botferry \
    && chown 10001:10001 /home/botferry /var/lib/botferry \
    && echo 'botferry:x:10001:10001::/home/botferry:/bin/sh' >>/etc/passwd \
    && echo 'botferry:x:10001:' >>/etc/group

USER 10001:10001
WORKDIR /home/botferry
ENV HOME=/home/botferry LANG=C.UTF-8 BOTFERRY_SCRATCH=/var/lib/botferry
ENTRYPOINT ["tini", "--"]
CMD ["botferry-runner"]
