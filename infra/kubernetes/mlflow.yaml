# An MLflow server, with runs in PostgreSQL and artifacts in S3-compatible storage.
# It needs the Secrets `crossfield-storage` and `mlflow`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  selector:
    matchLabels: {app: mlflow}
  template:
    metadata:
      labels: {app: mlflow}
    spec:
      enableServiceLinks: false # or Kubernetes sets MLFLOW_PORT to a URL
      containers:
        - name: mlflow
          image: crossfield:cpu
          command:
            - mlflow
            - server
            - --host=0.0.0.0
            - --port=5000
            - --workers=2
            - --backend-store-uri=postgresql+psycopg2://mlflow@mlflow-postgres/mlflow
            - --artifacts-destination=$(ARTIFACTS)
            - --allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*
          env:
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: mlflow, key: password}
            - name: ARTIFACTS
              valueFrom:
                secretKeyRef: {name: mlflow, key: artifacts}
            - name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION
              value: "false"
          envFrom:
            - secretRef: {name: crossfield-storage}
          readinessProbe:
            tcpSocket: {port: 5000}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  type: ClusterIP
  selector: {app: mlflow}
  ports:
    - port: 5000
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: mlflow-postgres
spec:
  serviceName: mlflow-postgres
  selector:
    matchLabels: {app: mlflow-postgres}
  template:
    metadata:
      labels: {app: mlflow-postgres}
    spec:
      containers:
        - name: postgres
          image: postgres:17
          env:
            - name: POSTGRES_USER
              value: mlflow
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: mlflow, key: password}
            - name: PGDATA
              value: /data/postgres
          readinessProbe:
            exec:
              command: [pg_isready, --username=mlflow]
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: mlflow-postgres
spec:
  type: ClusterIP
  selector: {app: mlflow-postgres}
  ports:
    - port: 5432
---
# MLflow has no login, so only this namespace's pods may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mlflow
spec:
  podSelector:
    matchExpressions:
      - {key: app, operator: In, values: [mlflow, mlflow-postgres]}
  ingress:
    - from:
        - podSelector: {}
