# The CUDA packages where there is an NVIDIA GPU, else the CPU ones. Override with FLAVOUR=cpu|cuda.
FLAVOUR ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo cuda || echo cpu)
PYTHON ?= python3
PYTHON_VERSION := $(file < .python-version)
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL = $(UV) pip install -q --python .venv --constraints requirements.lock --compile-bytecode
BIN := .venv/bin
CREATED := .venv/created-$(PYTHON_VERSION)-$(FLAVOUR)
INSTALLED := .venv/installed
CROSSFIELD := $(BIN)/crossfield
WORKDIR ?= workdir
SYNTHETIC := workdir/synthetic-criteo.tsv
DATA ?= $(SYNTHETIC)
# ARGS adds settings, as in ARGS="model.name=dcn train.workers=2".
CRITEO = criteo "data.path=$(DATA)" "workdir=$(WORKDIR)" $(ARGS)
SAMPLE := $(filter $(SYNTHETIC),$(DATA))
SAY_IF_SYNTHETIC = $(if $(SAMPLE),@echo "These rows are synthetic. For real ones: make $@ DATA=FILE" >&2)

.PHONY: install lock train-criteo compare-criteo ui test lint bench

install: $(INSTALLED)

# uv finds or fetches the right Python, and installs the packages.
.uv/bin/uv:
	@$(PYTHON) -m venv .uv && .uv/bin/pip install -q uv || \
		{ echo "Install uv (https://docs.astral.sh/uv/), and run this again." >&2; exit 2; }

# Replaces a .venv of another Python or flavour.
$(CREATED): | $(UV)
	@$(UV) venv -q --clear --seed --python $(PYTHON_VERSION) .venv || \
		{ echo "Install Python $(PYTHON_VERSION), as with: uv python install $(PYTHON_VERSION)" >&2; exit 2; }
	touch $@

$(INSTALLED): pyproject.toml requirements.lock $(CREATED) | $(UV)
ifeq ($(FLAVOUR),cpu)
	@UV_HTTP_RETRIES=0 $(INSTALL) torch --torch-backend cpu 2>/dev/null || \
		echo "PyTorch's CPU build is out of reach, so torch comes from PyPI, with 3 GB of CUDA libraries."
	$(INSTALL) --no-deps torchrec
endif
	$(INSTALL) -e ".[$(FLAVOUR),dev]"
	$(BIN)/python -m compileall -q models pipeline jobs
	touch $@

# Keeps the locked versions that still fit. ARGS=--upgrade takes the latest.
lock: | $(UV)
	$(UV) pip compile -q pyproject.toml --all-extras --python-version $(PYTHON_VERSION) \
		--no-header --no-annotate -o requirements.lock $(ARGS)

$(SYNTHETIC): | $(INSTALLED)
	$(CROSSFIELD) synth --out $@

train-criteo: $(INSTALLED) $(SAMPLE)
	$(CROSSFIELD) train $(CRITEO)
	$(SAY_IF_SYNTHETIC)

compare-criteo: $(INSTALLED) $(SAMPLE)
	$(CROSSFIELD) compare $(CRITEO) --models deepfm,dcn,afm --seeds 3
	$(SAY_IF_SYNTHETIC)

ui: $(INSTALLED)
	$(CROSSFIELD) ui --workdir "$(WORKDIR)"

# The cluster's tests come first, and a third process works while they wait.
test: $(INSTALLED)
	$(BIN)/pytest -q -n 3 --dist loadfile --no-loadscope-reorder

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.training $(ARGS)

-include infra/local.mk
