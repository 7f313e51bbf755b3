# A whole site on one host. There are no default passwords, so first:
#   (umask 077; infra/make-env > .env)
name: allot

# The API builds the image, and the others, which start after it, use that.
x-allot: &allot
  image: allot:local
  pull_policy: never
  restart: unless-stopped
  init: true

x-stores: &stores
  ALLOT_DATABASE_URL: postgresql://allot:${POSTGRES_PASSWORD:?make a .env with infra/make-env}@postgres:5432/allot
  ALLOT_REDIS_URL: redis://:${REDIS_PASSWORD:?make a .env with infra/make-env}@redis:6379

x-after-api: &after-api
  api: {condition: service_healthy}

x-timing: &timing
  interval: 5s
  timeout: 5s
  start_period: 60s

x-answers-http: &answers-http
  <<: *timing
  test:
    - CMD
    - python
    - -c
    - import os, urllib.request as web; web.urlopen(f"http://127.0.0.1:{os.environ['ALLOT_PORT']}/healthz")

x-touches-its-file: &touches-its-file
  <<: *timing
  test: [CMD-SHELL, 'find "$$ALLOT_HEALTH_FILE" -mmin -1 | grep -q .']

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: allot
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?make a .env with infra/make-env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *timing
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, allot]

  redis:
    image: valkey/valkey:9
    restart: unless-stopped
    # It keeps nothing: SQL is the truth. The password stays off the command line.
    command: [sh, -c, 'printf "requirepass %s\nsave \"\"\n" "$$REDISCLI_AUTH" | exec valkey-server -']
    user: valkey
    init: true
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?make a .env with infra/make-env}
    healthcheck:
      <<: *timing
      test: [CMD-SHELL, valkey-cli ping | grep -q PONG]

  api:
    <<: *allot
    pull_policy: build
    build: {context: ., dockerfile: infra/Dockerfile}
    command: [serve, api]
    environment:
      <<: *stores
      ALLOT_LISTEN: 0.0.0.0
      ALLOT_PORT: "8700"
      # Published beyond loopback, it needs a proxy that adds TLS, and starts only once .env says that it has one.
      ALLOT_PUBLISH: ${ALLOT_PUBLISH:-127.0.0.1:8700}
      ALLOT_PLAIN_HTTP: ${ALLOT_PLAIN_HTTP:-}
      ALLOT_BLOB_DIR: /var/lib/allot
      ALLOT_BUDGET_URL: http://budget:8701
      ALLOT_SECRETS_KEY: ${ALLOT_SECRETS_KEY:-}
      ALLOT_OIDC_SECRET: ${ALLOT_OIDC_SECRET:-}
      ALLOT_OIDC_DEVICE_SECRET: ${ALLOT_OIDC_DEVICE_SECRET:-}
      ALLOT_PUBLIC_URL: ${ALLOT_PUBLIC_URL:-}
      ALLOT_SERVICE_TOKEN: ${ALLOT_SERVICE_TOKEN:?make a .env with infra/make-env}
      # The rest seeds an empty database, and is not read after that.
      ALLOT_SITE_FILE: /etc/allot/site.yaml
      ALLOT_ADMIN_TOKEN: ${ALLOT_ADMIN_TOKEN:?make a .env with infra/make-env}
      ALLOT_ADMIN_ACCOUNT: jobs
      ALLOT_FIRST_NODE: node-1
      ALLOT_FIRST_NODE_TOKEN: ${ALLOT_NODE_TOKEN:?make a .env with infra/make-env}
    ports: ["${ALLOT_PUBLISH:-127.0.0.1:8700}:8700"]
    volumes:
      - blobs:/var/lib/allot
      - ${ALLOT_SITE:-./examples/site.yaml}:/etc/allot/site.yaml:ro
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck: *answers-http

  budget:
    <<: *allot
    command: [serve, budget]
    environment:
      <<: *stores
      ALLOT_LISTEN: 0.0.0.0
      ALLOT_PORT: "8701"
      ALLOT_PLAIN_HTTP: "1" # Its port is not published.
      ALLOT_SERVICE_TOKEN: ${ALLOT_SERVICE_TOKEN:?make a .env with infra/make-env}
    depends_on: *after-api
    healthcheck: *answers-http

  worker:
    <<: *allot
    command: [serve, worker]
    environment:
      <<: *stores
      ALLOT_SMTP_URL: ${ALLOT_SMTP_URL:-}
      ALLOT_MAIL_FROM: ${ALLOT_MAIL_FROM:-}
      ALLOT_PUBLIC_URL: ${ALLOT_PUBLIC_URL:-}
      ALLOT_HEALTH_FILE: /tmp/healthy
    depends_on: *after-api
    healthcheck: *touches-its-file

  scheduler:
    <<: *allot
    command: [serve, scheduler]
    environment:
      <<: *stores
      ALLOT_HEALTH_FILE: /tmp/healthy
    depends_on: *after-api
    healthcheck: *touches-its-file

  agent:
    <<: *allot
    command: [agent]
    user: root # to run each job as its owner's account
    hostname: node-1
    # Jobs run in this container. Docker's 64 MB of shared memory would not hold a DataLoader's batches.
    shm_size: ${ALLOT_SHM_SIZE:-64g}
    ulimits:
      memlock: -1
      nofile: {soft: 131072, hard: 524288}
    # Jobs cannot outlive their container, so stopping it drains them.
    stop_signal: SIGUSR1
    stop_grace_period: 6m
    environment:
      ALLOT_URL: http://api:8700
      ALLOT_NODE_TOKEN: ${ALLOT_NODE_TOKEN:?make a .env with infra/make-env}
      ALLOT_VIRTUAL_GPUS: "8"
      ALLOT_AGENT_DIR: /var/lib/allot-agent
      ALLOT_JOBS_DIR: /var/lib/allot-jobs
      ALLOT_HEALTH_FILE: /tmp/healthy
    volumes:
      - agent:/var/lib/allot-agent
      - jobs:/var/lib/allot-jobs
    depends_on: *after-api
    healthcheck: *touches-its-file

volumes:
  postgres:
  blobs:
  agent:
  jobs:
