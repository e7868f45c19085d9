# The all-in-one image: Belljar and its components. See docs/aio.md.

ARG BASE=debian:bookworm-slim
# Or any image that has the executable at /belljar, in which case nothing is compiled.
ARG BINARY=compiled

FROM rust:1.95-bookworm AS compiled
RUN apt-get update -qq && apt-get install -qq --no-install-recommends npm
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package belljar && cp target/release/belljar /belljar

FROM ${BINARY} AS binary

FROM ${BASE} AS components
# Where sandboxes see them too, so that the links below hold inside and outside.
ENV BELLJAR_COMPONENTS=/var/opt/belljar LANG=C.UTF-8
RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        build-essential ca-certificates curl git jq less openssh-client procps python-is-python3 \
        python3-dev python3-pip python3-venv ripgrep tini tmux tzdata unzip vim-tiny wget zip \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
COPY --from=binary /belljar /usr/local/bin/belljar
# Claude Code's licence allows no copies, so it is installed on its first use.
RUN export HOME=/tmp/setup && belljar setup && belljar setup node codex gemini \
    && for program in node npm npx; do \
        ln -sf "$BELLJAR_COMPONENTS/node/bin/$program" /usr/local/bin/; done \
    && rm -rf /tmp/setup /var/lib/apt/lists/* /var/cache/apt/archives/*.deb

FROM components
# /home/gem is AIO's workspace, so the server's own home lies elsewhere. Any user id can write /data.
RUN useradd --uid 1000 --user-group --no-create-home --home-dir /data/belljar gem \
    && install -d -o gem -g gem /home/gem /home/gem/workspace /mnt/user-data /workspace \
    && install -d -m 1777 /data && chown gem "$BELLJAR_COMPONENTS"
ENV BELLJAR_HOME=/data/belljar HOME=/data/belljar BELLJAR_AIO=true
# A sandbox's copy-on-write layers cannot lie on a container's own.
VOLUME /data
USER 1000:1000
WORKDIR /home/gem
EXPOSE 8080
HEALTHCHECK CMD curl -fsS --noproxy '*' "http://127.0.0.1:${PUBLIC_PORT:-8080}/healthz"
ENTRYPOINT ["tini", "--"]
CMD ["belljar", "serve"]
