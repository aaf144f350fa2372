FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin hook && cp target/release/hook /hook

FROM debian:bookworm-slim
# The certificates are for brokers behind TLS, and curl is for the health check.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/hook hook \
    && install -d -o hook -g hook /var/lib/hook
COPY --from=build /hook /usr/local/bin/hook

# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
WORKDIR /var/lib/hook
ENV HOOK_DATA_DIR=/var/lib/hook HOOK_OPS_LISTEN=0.0.0.0:9464
# The spool holds events that were answered 200 while Kafka was away: it must outlive the container.
VOLUME /var/lib/hook
EXPOSE 8080 9464
HEALTHCHECK --interval=10s --timeout=3s CMD ["curl", "-fsS", "http://127.0.0.1:9464/healthz"]
ENTRYPOINT ["hook"]
CMD ["run"]
