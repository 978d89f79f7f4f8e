# shellcheck shell=bash
# Sourced by scripts/demo and scripts/test, from the project's root.

target=${CARGO_TARGET_DIR:-target}

has() { command -v "$1" >/dev/null; }

has_java_17() {
  local version
  version=$(java -version 2>&1 | sed -n 's/.*version "\([0-9]*\).*/\1/p')
  [ "${version:-0}" -ge 17 ]
}

has_libclang() {
  [ -n "${LIBCLANG_PATH:-}" ] || compgen -G '/usr/lib*/llvm*/lib*/libclang.so*' >/dev/null ||
    compgen -G '/usr/lib*/libclang.so*' >/dev/null
}

# Installs the Debian packages that are missing for a build, for a local Kafka unless $brokers
# names one, and those given as arguments, whose commands have the same names.
install_what_is_missing() {
  local missing=() package sudo=()
  if ! has cargo; then
    echo "Rust is missing: install it from https://rustup.rs, then run this again." >&2
    exit 1
  fi
  { has c++ && has make; } || missing+=(build-essential)
  has pkg-config || missing+=(pkg-config)
  pkg-config --exists openssl 2>/dev/null || missing+=(libssl-dev)
  pkg-config --exists zlib 2>/dev/null || missing+=(zlib1g-dev)
  has_libclang || missing+=(libclang-dev)
  if [ -z "${brokers:-}" ]; then
    has_java_17 || missing+=(default-jre-headless)
    has mvn || missing+=(maven)
  fi
  for package in "$@"; do has "$package" || missing+=("$package"); done
  [ ${#missing[@]} -gt 0 ] || return 0

  if ! has apt-get; then
    echo "Install your system's equivalents of these Debian packages, then run this again: ${missing[*]}" >&2
    exit 1
  fi
  echo "Installing with apt-get: ${missing[*]}"
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Everything native is built in the release profile only, since each profile compiles RocksDB anew.
build() {
  compgen -G "$target/release/deps/librocksdb-*.rlib" >/dev/null ||
    echo "The first build compiles RocksDB and librdkafka: about 12 minutes on 2 cores. Later ones take seconds."
  cargo build --locked --release "$@"
}

# Sets $brokers to a fresh local Kafka that stops with this script, unless it names one already.
start_kafka() {
  [ -z "${brokers:-}" ] || return 0
  export KAFKA_PORT=${KAFKA_PORT:-$1}
  trap 'scripts/kafka stop' EXIT
  trap 'exit 130' INT TERM HUP
  echo "Starting Apache Kafka on 127.0.0.1:$KAFKA_PORT."
  brokers=$(scripts/kafka start)
}
