# `make demo` and `make test` each set up all they need, in .venv.
PYTHON ?= python3
BIN := .venv/bin
OLDEST := .venv-oldest

.PHONY: install demo test test-quick test-oldest lint benchmark

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/python train_toy.py fit --config configs/numbers.yaml

test: install
	$(BIN)/pytest -n 2 --dist loadgroup

# For use between commits: each stage's own tests, without whole trainings or public corpora.
test-quick: install
	SEQDM_TEST_DATA= $(BIN)/pytest -n 2 --dist loadgroup --ignore tests/integration \
		--ignore tests/reference --ignore tests/released --ignore tests/test_docs.py \
		--ignore tests/lightning_trainer --ignore tests/augment/test_denoising.py \
		--ignore tests/encode/test_stand_ins.py --ignore tests/corpus/test_limits.py

# Without extras at the oldest allowed versions, and then with the extra `hf` at its own.
test-oldest:
	$(PYTHON) -m venv --clear $(OLDEST)
	$(PYTHON) .ci/oldest.py > $(OLDEST)/constraints.txt
	$(OLDEST)/bin/pip install --quiet --constraint $(OLDEST)/constraints.txt --editable . \
		build hypothesis psutil pytest pytest-xdist "setuptools>=77"
	$(OLDEST)/bin/pytest -n 2 --dist loadgroup
	$(PYTHON) .ci/oldest.py hf > $(OLDEST)/constraints.txt
	$(OLDEST)/bin/pip install --quiet --constraint $(OLDEST)/constraints.txt --editable ".[hf]" \
		$$(grep ^peft== constraints.txt)
	$(OLDEST)/bin/pytest tests/integration/test_hf_trainer.py tests/hf_trainer

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# make benchmark CORPUS=data/train ARGS="--langs de en --data public"
benchmark: install
	-$(BIN)/pip install --quiet --no-deps sockeye  # optional, and its own pins need an old torch
	-$(BIN)/pip install --quiet --no-deps opustrainer typo sacremoses joblib  # optional too
	-$(BIN)/pip install --quiet --no-deps trl  # and so is this
	$(BIN)/python -m benchmarks $(CORPUS) $(ARGS)
