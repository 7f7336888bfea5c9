PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/python infer.py --source examples/source.flac --reference examples/reference.flac --output converted.wav

test: .venv/installed-for-tests
	$(BIN)/pytest

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable .
	touch $@

# Resemblyzer goes in without its declared dependencies, one of which would need a compiler.
.venv/installed-for-tests: .venv/installed
	$(BIN)/pip install --editable '.[scorers,test]'
	$(BIN)/pip install --no-deps resemblyzer==0.1.4
	touch $@
