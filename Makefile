PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := $(VENV)-lowest
# Two processes, with each file in one of them, since its tests share fixtures.
PARALLEL ?= --numprocesses 2 --dist loadfile

.PHONY: demo test test-lowest lint

demo: $(VENV)/.demo
	$(BIN)/dsgp demo --overwrite

test: $(VENV)/.dev
	$(BIN)/pytest $(PARALLEL) $(TESTS)

# The tests, on the oldest release of each library that pyproject.toml permits.
test-lowest: $(LOWEST)/.dev
	$(LOWEST)/bin/pytest $(PARALLEL) $(TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[plot]"
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

$(LOWEST)/.dev: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet uv
	$(LOWEST)/bin/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --no-deps \
		--extra all --output-file $(LOWEST)/lowest.txt pyproject.toml
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --constraints $(LOWEST)/lowest.txt \
		--editable ".[dev]"
	touch $@
