# The service alone, in the light install. From the project's root:
#   docker build -f docker/serve.Dockerfile -t fiqa-gate .
#   docker run --read-only -p 127.0.0.1:8000:8000 -v "$PWD/gate.zip:/gate.zip:ro" fiqa-gate
# To take HEIC photographs too, whose decoder's wheel is under the GPL: --build-arg EXTRAS=serve,heif
FROM python:3.11-slim-bookworm AS build

ARG EXTRAS=serve
COPY constraints.txt LICENSE /src/
COPY packaging/gate /src/packaging/gate
COPY fiqa_lab /src/fiqa_lab
# Only the checkpoints' hashes reach the image.
COPY checkpoints /src/checkpoints
RUN python -m venv /light \
    && /light/bin/pip install --no-cache-dir -c /src/constraints.txt "/src/packaging/gate[$EXTRAS]" \
    && /light/bin/pip check

FROM python:3.11-slim-bookworm
COPY --from=build /light /light
ENV PATH=/light/bin:$PATH ORT_DISABLE_TELEMETRY=1
USER 1000
EXPOSE 8000
# It asks directly, past any proxy. With certificate= or port=, give docker run a --health-cmd.
HEALTHCHECK CMD ["python", "-c", "from urllib.request import ProxyHandler, build_opener; build_opener(ProxyHandler({})).open('http://127.0.0.1:8000/health', timeout=5)"]
# It listens everywhere inside the container; `-p` decides who reaches it. Add settings after the name.
ENTRYPOINT ["fiqa-lab", "serve", "bundle=/gate.zip", "host=0.0.0.0"]
