PYTHON ?= python3
BSIWATCH_TEST_DATA ?= ../shared/data
export BSIWATCH_TEST_DATA

BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
PHYSIONET := .scratch/physionet2019
MLSERVER := .scratch/mlserver/bin/mlserver
SHIPPED := core/bsiwatch/bundles/sepsis-stand-in

.PHONY: install demo test lint bench bundle

install: .venv/.dev

demo: .venv/.serving
	@scripts/need redis-server
	$(BIN)/bsiwatch demo

test: .venv/.dev
	@scripts/need redis-server chromium
	$(BIN)/pytest -q

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/.dev $(MLSERVER) $(PHYSIONET)
	@scripts/need redis-server wrk
	$(BIN)/python -m benchmarks.serving $(MLSERVER)
	$(BIN)/python -m benchmarks.routes
	$(BIN)/python -m benchmarks.offline $(PHYSIONET)
	$(BIN)/python -m benchmarks.attributions

bundle: .venv/.dev $(PHYSIONET)
	rm -rf .scratch/bundle
	$(BIN)/bsiwatch train $(PHYSIONET) --out .scratch/bundle --seed 0
	rm -rf $(SHIPPED)
	mv .scratch/bundle $(SHIPPED)

.venv/.serving: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/.dev: .venv/.serving
	$(PIP) --editable '.[dev]'
	touch $@

$(MLSERVER): benchmarks/mlserver_peer/requirements.txt
	$(PYTHON) -m venv .scratch/mlserver
	.scratch/mlserver/bin/pip install --quiet --upgrade pip
	.scratch/mlserver/bin/pip install --quiet --requirement $<
	touch $@

$(PHYSIONET):
	mkdir -p $@.partial
	tar -xJf $(BSIWATCH_TEST_DATA)/physionet2019/training_setA.tar.xz -C $@.partial
	tar -xJf $(BSIWATCH_TEST_DATA)/physionet2019/training_setB.tar.xz -C $@.partial
	mv $@.partial $@
