# One training job on the cluster of raycluster.yaml, with the code in its images.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: crossfield-criteo
spec:
  clusterSelector:
    ray.io/cluster: crossfield
  entrypoint: >-
    crossfield train criteo-terabyte
    data.path=s3://BUCKET/criteo workdir=s3://BUCKET/crossfield
    train.workers=8 train.min_workers=4
  runtimeEnvYAML: |
    env_vars:
      RAY_JOB_STOP_WAIT_TIME_S: "600" # time to save a checkpoint when the job is stopped
