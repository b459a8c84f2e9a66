# A Ray head and an MLflow server on this machine, on loopback.
RAY_PORT ?= 8265
MLFLOW_PORT ?= 5000
CLUSTER ?= workdir/cluster
LOCAL_CLUSTER = $(BIN)/python infra/local_cluster.py --folder "$(CLUSTER)"

.PHONY: cluster-up submit-criteo cluster-down

cluster-up: $(INSTALLED)
	$(LOCAL_CLUSTER) up --ray-port $(RAY_PORT) --mlflow-port $(MLFLOW_PORT)

submit-criteo: $(INSTALLED) $(SAMPLE)
	@test -f "$(CLUSTER)/token" || { echo "No cluster is up. Run: make cluster-up" >&2; exit 2; }
	RAY_AUTH_TOKEN="$$(cat "$(CLUSTER)/token")" \
		$(CROSSFIELD) submit $(CRITEO) --address http://127.0.0.1:$(RAY_PORT)
	$(SAY_IF_SYNTHETIC)

cluster-down: $(INSTALLED)
	$(LOCAL_CLUSTER) down
