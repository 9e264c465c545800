PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: setup demo test test-flower bench

setup: $(READY)

$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[all,dev]"
	touch $@

demo: setup
	$(BIN)/tada-sim demo

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-flower: setup
	$(BIN)/pytest -m stock_flower tests/deploy

bench: setup
	$(BIN)/python benchmarks/accuracy.py --out runs/bench
	$(BIN)/python benchmarks/stress.py --out runs/bench
	$(BIN)/python benchmarks/speed.py --out runs/bench/speed.json
	$(BIN)/python benchmarks/million.py
	$(BIN)/python benchmarks/growth.py --out runs/bench/growth
	$(BIN)/python benchmarks/nuclei.py --seed 0 --out runs/bench/nuclei-0 --ablation
