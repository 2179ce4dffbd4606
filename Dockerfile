# The image for `launch kuberay` and `launch vms`. PyTorch brings its own CUDA; the host needs only the driver.
FROM python:3.11-slim

# KubeRay's probes use wget. Ray's launcher copies with rsync and ssh, and runs commands in tmux.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ openssh-client procps rsync tmux wget \
    && rm -rf /var/lib/apt/lists/*

# GKE mounts the driver here, and adds it to no path.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib \
    PATH=$PATH:/usr/local/nvidia/bin \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

COPY . /opt/skyembed
RUN pip install --no-cache-dir '/opt/skyembed[s3]' 'ray[default]' boto3 cryptography gcsfs google-api-python-client
