PYTHON ?= python3
BSIWATCH_TEST_DATA ?= ../shared/data
export BSIWATCH_TEST_DATA

BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
PHYSIONET := .scratch/physionet2019
MLSERVER := .scratch/mlserver/bin/mlserver
VIENNA := $(BSIWATCH_TEST_DATA)/vienna-bacteremia/Bacteremia_public_S2.csv

define ship
	rm -rf .scratch/$1
	$(BIN)/bsiwatch train $2 --name $1 --out .scratch/$1 --seed 0
	rm -rf core/bsiwatch/bundles/$1
	mv .scratch/$1 core/bsiwatch/bundles/$1
endef

.PHONY: install demo test lint bench bench-models bundle bundle-labs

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
	$(BIN)/python -m benchmarks.scale

bench-models: .venv/.dev $(PHYSIONET)
	$(BIN)/python -m benchmarks.leakage $(PHYSIONET)
	$(BIN)/python -m benchmarks.recipes $(PHYSIONET)

bundle: .venv/.dev $(PHYSIONET)
	$(call ship,sepsis-stand-in,$(PHYSIONET))

bundle-labs: .venv/.dev
	$(call ship,bacteremia-labs,$(VIENNA) --label BloodCulture --site-map docs/site-maps/vienna.toml --folds 5)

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
