PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint docs bench

demo: $(VENV)/installed
	for model in dnn blstm-words hybrid; do \
	  printf '\n== %s ==\n' $$model; \
	  $(BIN)/jaxdecept train $$model --data demo --out runs/demo/$$model --overwrite || exit; \
	done

test: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile --no-loadscope-reorder

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/site

bench: $(VENV)/installed-peers
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[$*]'
	touch $@ $(VENV)/installed
