PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slow lint docs lock bench soak

install: .venv/installed

.venv/installed: pyproject.toml requirements.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $$(grep '^uv==' requirements.txt)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -r requirements.txt -e .
	$(BIN)/python -m compileall -q src
	touch $@

# An empty home keeps the story readable for someone whose own login is an agent's.
demo: install
	env -u PPL_AGENT -u PPL_TOKEN -u PPL_SERVER PPL_HOME=.venv/no-home $(BIN)/ppl demo

test: install
	$(BIN)/pytest -n auto -m 'not slow and not packaging and not downloads'

test-slow: install
	$(BIN)/pytest -n auto -m 'slow or packaging or downloads'

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m ppl.docs.reference --check

docs: install
	$(BIN)/python -m ppl.docs.reference

lock: install
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-annotate --all-extras --group dev \
		--custom-compile-command 'make lock' pyproject.toml -o requirements.txt

bench: install
	$(BIN)/python -m bench $(ARGS)

soak: install
	$(BIN)/python -m soak $(ARGS)
