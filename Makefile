PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: install demo test format

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: OUT := runs/demo-$(shell date +%Y%m%d-%H%M%S)
demo: $(READY)
	$(BIN)/autoctr preprocess out=$(OUT)/data
	$(BIN)/autoctr search budget.minutes=1.25 out=$(OUT)/search
	$(BIN)/autoctr final-fit run=$(OUT)/search out=$(OUT)/model
	$(BIN)/autoctr predict model=$(OUT)/model input=$(OUT)/data/new-rows.csv out=$(OUT)/scores

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2 --dist loadfile

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
