# docker compose up                                      the server and its Redis, waiting for a model
# docker compose --profile demo up                       the same, and the demo model is published
# docker compose --profile demo --profile loadtest up    and locust, at http://127.0.0.1:8089
# FMSERVE_LOG_DIR=/predictions docker compose --profile retrain up    the server keeps a log, and learns it every hour
name: fmserve

x-locked-down: &locked-down
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true

x-store: &store redis://redis:6379/0

x-locust: &locust
  <<: *locked-down
  profiles: [loadtest]
  build: {context: ., target: loadtest}
  environment:
    LOADTEST_MODEL: *store
    LOADTEST_SCENARIO: ${LOADTEST_SCENARIO:-single}
    FMSERVE_TOKEN: ${FMSERVE_TOKEN:-}
    FMSERVE_ADMIN_TOKEN: ${FMSERVE_ADMIN_TOKEN:-}
  networks: [default, store]
  depends_on:
    fmserve: {condition: service_healthy}

services:
  fmserve:
    <<: *locked-down
    build: .
    environment:
      FMSERVE_STORE: *store
      FMSERVE_WORKERS: ${FMSERVE_WORKERS:-1}
      FMSERVE_LOG_DIR: ${FMSERVE_LOG_DIR:-}
      FMSERVE_TOKEN: ${FMSERVE_TOKEN:-}
      FMSERVE_ADMIN_TOKEN: ${FMSERVE_ADMIN_TOKEN:-}
    ports: ["${FMSERVE_HOST:-127.0.0.1}:${FMSERVE_PORT:-8000}:8000"]
    volumes: ["cache:/cache", "predictions:/predictions"]
    networks: [default, store]
    # It does not wait for Redis to be healthy: without Redis it serves the last good model in its cache.
    depends_on: [redis]
    stop_grace_period: 20s
    restart: unless-stopped

  # Whoever reaches Redis can publish a model, so it has no port on the host and a network of its own.
  redis:
    <<: *locked-down
    image: redis:7-alpine
    user: redis
    command: [redis-server, --appendonly, "yes", --save, "", --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]
    networks: [store]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s
      start_period: 2m
    restart: unless-stopped

  demo:
    <<: *locked-down
    profiles: [demo]
    build: .
    command: [demo]
    environment:
      FMSERVE_STORE: *store
    networks: [store]
    healthcheck: {disable: true}
    depends_on:
      redis: {condition: service_healthy}

  retrain:
    <<: *locked-down
    profiles: [retrain]
    build: {context: ., target: train}
    # A run that exits with 1 needs a person, and says why in this service's log. The next one tries again.
    entrypoint: [with-kernels, sh, -c]
    command:
      - |
        : "$${FMSERVE_LOG_DIR:?set it to /predictions, so that the server keeps a log}"
        while :; do
          fmserve retrain "$$FMSERVE_LOG_DIR" --shown /events/shown --clicks /events/clicks --wait "$$RETRAIN_WAIT"
          sleep 3600
        done
    environment:
      FMSERVE_STORE: *store
      FMSERVE_LOG_DIR: ${FMSERVE_LOG_DIR:-}
      RETRAIN_WAIT: ${RETRAIN_WAIT:-1h}
    volumes: ["retrain-cache:/cache", "predictions:/predictions:ro", "${EVENTS_DIR:-./events}:/events:ro"]
    networks: [store]
    depends_on:
      redis: {condition: service_healthy}
    restart: unless-stopped

  locust:
    <<: *locust
    command: [--master, --host, "http://fmserve:8000"]
    ports: ["127.0.0.1:8089:8089"]

  locust-worker:
    <<: *locust
    command: [--worker, --master-host, locust]
    deploy: {replicas: 2}

networks:
  store: {internal: true}

volumes:
  cache:
  predictions:
  redis:
  retrain-cache:
