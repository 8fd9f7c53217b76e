# Given only python3 and make, each target sets up what it needs in .venv.
PYTHON3 ?= python3
VENV ?= .venv
PYTHON := $(VENV)/bin/python
LOWERCHECK := $(PYTHON) -m runner

.PHONY: demo test test-full lint setup platform

demo: setup
	$(PYTHON) -m suite.cli.demo

test: setup
	$(PYTHON) -m pytest -n auto --dist loadfile -m "not full"

test-full: setup
	$(PYTHON) -m pytest -n auto --dist loadfile
	.ci/check_install

lint: setup
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

setup: $(VENV)/installed

platform:
	@$(PYTHON3) .ci/check_platform.py

# uv compiles no bytecode by default, and imports then take nearly twice as long.
$(VENV)/installed: pyproject.toml constraints.txt | platform
	test -x $(VENV)/bin/uv || { $(PYTHON3) -m venv $(VENV) && $(PYTHON) -m pip install --quiet uv; }
	$(VENV)/bin/uv pip install --python $(PYTHON) --compile-bytecode --constraint constraints.txt --editable ".[dev]"
	touch $@

include nightly.mk
