PYTHON ?= python3
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile -ra

.PHONY: demo test test-fast lint coverage

demo: .venv/.base
	$(BIN)/oddgraph demo

# The report's browser tests need Chromium on PATH, or Playwright's own. Without one they are skipped.
test: lint
	$(PYTEST)

test-fast: .venv/.dev
	$(PYTEST) -m "not slow"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# coverage cannot trace compiled code, so a second pass runs one query of each type with the kernels as plain Python.
coverage: .venv/.dev
	$(PYTEST) --cov --cov-report=
	NUMBA_DISABLE_JIT=1 $(BIN)/coverage run --append tests/core/test_jit.py >/dev/null
	$(BIN)/coverage report --skip-covered
	$(BIN)/coverage html

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e ".[web]"
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@ .venv/.base
