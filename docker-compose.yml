# Two replicas that share one PostgreSQL ledger and one data volume. See docs/operations.md.
name: privacy-accountant

x-password: &password ${POSTGRES_PASSWORD:?Put a long random POSTGRES_PASSWORD in .env}

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-replica: &replica
  <<: *confined
  build: .
  environment:
    ACCOUNTANT_DATABASE_URL: postgresql+psycopg://accountant@postgres/accountant
    PGPASSWORD: *password
    # Traffic stays on this host, as the ports are published on loopback. Set up TLS and remove
    # this line before you publish them more widely.
    ACCOUNTANT_ENCRYPTED_ELSEWHERE: "true"
    ACCOUNTANT_METRICS_ADDRESS: 0.0.0.0:9464
    ACCOUNTANT_MEMORY: &memory ${ACCOUNTANT_MEMORY:-8GiB}
  mem_limit: *memory
  volumes: ["data:/var/lib/accountant"]
  tmpfs: [/tmp]
  depends_on:
    postgres: { condition: service_healthy }
  healthcheck:
    test: [CMD, accountant, health]
    interval: 10s
    timeout: 10s
    start_period: 60s
  stop_grace_period: 75s # the server ends within its query time limit and 10 seconds

services:
  accountant:
    <<: *replica
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:9464:9464"]

  accountant-2:
    <<: *replica
    ports: ["127.0.0.1:50052:50051", "127.0.0.1:9465:9464"]

  postgres:
    <<: *confined
    image: postgres:17
    user: postgres
    environment:
      POSTGRES_USER: accountant
      POSTGRES_PASSWORD: *password
      POSTGRES_INITDB_ARGS: --data-checksums
    volumes: ["ledger:/var/lib/postgresql/data"]
    tmpfs: [/tmp, "/var/run/postgresql:mode=1777"]
    healthcheck:
      # Over TCP, since the server that sets up an empty volume listens on its socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=accountant]
      interval: 5s
      timeout: 5s
      start_period: 60s

# Removing these volumes forgets what was spent.
volumes:
  data:
  ledger:
