PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench bench-gpu

demo: $(VENV)/.has-plot
	$(BIN)/jaxfit demo

test: $(VENV)/.has-test
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadgroup

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make bench ROWS="lines cube" runs only those rows.
bench: $(VENV)/.has-bench
	$(BIN)/python benchmarks/speed.py $(ROWS)

# Needs builds of JAX and PyTorch for your GPU in $(VENV).
bench-gpu: $(VENV)/.has-bench
	$(BIN)/python benchmarks/gpu.py $(ROWS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
