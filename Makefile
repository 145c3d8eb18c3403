PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# The tests wait a lot, so one worker more than cores helps. Each may start a browser and a database, hence the cap.
WORKERS ?= $(shell expr $$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN) + 1)
PYTEST = $(BIN)/pytest --numprocesses $(WORKERS) --maxprocesses 8 --dist worksteal
# The layers that a call passes through, without their slowest files.
QUICK = $(addprefix tests/,adapters core verify signing did wire format base) $(addprefix --ignore=tests/,$(SLOW))
SLOW = adapters/client/test_client_examples.py adapters/client/test_tampered_replies.py \
       did/test_did_web_fetching.py did/test_other_resolvers.py format/test_canonical_bytes.py
FRAMEWORKS = $(basename $(notdir $(wildcard examples/frameworks/requirements/*.txt)))

.PHONY: demo test test-quick test-frameworks lint docs reference bench fuzz

demo: $(VENV)/.product
	$(BIN)/a2a-receipts demo

test: $(VENV)/.tools
	$(PYTEST) $(ARGS)

test-quick: $(VENV)/.tools
	$(PYTEST) $(QUICK) $(ARGS)

test-frameworks: $(VENV)/.tools $(FRAMEWORKS:%=.venv-frameworks/%/.ready)
	$(BIN)/pytest tests/frameworks/live.py $(ARGS)

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy --strict a2a_receipts resolvers profiles tools

docs: $(VENV)/.tools
	$(BIN)/mkdocs build
	@echo "The site is in site/. To read and search it, run: $(PYTHON) -m http.server --bind 127.0.0.1 --directory site"

reference: $(VENV)/.tools
	$(BIN)/python -m tools.reference

bench: $(VENV)/.tools
	$(BIN)/python -m benchmarks $(ARGS)

fuzz: $(VENV)/.fuzzer
	$(BIN)/python tests/fuzz/fuzz.py $(ARGS)

$(VENV)/.product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.tools: $(VENV)/.product
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[test,lint]'
	touch $@

$(VENV)/.fuzzer: $(VENV)/.tools
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[fuzz]'
	touch $@

$(BIN)/uv: | $(VENV)/.product
	$(BIN)/pip install --quiet --disable-pip-version-check uv

.venv-frameworks/%/.ready: examples/frameworks/requirements/%.txt pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --editable '.[httpx]' --requirements $<
	touch $@
