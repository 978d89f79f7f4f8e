FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends libclang-dev && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
# The caches keep a change of code from compiling RocksDB again.
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --locked --release --bins \
    && cp target/release/antifraude target/release/umavez-demo /usr/local/bin/

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 antifraude \
    && install -d -o antifraude /var/lib/antifraude
COPY --from=build /usr/local/bin/antifraude /usr/local/bin/umavez-demo /usr/local/bin/
USER antifraude
ENV ANTIFRAUDE_STATE_DIR=/var/lib/antifraude ANTIFRAUDE_LISTEN=0.0.0.0:9464
VOLUME /var/lib/antifraude
EXPOSE 9464
CMD ["antifraude", "run"]
