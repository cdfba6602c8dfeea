# One hub on Redis and PostgreSQL. docs/operations/kubernetes.md shows how to make the .env file that it reads.
name: stallage

services:
  hub:
    build: .
    restart: unless-stopped
    ports: ["127.0.0.1:8402:8402"]
    environment:
      STALLAGE_PUBLIC_URL: ${STALLAGE_PUBLIC_URL:-http://127.0.0.1:8402}
      STALLAGE_SECRET: ${STALLAGE_SECRET:?put it in .env}
      STALLAGE_ADMIN_KEY: ${STALLAGE_ADMIN_KEY:?put it in .env}
      STALLAGE_REDIS_URL: redis://:${REDIS_PASSWORD:?put it in .env}@redis:6379
      STALLAGE_DATABASE_URL: postgres://stallage:${POSTGRES_PASSWORD:?put it in .env}@postgresql:5432/stallage
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Longer than the longest call and its settlement.
    stop_grace_period: 190s
    depends_on:
      redis: { condition: service_healthy }
      postgresql: { condition: service_healthy }

  redis:
    image: redis:7.2.11-alpine
    restart: unless-stopped
    command: >-
      redis-server --requirepass ${REDIS_PASSWORD} --appendonly yes --appendfsync always --maxmemory-policy noeviction
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 5s
      start_period: 60s
    volumes: ["redis:/data"]

  postgresql:
    image: postgres:17.6-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: stallage
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=stallage]
      interval: 5s
      start_period: 60s
    volumes: ["postgresql:/var/lib/postgresql/data"]

volumes:
  redis:
  postgresql:
