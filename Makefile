# `make demo` and `make test` each set up all they need, in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint benchmark

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/python train_toy.py fit --config configs/numbers.yaml

test: install
	$(BIN)/pytest -n 2 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# make benchmark CORPUS=data/train ARGS="--langs de en --data public"
benchmark: install
	-$(BIN)/pip install --quiet --no-deps sockeye  # optional, and its own pins need an old torch
	-$(BIN)/pip install --quiet --no-deps opustrainer typo sacremoses joblib  # optional too
	$(BIN)/python -m benchmarks $(CORPUS) $(ARGS)
