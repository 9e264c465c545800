PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
LOCK := requirements.lock
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint $(LOCK)

# Where PyTorch comes from; if empty, from pip's own index. PyPI's build for Linux brings 4 GB of
# CUDA libraries, which a machine without NVIDIA's driver is spared. docs/gpu.md has the others.
ifeq ($(shell uname -s)$(shell command -v nvidia-smi),Linux)
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
endif

.PHONY: setup demo test test-flower test-oldest lock bench

setup: $(READY)

$(READY): pyproject.toml $(LOCK)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
ifneq ($(TORCH_INDEX),)
	$(PIP) --index-url $(TORCH_INDEX) --no-deps --retries 0 --timeout 10 torch torchvision \
		2>/dev/null || echo "No PyTorch from $(TORCH_INDEX). Taking it from pip's own index."
endif
	$(PIP) --editable ".[all,dev]"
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

# The tests on the oldest libraries that pyproject.toml allows, in an environment of their own.
test-oldest: setup
	$(BIN)/uv venv --clear --python $(PYTHON) runs/oldest
	$(BIN)/uv pip install --python runs/oldest --resolution lowest-direct --editable ".[all,dev]"
	runs/oldest/bin/pytest --numprocesses 2 --dist loadfile

# After a change of the dependencies. It keeps each version that still fits; UPGRADE=1 takes the
# newest. CUDA's libraries are left out, since each build of PyTorch names its own.
lock:
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 --quiet \
		--no-annotate --custom-compile-command "make lock" --output-file $(LOCK) $(if $(UPGRADE),--upgrade)
	grep -Ev '^(nvidia-|cuda-|triton=)' $(LOCK) > $(LOCK).new && mv $(LOCK).new $(LOCK)

# docs/benchmarks.md has the parts, and says where the images come from.
bench: setup
	$(BIN)/python benchmarks/run.py $(PARTS) $(BENCH_OPTIONS)
