# Both images come from this file. From the repository's root:
#   docker build -f infra/Dockerfile --target cpu -t crossfield:cpu .
#   docker build -f infra/Dockerfile --target cuda -t crossfield:cuda .
FROM python:3.11-slim-bookworm AS base
# torch.compile needs g++, and KubeRay's health checks need wget.
RUN apt-get update && apt-get install -y --no-install-recommends g++ wget \
    && rm -rf /var/lib/apt/lists/* && useradd --create-home --uid 1000 crossfield
ENV PIP_NO_CACHE_DIR=1 \
    RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled \
    MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI="" DO_NOT_TRACK=true
COPY pyproject.toml README.md LICENSE crossfield.py /source/
COPY jobs /source/jobs
COPY models /source/models
COPY pipeline /source/pipeline
WORKDIR /home/crossfield

# The head, the preparation nodes and the MLflow server, which needs the last two packages.
FROM base AS cpu
RUN pip install torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu \
    && pip install --no-deps torchrec==1.8.0 \
    && pip install --no-warn-conflicts "/source[cpu]" boto3 psycopg2-binary
USER 1000

# The wheels bring CUDA's libraries and NCCL. The node provides the driver.
FROM base AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN pip install "/source[cuda]"
USER 1000
