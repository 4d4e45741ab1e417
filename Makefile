# The tests need onnxruntime, which has no build for a newer Python yet.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
# Python compiles the modules that are used, once. Compiling all that is installed takes minutes.
INSTALL := $(BIN)/pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test

demo: .venv/.runs
	$(BIN)/gridvid generate "a fox moving left in the snow"

test: .venv/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

.venv/.runs: setup.cfg
	$(PYTHON) -m venv .venv
	$(INSTALL) -e .
	touch $@

.venv/.tests: .venv/.runs
	$(INSTALL) -e ".[train,evaluate,demo,test]"
	touch $@
