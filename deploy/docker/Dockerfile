# From the root of the clone:  docker build -f deploy/docker/Dockerfile -t dsgp:local .
FROM python:3.12-slim

COPY pyproject.toml README.md /src/
COPY dsgp /src/dsgp
RUN pip install --no-cache-dir "/src[tables,grids,s3,http]" && useradd --create-home --uid 1000 dsgp

# Lets a worker reuse the memory of its temporary arrays.
ENV MALLOC_TRIM_THRESHOLD_=67108864 MALLOC_MMAP_THRESHOLD_=33554432

USER 1000
WORKDIR /data
CMD ["dsgp", "--help"]
