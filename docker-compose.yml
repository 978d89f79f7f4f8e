# docker compose up --build --scale antifraude=3
# With `--profile outbox`, more purchases are committed to PostgreSQL and published by two relays.
name: umavez

x-demo: &demo
  build: { context: ., target: demo }

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 5s
      timeout: 15s
      retries: 20

  # antifraude does not create its input.
  input-topic:
    <<: *demo
    command: [generate, --brokers, "kafka:19092", --count, "0"]
    depends_on:
      kafka: { condition: service_healthy }

  generator:
    <<: *demo
    command: [generate, --brokers, "kafka:19092", --rate, "200"]
    depends_on:
      input-topic: { condition: service_completed_successfully }

  provider:
    <<: *demo
    command: [provider, --listen, "0.0.0.0:8080"]
    ports: ["127.0.0.1:8080:8080"]

  # Each copy gets a state volume and a host port of its own.
  antifraude:
    build: { context: ., target: antifraude }
    ports: ["127.0.0.1::9464"]
    restart: on-failure
    stop_grace_period: 30s
    environment:
      ANTIFRAUDE_BROKERS: kafka:19092
      ANTIFRAUDE_PROVIDER_URL: http://provider:8080/score
      ANTIFRAUDE_PROVIDER_FORMAT: plain
      ANTIFRAUDE_START_FROM: earliest
    depends_on:
      input-topic: { condition: service_completed_successfully }
      provider: { condition: service_started }

  postgres:
    profiles: [outbox]
    image: postgres:15
    environment:
      POSTGRES_DB: shop
      # It publishes no port.
      POSTGRES_HOST_AUTH_METHOD: trust
    volumes: ["./deploy/postgres/outbox.sql:/docker-entrypoint-initdb.d/outbox.sql:ro"]
    healthcheck:
      # Over TCP, which is closed until the table is made.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postgres]
      interval: 2s
      retries: 30

  shop:
    <<: *demo
    profiles: [outbox]
    command: [generate, --outbox, "postgres://postgres@postgres/shop", --rate, "100", --seed, "2"]
    restart: on-failure
    depends_on:
      postgres: { condition: service_healthy }

  outbox-relay:
    profiles: [outbox]
    build: { context: ., target: outbox-relay }
    scale: 2
    ports: ["127.0.0.1::9465"]
    restart: on-failure
    stop_grace_period: 30s
    environment:
      OUTBOX_DATABASE_URL: postgres://postgres@postgres/shop
      OUTBOX_BROKERS: kafka:19092
      OUTBOX_TOPIC: compras.autorizadas
    depends_on:
      input-topic: { condition: service_completed_successfully }
      postgres: { condition: service_healthy }

  prometheus:
    image: prom/prometheus:v3.13.1
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro"]

  grafana:
    image: grafana/grafana:13.2.3
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      # Nobody needs to log in, and `admin` has a well-known password.
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/umavez.json
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboard.json:/etc/grafana/dashboards/umavez.json:ro
    depends_on: [prometheus]
