PYTHON ?= python3
BIN := .venv/bin

.PHONY: test lint demo chaos bench

test: lint
	$(BIN)/python -m tests.support.programs
	$(BIN)/pytest -q -n 4 --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv/.demo
	$(BIN)/stoker demo

chaos: .venv/.dev
	$(BIN)/python -m tests.chaos $(ARGS)

bench: .venv/.dev
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One marker for each extra that has been installed.
.venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e '.[$*]'
	touch $@
