#!/usr/bin/env bash
# Makes a key, a certificate and the Dask configuration that demands them on every connection.
# Usage: make-tls.sh NEW_FOLDER, then export DASK_CONFIG=NEW_FOLDER/dask.yaml for every process.
# Whoever can read the folder can run code on the cluster.
set -euo pipefail
umask 077
mkdir "${1:?name a new folder for the key}"
cd "$1"

openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 365 \
    -subj /CN=dsgp -addext keyUsage=critical,digitalSignature,keyCertSign \
    -keyout key.pem -out cert.pem 2>openssl.log || { cat openssl.log >&2; exit 1; }
rm openssl.log

cat >dask.yaml <<YAML
distributed:
  comm:
    require-encryption: true
    default-scheme: tls
    tls:
      ca-file: "$PWD/cert.pem"
      scheduler: {cert: "$PWD/cert.pem", key: "$PWD/key.pem"}
      worker: {cert: "$PWD/cert.pem", key: "$PWD/key.pem"}
      client: {cert: "$PWD/cert.pem", key: "$PWD/key.pem"}
YAML
