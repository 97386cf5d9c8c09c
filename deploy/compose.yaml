name: stoker

x-app: &app
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  # More than --grace plus 4 s. Docker's own default is 10 s.
  stop_grace_period: 35s
  depends_on:
    postgres:
      condition: service_healthy

x-store: &store
  STOKER_URL: postgresql://stoker@postgres/stoker
  PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}

services:
  worker:
    <<: *app
    command: [stoker, worker, --grace, 25s, --health-port, "8781"]
    environment: *store
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8781/healthz')"]
      interval: 10s
      timeout: 5s
      start_period: 60s

  server:
    <<: *app
    command: [stoker, serve, --grace, 25s, --host, 0.0.0.0]
    environment:
      <<: *store
      STOKER_API_KEY: ${STOKER_API_KEY:?set STOKER_API_KEY}
    ports: ["127.0.0.1:8780:8780"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: stoker
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, stoker]
      interval: 2s
      retries: 30

volumes:
  postgres:
