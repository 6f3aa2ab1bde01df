PYTHON ?= python3
export PYTHON
VENV := .venv
# The tests use CPU builds of torch and vLLM, which must not replace a GPU machine's own.
TEST_VENV := $(if $(shell nvidia-smi --list-gpus 2>/dev/null | grep '^GPU'),.venv-test,$(VENV))
TOOLS := $(TEST_VENV)/bin

.PHONY: run install test test-quick lint

run: install
	@$(VENV)/bin/rltui $(ARGS)

install: $(VENV)/.installed

test: $(TEST_VENV)/.installed-for-tests
	$(TOOLS)/pytest $(ARGS)

test-quick: $(TEST_VENV)/.installed-for-tests
	$(TOOLS)/pytest -m "not slow" $(ARGS)

lint: $(TEST_VENV)/.installed-for-tests
	$(TOOLS)/ruff check .
	$(TOOLS)/ruff format --check .
	$(TOOLS)/mypy
	$(TOOLS)/lint-imports

$(VENV)/.installed: pyproject.toml scripts/install.sh
	scripts/install.sh $(VENV)
	@touch $@

$(TEST_VENV)/.installed-for-tests: pyproject.toml requirements-test.txt scripts/install.sh
	scripts/install.sh $(TEST_VENV) test
	@touch $@ $(TEST_VENV)/.installed
