# Cameras on one machine, with Redis, Prometheus and Grafana. See docs/deploy.md.
name: lookonce

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local} # which rotates

services:
  lookonce:
    <<: *service
    image: lookonce:cpu
    pull_policy: build # never a stranger's image of that name
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    command: [run]
    init: true
    environment:
      LOOKONCE_CONFIG: /etc/lookonce/cameras.toml
      LOOKONCE_METRICS_HOST: 0.0.0.0
      LOOKONCE_VIEW_TOKEN: ${VIEW_TOKEN:?set it in .env}
      REDIS_PASSWORD: ${REDIS_PASSWORD:?set it in .env}
    env_file: [{path: cameras.env, required: false}]
    volumes:
      - ./config:/etc/lookonce:ro # the folder, since a mounted file goes stale when an editor replaces it
      - home:/home/lookonce
    ports: ["127.0.0.1:9464:9464"] # keep it on loopback: the view has a password, but /metrics has none
    shm_size: 12gb # only a ceiling; with under 10 GB, Ray may pass frames through the disk
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:9464/healthz"]
      start_period: 1m
    depends_on:
      redis: {condition: service_healthy}

  redis:
    <<: *service
    image: redis:8.8
    user: redis
    # By way of stdin and a hash, the password is on no command line and needs no escaping.
    command:
      - sh
      - -ec
      - |
        : "$${REDISCLI_AUTH:?}"
        exec redis-server - <<END
        user default on #$$(printf %s "$$REDISCLI_AUTH" | sha256sum | cut -c -64) ~* &* +@all
        appendonly yes
        maxmemory ${REDIS_MEMORY:-2gb}
        maxmemory-policy noeviction
        END
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    volumes: ["redis:/data"]
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 5s
      start_period: 5m

  prometheus: # it has no password, so no port is published
    <<: *service
    image: prom/prometheus:v3.13.2
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *service
    image: grafana/grafana:13.1.4 # the last series with Prometheus built in, and not a plugin
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/lookonce.json
      # Each of these would contact another site.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PLUGIN_ADMIN_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_SNAPSHOTS_EXTERNAL_ENABLED: "false"
    volumes:
      - ../grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ../grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

volumes:
  home:
  redis:
  prometheus:
  grafana:
