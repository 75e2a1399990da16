PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

# Python compiles the modules that are used, which is quicker than having pip compile them all.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test types unit-tests test-lowest format benchmark peers

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: OUT := runs/demo-$(shell date +%Y%m%d-%H%M%S)
demo: $(READY)
	$(BIN)/autoctr demo out=$(OUT)/shop
	$(BIN)/autoctr preprocess dataset=$(OUT)/shop/shop.yaml out=$(OUT)/data
	$(BIN)/autoctr search dataset=$(OUT)/shop/shop.yaml budget.minutes=1.25 out=$(OUT)/search
	$(BIN)/autoctr final-fit run=$(OUT)/search out=$(OUT)/model
	$(BIN)/autoctr predict model=$(OUT)/model input=$(OUT)/shop/new-rows.csv out=$(OUT)/scores

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(MAKE) --no-print-directory --jobs 2 types unit-tests

types: $(READY)
	$(BIN)/mypy

# Each of the two processes keeps to one core, since threads that wait for each other waste the rest.
unit-tests: $(READY)
	OMP_NUM_THREADS=1 LOKY_MAX_CPU_COUNT=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

# The tests at the lower bounds of pyproject.toml. KEEP=torch takes that package from constraints.txt instead.
LOWEST := .venv-lowest
KEEP :=
TESTS := tests

test-lowest:
	$(PYTHON) -m venv $(LOWEST)
	grep -oE '"[a-z0-9-]+>=[^",]+' pyproject.toml | sed 's/"//; s/>=/==/' $(foreach name,$(KEEP),| grep -v '^$(name)==') > $(LOWEST)/lowest.txt
	$(foreach name,$(KEEP),grep -i '^$(name)==' constraints.txt >> $(LOWEST)/lowest.txt;)
	$(LOWEST)/bin/pip install --quiet --constraint $(LOWEST)/lowest.txt --editable '.[dev]'
	NUMBA_CACHE_DIR=$(abspath $(LOWEST))/numba $(LOWEST)/bin/pytest $(TESTS)

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# make benchmark DATA="frappe=DIR census=DIR": see docs/benchmarks.md
SEEDS := 42 2019 1234
MINUTES := 4
CORES := 1
TOOLS := autoctr lightgbm catboost autogluon
KEYS := yes
PORTFOLIOS :=
PEERS := .venv-peers

benchmark: OUT := runs/benchmark
benchmark: $(READY)
	$(if $(DATA),,$(error Name the data, as in DATA="frappe=DIR census=DIR"))
	-$(if $(filter catboost autogluon,$(TOOLS)),$(MAKE) --no-print-directory peers)
	PYTHONPATH="$(CURDIR)/scripts$${PYTHONPATH:+:$$PYTHONPATH}" $(BIN)/python -m peers $(DATA) --out "$(OUT)" \
		--seeds $(SEEDS) --minutes $(MINUTES) --cores $(CORES) --tools $(TOOLS) --keys $(KEYS) --peers "$(PEERS)" \
		$(if $(PORTFOLIOS),--portfolios "$(PORTFOLIOS)")

# CatBoost and AutoGluon, in an environment of their own: AutoGluon starts Ray if it can import it.
peers: $(PEERS)/.installed

$(PEERS)/.installed: scripts/peers/requirements.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --requirement $<
	touch $@
