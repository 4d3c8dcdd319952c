VENV ?= .venv
PYTHON ?= $(VENV)/bin/python
NATIVE := CMakeLists.txt pyproject.toml $(wildcard kernels/*)

.PHONY: demo test lint bench gpu-check gpu-wheels

demo: $(VENV)/.installed
	$(PYTHON) -m gpuload demo

test: $(VENV)/.installed-test standin pycuda
	$(PYTHON) -m pytest -q -n 2

lint: $(VENV)/.installed-test
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(VENV)/bin/lint-imports

$(VENV)/bin/python:
	python3 -m venv $(VENV)

$(VENV)/.installed: $(NATIVE) | $(VENV)/bin/python
	$(PYTHON) -m pip install -q -e .
	touch $@

$(VENV)/.installed-test: $(NATIVE) | $(VENV)/bin/python
	$(PYTHON) -m pip install -q -e '.[test]'
	touch $@ $(VENV)/.installed

STANDIN_AFTER ?= $(VENV)/.installed-test
include tests/standin/standin.mk
