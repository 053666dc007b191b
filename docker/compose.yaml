# An MLflow server on PostgreSQL. MLflow has no login, so it is published on loopback only.
#   POSTGRES_PASSWORD=... docker compose -f docker/compose.yaml up
services:
  db:
    image: postgres:15
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, localhost, --username, mlflow]
      interval: 3s
      retries: 20

  mlflow:
    build: {context: .., dockerfile: docker/Dockerfile}
    entrypoint:
      - mlflow
      - server
      - --backend-store-uri=postgresql+psycopg2://mlflow@db:5432/mlflow
      - --artifacts-destination=/artifacts
      - --host=0.0.0.0
      - --port=5000
      - --workers=1
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5000:5000"]
    volumes: ["artifacts:/artifacts"]
    depends_on:
      db: {condition: service_healthy}

volumes:
  database:
  artifacts:
