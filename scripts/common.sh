# shellcheck shell=bash
# Sourced by the other scripts, from the project's root.

target=${CARGO_TARGET_DIR:-target}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/umavez
# Where scripts/check-deploy unpacks it.
PATH=$PATH:$cache/prometheus/usr/bin

# Debian keeps the server's programs off the PATH.
find_postgres() { PATH=$PATH:$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1); }
find_postgres

step() {
  echo "==> $*"
  "$@"
}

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
# names one, and those given as arguments, whose commands have the same names. `javac` stands for a JDK,
# and `pg_ctl` for PostgreSQL.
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
    has_java_17 || missing+=(java)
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
  # The default Java of older systems is 11, and newer ones have no 17.
  if apt-cache show openjdk-17-jre-headless >/dev/null 2>&1; then package=openjdk-17; else package=default; fi
  missing=("${missing[@]/#pg_ctl/postgresql}")
  missing=("${missing[@]/#javac/$package-jdk-headless}")
  missing=("${missing[@]/#java/$package-jre-headless}")
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
  find_postgres
  if [ -z "${brokers:-}" ] && ! has_java_17; then
    echo "Kafka needs Java 17 or later, and the java on PATH is older. Put a newer one first." >&2
    exit 1
  fi
}

# Everything native is built in the release profile only, since each profile compiles RocksDB anew.
build() {
  compgen -G "$target/release/deps/librocksdb-*.rlib" >/dev/null ||
    echo "The first build compiles RocksDB and librdkafka: about 20 minutes on 2 cores. Later ones take seconds."
  cargo build --locked --release "$@"
}

# Sets $brokers to a fresh local Kafka of $nodes nodes, or one, that stops with this script, unless it names one already.
start_kafka() {
  [ -z "${brokers:-}" ] || return 0
  export KAFKA_PORT=29100
  # A Kafka that is running is somebody else's, and must be neither used nor stopped.
  while (exec 3<>"/dev/tcp/127.0.0.1/$KAFKA_PORT") 2>/dev/null; do KAFKA_PORT=$((KAFKA_PORT + 10)); done
  trap 'scripts/kafka stop' EXIT
  trap 'exit 130' INT TERM HUP
  echo "Starting Apache Kafka on 127.0.0.1:$KAFKA_PORT."
  brokers=$(scripts/kafka start "${nodes:-1}")
}

# Sets $database to the URL of a fresh local PostgreSQL that stops with this script.
start_postgres() {
  local port=25440
  while (exec 3<>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do port=$((port + 1)); done
  echo "Starting PostgreSQL on 127.0.0.1:$port."
  # shellcheck disable=SC2034
  database=$(POSTGRES_PORT=$port POSTGRES_OWNER=$$ scripts/postgres start)
}

# Compiles a Java program against Kafka Streams, with warnings denied, and sets $classpath to run it with.
compile_for_streams() {
  local jars
  jars=$cache/streams-jars-$(cksum <scripts/streams.pom.xml | cut -d" " -f1)
  if [ ! -d "$jars" ]; then
    echo "Fetching Kafka Streams from Maven Central (about 100 MB, once)." >&2
    mvn -q -B -f scripts/streams.pom.xml org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies \
      -DincludeScope=runtime -DoutputDirectory="$jars.part" >&2
    mv "$jars.part" "$jars"
  fi
  # shellcheck disable=SC2034
  classpath="$target/java:$jars/*"
  javac -Xlint:all,-path,-classfile -Werror -cp "$jars/*" -d "$target/java" "$@"
}
