PYTHON ?= python3
VENV ?= .venv
DATASET ?= digits
ROOT ?= data
BIN := $(VENV)/bin

.PHONY: demo test test-sparse lint docs bench

demo: $(VENV)/.installed
	$(BIN)/python examples/compare.py --dataset $(DATASET) --root "$(ROOT)"

test: $(VENV)/.installed
	PYTHONPATH="$(EXTRAS)" $(BIN)/pytest -q -n 2 --dist worksteal $(ARGS)

# torch-scatter and torch-sparse go into a folder of their own, so `make test` runs without them.
test-sparse: $(VENV)/sparse/.installed
	$(MAKE) test EXTRAS="$(abspath $(VENV)/sparse)"

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed
	$(BIN)/mkdocs build --strict

bench:
	@test -d "$(ROOT)/road_fla/raw" || { echo "Give ROOT the datasets that docs/results.md lists."; exit 1; }
	$(MAKE) $(VENV)/sparse/.installed
	$(BIN)/pip install -q -e ".[bench]"
	PYTHONPATH="$(abspath $(VENV)/sparse)" $(BIN)/python -m benchmarks "$(ROOT)" $(ARGS)

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q torch==2.13.0
	$(BIN)/pip install -q -e ".[dev]"
	touch $@

$(VENV)/sparse/.installed: | $(VENV)/.installed
	$(BIN)/pip install --no-build-isolation --no-deps --upgrade --target $(VENV)/sparse torch-scatter torch-sparse
	touch $@
