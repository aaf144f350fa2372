FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin hook && install -s target/release/hook /hook && mkdir /data

# glibc and the system's CAs, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /hook /usr/local/bin/hook
COPY --from=build --chown=65532:65532 /data /var/lib/hook

# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
WORKDIR /var/lib/hook
ENV HOOK_DATA_DIR=/var/lib/hook HOOK_OPS_LISTEN=0.0.0.0:9464
# The spool holds events that were answered 200 while Kafka was away: it must outlive the container.
VOLUME /var/lib/hook
EXPOSE 8080 8081 9464
HEALTHCHECK --interval=10s --timeout=5s CMD ["hook", "health"]
ENTRYPOINT ["hook"]
CMD ["run"]
