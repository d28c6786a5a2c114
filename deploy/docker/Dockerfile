# One image for the coordinator, the workers and the command line. From the checkout:
#
#   scripts/package
#   docker build --file deploy/docker/Dockerfile --tag octet .
#
# These wheels are for a package built with CUDA 13. `octet doctor` names those for another.
FROM debian:12-slim AS nvidia
ARG NVIDIA_WHEELS="nvidia-cublas==13.* nvidia-cuda-nvrtc==13.* nvidia-cudnn-cu13==9.19.0.56 nvidia-nccl-cu13"
RUN apt-get update && apt-get install --yes --no-install-recommends python3-pip
RUN pip install --no-cache-dir --no-deps --target /wheels $NVIDIA_WHEELS \
    && mkdir -p /opt/nvidia \
    && find /wheels -name '*.so.*' -exec mv --target-directory /opt/nvidia {} +

FROM debian:12-slim
COPY --from=nvidia /opt/nvidia /opt/nvidia
COPY build/octet_*.deb /tmp/
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates ibverbs-providers /tmp/octet_*.deb \
    && rm -r /var/lib/apt/lists/* /tmp/octet_*.deb \
    && echo /opt/nvidia >/etc/ld.so.conf.d/nvidia.conf \
    && ldconfig \
    && useradd --uid 1000 --create-home octet \
    && install --directory --owner octet /var/lib/octet /shared
# NVIDIA's container toolkit mounts the driver.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LANG=C.UTF-8
USER 1000
CMD ["octet", "--help"]
