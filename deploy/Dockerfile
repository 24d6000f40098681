# From the top of the checkout:
#   docker build --file deploy/Dockerfile --tag lookonce:cpu .
#   docker build --file deploy/Dockerfile --tag lookonce:cuda --build-arg DEVICE=cuda .
ARG DEVICE=cpu

FROM python:3.11-slim-bookworm AS base
# redis-server is for runs without --redis. KubeRay's probes need wget, and its commands the bash that is already here.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends redis-server wget \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 lookonce \
    && useradd --uid 10001 --gid 10001 --create-home lookonce
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
COPY constraints.txt /opt/constraints.txt

FROM base AS cpu
RUN pip install --constraint /opt/constraints.txt --no-deps --index-url https://download.pytorch.org/whl/cpu torch

FROM base AS cuda
# Triton compiles C at the first start.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
RUN pip install --constraint /opt/constraints.txt torch
# "video" brings NVDEC. The path is where GKE mounts the driver.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video LD_LIBRARY_PATH=/usr/local/nvidia/lib64

FROM ${DEVICE}
# ray[default] is the job server and the autoscaler, which KubeRay needs.
RUN --mount=target=/source pip install --constraint /opt/constraints.txt /source "ray[default]"
ENV RAY_USAGE_STATS_ENABLED=0
USER 10001:10001
WORKDIR /home/lookonce
ENTRYPOINT ["lookonce"]
CMD ["--help"]
