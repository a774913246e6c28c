# A scheduler, two workers and one fit, on a network that has no way in or out.
x-dsgp: &dsgp
  image: dsgp:local
  pull_policy: never
  init: true
  user: "${DSGP_USER:-1000}"
  environment:
    HOME: /tmp
  volumes:
    - "${DSGP_DATA:?set DSGP_DATA to the full path of the folder that holds train.zarr}:/data"

services:
  scheduler:
    <<: *dsgp
    command: dask scheduler --host tcp://scheduler:8786 --dashboard-address 127.0.0.1:0

  worker:
    <<: *dsgp
    command: >-
      dask worker tcp://scheduler:8786 --nthreads 2 --memory-limit 2GiB
      --interface eth0 --dashboard-address 127.0.0.1:0
    depends_on: [scheduler]
    deploy:
      replicas: 2

  fit:
    <<: *dsgp
    command: >-
      dsgp fit train.zarr -o model.dsgp -m 256 --checkpoint checkpoint
      --scheduler tcp://scheduler:8786 --wait-for-workers 2 --wait-timeout 120
    depends_on: [worker]

networks:
  default:
    internal: true
