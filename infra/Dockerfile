# All images come from this file. From the repository's root:
#   docker build -f infra/Dockerfile --target cpu -t crossfield:cpu .
#   docker build -f infra/Dockerfile --target cuda -t crossfield:cuda .
#   docker build -f infra/Dockerfile --target serve -t crossfield:serve .
FROM python:3.14-slim AS base
# torch.compile needs g++ (the image has Python.h), and KubeRay's health checks need wget.
RUN apt-get update && apt-get install -y --no-install-recommends g++ wget \
    && rm -rf /var/lib/apt/lists/* && useradd --create-home --uid 1000 crossfield \
    && pip install --no-cache-dir uv
ENV UV_SYSTEM_PYTHON=1 UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 UV_CONSTRAINT=/source/requirements.lock \
    RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled \
    MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI="" ORT_DISABLE_TELEMETRY=1 DO_NOT_TRACK=true
# As a whole, so that the links in crossfield/ stay links. Dockerfile.dockerignore lists the files.
COPY . /source
WORKDIR /home/crossfield

# The head, the preparation nodes and the MLflow server.
FROM base AS cpu
RUN uv pip install torch --torch-backend cpu \
    && uv pip install --no-deps torchrec \
    && uv pip install "/source[cpu,mlflow-server]"
USER 1000

# `crossfield serve`. Numba's two kernels are compiled here, and again at a start on another CPU.
FROM cpu AS serve
RUN python -c "import polars as pl; from crossfield.pipeline.data import values; \
values.ValueTable(texts := pl.Series(['a'])); values.stable_hash(texts)"
EXPOSE 8000
ENTRYPOINT ["crossfield", "serve", "--host=0.0.0.0"]
CMD ["/models/current"]

# The wheels bring CUDA's libraries and NCCL. The node provides the driver: NVIDIA's container
# runtime adds it to the linker's cache, and GKE only mounts it, at /usr/local/nvidia.
FROM base AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
RUN uv pip install "/source[cuda]"
USER 1000
