FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends libclang-dev && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
# The caches keep a change of code from compiling RocksDB again.
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --locked --release --bins \
    && mkdir -p /out/empty \
    && cp target/release/antifraude target/release/outbox-relay target/release/umavez-demo /out/

# It has OpenSSL, zlib, libstdc++, CA certificates and time zones. That of Debian 12 lacks zlib.
FROM gcr.io/distroless/cc-debian13:nonroot AS base
# As a number, since Kubernetes cannot tell that a name is not root.
USER 65532:65532

# The mock provider and the generator.
FROM base AS demo
COPY --from=build /out/umavez-demo /usr/local/bin/
ENTRYPOINT ["umavez-demo"]

FROM base AS outbox-relay
COPY --from=build /out/outbox-relay /usr/local/bin/
ENV OUTBOX_LISTEN=0.0.0.0:9465
EXPOSE 9465
ENTRYPOINT ["outbox-relay"]
CMD ["run"]

# The last stage is the default target.
FROM base AS antifraude
COPY --from=build --chown=65532:65532 /out/empty /var/lib/antifraude
COPY --from=build /out/antifraude /usr/local/bin/
ENV ANTIFRAUDE_STATE_DIR=/var/lib/antifraude ANTIFRAUDE_LISTEN=0.0.0.0:9464
VOLUME /var/lib/antifraude
EXPOSE 9464
ENTRYPOINT ["antifraude"]
CMD ["run"]
