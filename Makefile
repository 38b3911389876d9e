PYTHON ?= python3
BSIWATCH_TEST_DATA ?= ../shared/data
export BSIWATCH_TEST_DATA

BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
# Where Python may not write bytecode, each process would compile the whole project again.
COMPILE := $(BIN)/python -m compileall -q core model_export training service cli
PHYSIONET := .scratch/physionet2019
MLSERVER := .scratch/mlserver/installed
EVIDENTLY := .scratch/evidently/installed
RELEASE := .scratch/release-06ea367
VIENNA := $(BSIWATCH_TEST_DATA)/vienna-bacteremia/Bacteremia_public_S2.csv

define ship
	rm -rf .scratch/$1
	$(BIN)/bsiwatch train $2 --name $1 --out .scratch/$1 --seed 0
	rm -rf core/bsiwatch/bundles/$1
	mv .scratch/$1 core/bsiwatch/bundles/$1
endef

.PHONY: install demo programs test lint reference bench bench-models bench-drift bench-faults check-deploy bundle bundle-labs

install: .venv/.dev

demo: .venv/.serving
	@scripts/need redis-server
	@$(COMPILE)
	$(BIN)/bsiwatch demo

programs:
	@scripts/need redis-server chromium prometheus

test: .venv/.dev programs
	@$(COMPILE)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 3 --dist loadfile --no-loadscope-reorder --cov

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

reference: .venv/.dev
	$(BIN)/python scripts/reference.py

bench: .venv/.dev $(MLSERVER) $(PHYSIONET) $(RELEASE)
	@scripts/need redis-server wrk chromium
	@$(COMPILE)
	$(BIN)/python -m benchmarks.serving .scratch/mlserver/bin/mlserver
	$(BIN)/python -m benchmarks.release $(RELEASE)
	$(BIN)/python -m benchmarks.routes
	$(BIN)/python -m benchmarks.interfaces
	$(BIN)/python -m benchmarks.feeds
	$(BIN)/python -m benchmarks.pages
	$(BIN)/python -m benchmarks.backup
	$(BIN)/python -m benchmarks.offline $(PHYSIONET)
	$(BIN)/python -m benchmarks.attributions
	$(BIN)/python -m benchmarks.scale

bench-models: .venv/.dev $(PHYSIONET)
	$(BIN)/python -m benchmarks.leakage $(PHYSIONET)
	$(BIN)/python -m benchmarks.recipes $(PHYSIONET)

bench-drift: .venv/.dev $(PHYSIONET) $(EVIDENTLY)
	$(BIN)/python -m benchmarks.drift $(PHYSIONET)
	$(BIN)/python -m benchmarks.drift_evidently $(PHYSIONET) .scratch/evidently/bin/python

bench-faults: .venv/.dev
	@scripts/need redis-server wrk
	$(BIN)/python -m benchmarks.faults
	$(BIN)/python -m benchmarks.soak
	$(BIN)/python -m benchmarks.overload
	$(BIN)/python -m benchmarks.year

check-deploy: .venv/.dev
	scripts/check-deploy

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

.scratch/%/installed: benchmarks/%_peer/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --upgrade pip
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@

.scratch/release-%:
	git archive --prefix=$@/ $* core service cli | tar -x
	$(BIN)/python -m compileall -q $@

$(PHYSIONET):
	mkdir -p $@.partial
	tar -xJf $(BSIWATCH_TEST_DATA)/physionet2019/training_setA.tar.xz -C $@.partial
	tar -xJf $(BSIWATCH_TEST_DATA)/physionet2019/training_setB.tar.xz -C $@.partial
	mv $@.partial $@
