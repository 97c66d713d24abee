PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# Spark needs Java 17 or later. Where the machine has none, the `java` extra brings one.
JAVA := $(shell java -version 2>&1 | grep -Eq 'version "(1[7-9]|[2-9][0-9])' || echo ,java)
INSTALL := $(BIN)/pip install --quiet --no-compile --disable-pip-version-check --constraint constraints.txt --editable
# Modules are compiled when they are first imported, since most never are.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint install

demo: .venv/installed
	$(BIN)/forewarn demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports --no-logo

install: .venv/installed-dev

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".[train$(JAVA)]"
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".[train,airflow,dev]"
	touch $@ .venv/installed
