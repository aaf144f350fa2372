# One Kafka node and hook, for a single host. Secrets come from .env; see docs/deploy.md.
name: hook

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports:
      - 127.0.0.1:9092:9092
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      # A client is sent on to the advertised address, which differs between the host and a container.
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      # Each try starts a JVM.
      interval: 30s
      timeout: 20s
      start_period: 60s

  hook:
    build: .
    command: run
    restart: unless-stopped
    # It does not wait for Kafka to be healthy: until then, events go to the spool.
    depends_on:
      - kafka
    ports:
      - 8080:8080
      - 127.0.0.1:8081:8081
      - 127.0.0.1:9464:9464
    env_file:
      - path: .env
        required: false
    # These override .env, whose values are meant for the host.
    environment:
      KAFKA_BROKERS: kafka:19092
      HOOK_DATA_DIR: /var/lib/hook
      HOOK_SERVE__LISTEN: 0.0.0.0:8080
      HOOK_ADMIN__LISTEN: 0.0.0.0:8081
      HOOK_OPS_LISTEN: 0.0.0.0:9464
    volumes:
      - spool:/var/lib/hook
    # hook drains for up to 25 s, and Docker would kill it after 10.
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, hook, health]
      interval: 10s
      timeout: 5s

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./deploy/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/monitoring:/etc/hook/monitoring:ro
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./deploy/compose/grafana-datasource.yml:/etc/grafana/provisioning/datasources/hook.yml:ro
      - ./deploy/compose/grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/hook.yml:ro
      - ./deploy/monitoring:/etc/hook/monitoring:ro
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]

volumes:
  kafka:
  prometheus:
  spool:
