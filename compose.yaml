# Warmgate with PostgreSQL and Redis. docs/operating.md says how to make the .env file that it needs.
services:
  warmgate:
    build: .
    command: [serve, --host, 0.0.0.0, --workers, "2"]
    env_file: .env # Any other setting may go there too.
    environment:
      DATABASE_URL: postgresql://warmgate:${POSTGRES_PASSWORD:?set it in .env}@postgres/warmgate
      REDIS_URL: redis://redis:6379/0
      WARMGATE_SECRET_KEY: ${WARMGATE_SECRET_KEY:?set it in .env}
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - spool:/data
    depends_on:
      postgres:
        condition: service_healthy
      redis:
        condition: service_started
    stop_grace_period: 75s # Longer than WARMGATE_GRACE_SECONDS.
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: warmgate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, warmgate]
      interval: 2s
      retries: 30
    restart: unless-stopped

  redis:
    image: redis:7
    command: [redis-server, --save, "", --maxmemory, 512mb, --maxmemory-policy, allkeys-lru]
    restart: unless-stopped

volumes:
  database:
  spool:
