# The CUDA packages where there is an NVIDIA GPU, else the CPU ones. Override with FLAVOUR=cpu|cuda.
FLAVOUR ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo cuda || echo cpu)
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed-$(FLAVOUR)
CROSSFIELD := $(BIN)/crossfield
WORKDIR ?= workdir
SYNTHETIC := workdir/synthetic-criteo.tsv
DATA ?= $(SYNTHETIC)
# ARGS adds settings, as in ARGS="model.name=dcn train.workers=2".
CRITEO = criteo "data.path=$(DATA)" "workdir=$(WORKDIR)" $(ARGS)
SAMPLE := $(filter $(SYNTHETIC),$(DATA))
SAY_IF_SYNTHETIC = $(if $(SAMPLE),@echo "These rows are synthetic. For real ones: make $@ DATA=FILE" >&2)

.PHONY: install train-criteo compare-criteo ui test lint bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
ifeq ($(FLAVOUR),cpu)
# PyPI's torch is a CUDA build of several GB. Take a CPU build that pip already knows of, if any.
	$(BIN)/pip install -q torch==2.13.0+cpu 2>/dev/null || \
		$(BIN)/pip install -q torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu
	$(BIN)/pip install -q --no-deps torchrec==1.8.0
endif
	$(BIN)/pip install -q --no-warn-conflicts -e ".[$(FLAVOUR),dev]"
	touch $@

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

test: $(INSTALLED)
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.training $(ARGS)

-include infra/local.mk
