PYTHON ?= python3
BIN := .venv/bin
FOLDERS := annotations pipeline model flows cli

.PHONY: demo test test-slow lint

demo: .venv/installed
	$(BIN)/naopipe demo

test: lint
	$(BIN)/pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	mkdir -p build/typecheck/naopipe
	for folder in $(FOLDERS); do ln -sfn ../../../$$folder build/typecheck/naopipe/$$folder; done
	MYPYPATH=build/typecheck $(BIN)/mypy -p naopipe

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
