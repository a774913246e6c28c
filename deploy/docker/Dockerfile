# From the root of the clone:  docker build -f deploy/docker/Dockerfile -t dsgp:local .
FROM python:3.12-slim

COPY pyproject.toml README.md /src/
COPY dsgp /src/dsgp
RUN pip install --no-cache-dir "/src[tables,grids,s3]" && useradd --create-home --uid 1000 dsgp

USER 1000
WORKDIR /data
CMD ["dsgp", "--help"]
