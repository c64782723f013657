# Put POSTGRES_PASSWORD and any settings in .env beside this file; docs/install.md has the steps.
services:
  countersign:
    build: .
    init: true
    restart: unless-stopped
    stop_grace_period: 90s
    env_file: .env
    environment:
      DATABASE_URL: postgres://countersign@database/countersign
      PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
      PORT: "8000"
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - home:/data
    depends_on:
      database:
        condition: service_healthy

  database:
    # No newer than the pg_dump in the Dockerfile's Debian.
    image: postgres:17
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: countersign
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=countersign]
      interval: 2s
      retries: 30

volumes:
  home:
  database:
