VENV := .venv
BIN := $(VENV)/bin
LOWEST_VENV ?= .venv-lowest
PYTHON ?= python3
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable
# Tests of real peers spend much of their time waiting, so there is one worker more than two cores.
WORKERS := --numprocesses 3 --dist worksteal

# Tests start hundreds of processes. Each module is compiled once, and only if it is imported.
unexport PYTHONDONTWRITEBYTECODE

# The workers share the cores already, and idle threads would only spin.
test test-lowest: export OMP_NUM_THREADS := 1
test test-lowest: export OPENBLAS_NUM_THREADS := 1

.PHONY: demo test test-lowest check

demo: $(VENV)/installed
	PATH="$(abspath $(BIN)):$$PATH" examples/demo.sh

test: check
	tests/install_tools.sh
	$(BIN)/python -m tests.fetch_model
	$(BIN)/pytest $(WORKERS)

# The oldest versions that pyproject.toml allows. Use Python 3.11: some have no wheels for later ones.
test-lowest: $(LOWEST_VENV)/installed
	tests/install_tools.sh
	$(LOWEST_VENV)/bin/python -m tests.fetch_model
	$(LOWEST_VENV)/bin/pytest $(WORKERS)

check: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

$(VENV)/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]' --no-compile
	touch $@ $(VENV)/installed

$(LOWEST_VENV)/installed: pyproject.toml tests/lower_bounds.py
	$(PYTHON) -m venv $(LOWEST_VENV)
	$(LOWEST_VENV)/bin/python tests/lower_bounds.py > $(LOWEST_VENV)/constraints.txt
	$(LOWEST_VENV)/bin/pip install --quiet --disable-pip-version-check \
		--constraint $(LOWEST_VENV)/constraints.txt --editable '.[test]'
	touch $@
