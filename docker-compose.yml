# One machine: the service, its Redis, Prometheus and Grafana. See docs/deployment.md.
name: bsiwatch

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

x-redis-url: &redis-url
  BSIWATCH_REDIS_URL: redis://:${REDIS_PASSWORD:?run scripts/make-secrets compose}@redis:6379

services:
  bsiwatch:
    <<: *confined
    image: bsiwatch:local
    pull_policy: never
    build:
      context: .
      args:
        REDIS_VERSION: ${REDIS_VERSION:-7.2}
    init: true
    stop_grace_period: 30s
    env_file:
      - path: bsiwatch.env
        required: false
    environment:
      <<: *redis-url
      BSIWATCH_ADMIN_KEY: ${BSIWATCH_ADMIN_KEY:?run scripts/make-secrets compose}
    ports: ["${SERVICE_ADDRESS:-127.0.0.1:8000}:8000"]
    volumes: ["archive:/var/lib/bsiwatch", "backups:/backups"]
    networks: [front, store]
    depends_on:
      redis: {condition: service_healthy}

  redis:
    <<: *confined
    image: redis:${REDIS_VERSION:-7.2}-bookworm
    user: redis
    stop_grace_period: 60s
    command:
      - redis-server
      - /etc/redis.conf
      - --maxmemory
      - ${REDIS_MEMORY:-2gb}
      - --requirepass
      - ${REDIS_PASSWORD:?run scripts/make-secrets compose}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run scripts/make-secrets compose}
    volumes: ["redis:/data", "./deploy/kubernetes/redis/redis.conf:/etc/redis.conf:ro"]
    networks: [store]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      start_period: 10m

  # Gives Prometheus a new key, which can read no patient data, at each start.
  monitor-key:
    <<: *confined
    restart: "no"
    image: bsiwatch:local
    pull_policy: never
    entrypoint: [sh, -ec]
    command:
      - |
        umask 027
        bsiwatch keys revoke prometheus 2>/dev/null || true
        bsiwatch keys create prometheus --role monitor > /monitor/key.new
        mv /monitor/key.new /monitor/key
    environment: *redis-url
    volumes: ["monitor:/monitor"]
    networks: [store]
    healthcheck: {disable: true}
    depends_on:
      bsiwatch: {condition: service_healthy}

  # It has no sign-in, so it has no port outside these containers. Grafana shows its alerts.
  # It waits for no other container, since it must tell when they fail to start.
  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    group_add: ["10001"]
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=400d
    volumes: ["prometheus:/prometheus", "monitor:/monitor:ro", "./deploy/prometheus:/etc/prometheus:ro"]
    networks: [front]

  grafana:
    <<: *confined
    image: grafana/grafana:12.2.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run scripts/make-secrets compose}
      GF_USERS_ALLOW_SIGN_UP: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/bsiwatch.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_SNAPSHOTS_EXTERNAL_ENABLED: "false"
    ports: ["${GRAFANA_ADDRESS:-127.0.0.1:3000}:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    networks: [front]
    depends_on: [prometheus]

networks:
  front:
  store:
    internal: true

volumes:
  archive:
  backups:
  grafana:
  monitor:
  prometheus:
  redis:
