# A head, CPU nodes for preparation and GPU nodes for training. Both groups scale from zero.
# It needs the Secret `crossfield-storage`; KubeRay makes the token's Secret, `crossfield`.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: crossfield
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
  enableInTreeAutoscaling: true
  autoscalerOptions:
    idleTimeoutSeconds: 300
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0" # it runs the jobs' drivers, and no chores
    template:
      spec:
        containers:
          - name: ray
            image: crossfield:cpu
            env:
              - name: MLFLOW_TRACKING_URI
                value: http://mlflow:5000
              - name: CROSSFIELD_NODE_GROUPS # the groups below, at maxReplicas
                value: '[{"most": 8, "cpus": 16}, {"most": 2, "cpus": 32, "gpus": 4}]'
            envFrom:
              - secretRef: {name: crossfield-storage}
            resources:
              limits: {cpu: "4", memory: 32Gi}
  workerGroupSpecs:
    - groupName: prepare
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray
              image: crossfield:cpu
              envFrom:
                - secretRef: {name: crossfield-storage}
              resources:
                limits: {cpu: "16", memory: 64Gi}
    - groupName: train
      replicas: 0
      minReplicas: 0
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray
              image: crossfield:cuda
              envFrom:
                - secretRef: {name: crossfield-storage}
              resources:
                limits: {cpu: "32", memory: 256Gi, nvidia.com/gpu: "4"}
