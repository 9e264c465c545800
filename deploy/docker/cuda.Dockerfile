# From the repository's root: docker build -f deploy/docker/cuda.Dockerfile -t tada:cuda .
# PyPI's PyTorch brings the CUDA libraries. The host needs the driver and NVIDIA's container toolkit.
FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY shared shared
COPY client client
COPY server server
COPY sim sim
# An older card or driver needs another build of PyTorch: see docs/gpu.md.
ARG TORCH_INDEX=https://pypi.org/simple
RUN python -m venv /opt/tada \
    && /opt/tada/bin/pip install --no-cache-dir --constraint requirements.lock \
    --index-url "$TORCH_INDEX" --no-deps torch torchvision \
    && /opt/tada/bin/pip install --no-cache-dir --constraint requirements.lock \
    ".[dicom,slides,hdf5,onnx,dp,transformers]"

FROM python:3.11-slim-bookworm
COPY --from=build /opt/tada /opt/tada
RUN groupadd --gid 10001 tada \
    && useradd --uid 10001 --gid tada --create-home --home-dir /var/lib/tada tada
ENV PATH=/opt/tada/bin:$PATH \
    HOME=/var/lib/tada \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
WORKDIR /var/lib/tada
CMD ["tada-client", "--site", "site/config.yaml"]
