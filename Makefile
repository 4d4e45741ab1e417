BIN := .venv/bin

.PHONY: demo test

demo: .venv/.runs
	$(BIN)/gridvid generate "a fox moving left in the snow"

test: .venv/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4

.venv/.runs: setup.cfg constraints.txt
	python3 -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/.tests: .venv/.runs
	$(BIN)/pip install --quiet -c constraints.txt -e ".[train,evaluate,demo,test]"
	touch $@
