# Each target installs what it needs into .venv. docs/development.md describes them.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install -q -c requirements.lock -e
export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: demo test test-extended lint audit bench stubs lock

demo: .venv/.product
	$(BIN)/accountant demo

test: .venv/.test
	$(BIN)/pytest -q -n 2 -m "not extended"

test-extended: .venv/.dev
	$(BIN)/pytest -q -n 2 --dist loadfile -m extended

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/stubs.py --check

audit: .venv/.test
	$(BIN)/python -m tests.audit
	$(BIN)/python -m tests.audit.timing

bench: .venv/.dev
	$(BIN)/python -m benchmarks $(ARGS)

stubs: .venv/.dev
	$(BIN)/python scripts/stubs.py

lock: .venv/.dev
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras pyproject.toml -o requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/.test: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) ".[postgres,test]"
	@touch $@ .venv/.product

.venv/.dev: .venv/.test
	$(INSTALL) ".[dev]"
	@touch $@
