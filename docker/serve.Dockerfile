# The service alone, without the framework. From the project's root:
#   docker build -f docker/serve.Dockerfile -t fiqa-gate .
#   docker run --read-only -p 127.0.0.1:8000:8000 -v "$PWD/gate.zip:/gate.zip:ro" fiqa-gate
FROM python:3.11-slim-bookworm AS build

COPY constraints.txt /src/
COPY requirements /src/requirements
RUN pip install --no-cache-dir --prefix /light -c /src/constraints.txt -r /src/requirements/serve.txt

COPY pyproject.toml README.md LICENSE /src/
COPY conf /src/conf
COPY checkpoints /src/checkpoints
COPY fiqa_lab /src/fiqa_lab
RUN pip install --no-cache-dir --prefix /light --no-deps /src

FROM python:3.11-slim-bookworm
COPY --from=build /light /usr/local
ENV ORT_DISABLE_TELEMETRY=1
USER 1000
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import socket; socket.create_connection(('127.0.0.1', 8000), 3)"]
# It listens everywhere inside the container; `-p` decides who reaches it. Add settings after the name.
ENTRYPOINT ["fiqa-lab", "serve", "bundle=/gate.zip", "host=0.0.0.0"]
