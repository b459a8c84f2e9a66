# `crossfield serve`, on a volume of exports. Repointing the link `current` there swaps the model.
# It needs the PersistentVolumeClaim `crossfield-models`, which many nodes can read.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: crossfield-serve
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app: crossfield-serve}
  template:
    metadata:
      labels: {app: crossfield-serve}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 35 # the pause below, and the longest stop
      containers:
        - name: serve
          image: crossfield:serve
          args: [/models/current, --replicas=2]
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 300 # every table is read once, for its checksum
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              sleep: {seconds: 5} # until the Service sends no more connections here
          resources:
            requests: {cpu: "2", memory: 2Gi} # add the tables' size
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: crossfield-models, readOnly: true}
---
apiVersion: v1
kind: Service
metadata:
  name: crossfield-serve
spec:
  type: ClusterIP
  selector: {app: crossfield-serve}
  ports:
    - {port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: crossfield-serve
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: crossfield-serve}
---
# The server has no login, so only this namespace's pods may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: crossfield-serve
spec:
  podSelector:
    matchLabels: {app: crossfield-serve}
  ingress:
    - from:
        - podSelector: {}
