# From the repository's root: docker build -f deploy/Dockerfile -t botferry:0.1.0 .

FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
# The name in `botferry rollout status`, such as the commit. Default: the version.
ARG BOTFERRY_BUILD
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --locked --release -p botferry -p botferry-publisher -p botferry-runner \
    && install -D -t /programs \
        target/release/botferry target/release/botferry-publisher target/release/botferry-runner

FROM debian:trixie-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        bash ca-certificates git openssh-client python3 tini \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 botferry \
    && useradd --uid 10001 --gid 10001 --create-home --no-log-init botferry \
    && install -d -o botferry -g botferry /var/lib/botferry
COPY --from=build /programs/ /usr/local/bin/

# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /home/botferry
ENV LANG=C.UTF-8 BOTFERRY_SCRATCH=/var/lib/botferry
# tini reaps what a killed warden leaves. It signals only its child, which lets tools drain.
ENTRYPOINT ["tini", "--"]
CMD ["botferry", "--help"]
