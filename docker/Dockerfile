# Build from the project's root:  docker build -f docker/Dockerfile -t fiqa-lab .
# The image runs on a CPU, and on CUDA with `docker run --gpus all`. For a far smaller CPU-only
# image, pass PyTorch's index of CPU wheels as --build-arg TORCH_INDEX=ADDRESS.
# serve.Dockerfile has the slim image that only serves a bundle.
FROM python:3.11-slim-bookworm

ENV ORT_DISABLE_TELEMETRY=1 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_DISABLE_AGENT_HINT=1 \
    NO_ALBUMENTATIONS_UPDATE=1 \
    HF_HUB_DISABLE_TELEMETRY=1 \
    HF_HUB_DISABLE_UPDATE_CHECK=1

ARG TORCH_INDEX=""
COPY constraints.txt /src/
RUN pip install --no-cache-dir -c /src/constraints.txt ${TORCH_INDEX:+--extra-index-url "$TORCH_INDEX"} torch torchvision

COPY pyproject.toml README.md LICENSE /src/
COPY conf /src/conf
COPY checkpoints /src/checkpoints
COPY fiqa_lab /src/fiqa_lab
# insightface brings a second OpenCV, which overwrites the first and needs a display's libraries.
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[postgres]" \
    && pip uninstall -y opencv-python \
    && pip install --no-cache-dir --force-reinstall --no-deps -c /src/constraints.txt opencv-python-headless \
    && useradd --create-home --uid 1000 fiqa \
    && install -d -o fiqa /data /artifacts

# Beside PyTorch for CUDA, onnxruntime's GPU build must replace the CPU's, which insightface
# demands: they write the same folder. It uses the CUDA libraries that PyTorch has loaded.
RUN if [ "$(uname -m)" = x86_64 ] && python -c "import sys, torch; sys.exit(not torch.version.cuda)"; then \
        pip uninstall -y onnxruntime \
        && pip install --no-cache-dir --no-deps "onnxruntime-gpu==$(sed -n 's/^onnxruntime==//p' /src/constraints.txt)" \
        && python -c "import torch, onnxruntime as o; assert 'CUDAExecutionProvider' in o.get_available_providers()"; \
    fi

USER 1000
WORKDIR /data
ENTRYPOINT ["fiqa-lab"]
