PYTHON ?= python3
export PYTHON
VENV := .venv
# The tests use CPU builds of torch and vLLM, which must not replace a GPU machine's own.
TEST_VENV := $(if $(shell nvidia-smi --list-gpus 2>/dev/null | grep '^GPU'),.venv-test,$(VENV))
TOOLS := $(TEST_VENV)/bin
# vLLM's CPU build holds the tests to an older transformers than users get, so theirs is installed beside it.
NEWEST := $(abspath $(TEST_VENV))/newest-transformers

.PHONY: run install test test-quick test-newest lint

run: install
	@$(VENV)/bin/rltui $(ARGS)

install: $(VENV)/.installed

test: $(TEST_VENV)/.installed-for-tests
	$(TOOLS)/pytest $(ARGS)

test-quick: $(TEST_VENV)/.installed-for-tests
	$(TOOLS)/pytest -m "not slow" $(ARGS)

test-newest: $(TEST_VENV)/.installed-for-tests
	$(TOOLS)/python -m pip install --quiet --upgrade --target "$(NEWEST)" '$(shell grep -o 'transformers>=[^"]*' pyproject.toml)'
	PYTHONPATH="$(NEWEST)" $(TOOLS)/pytest tests/models/test_shape.py tests/models/test_tokenizer.py \
		tests/test_private_apis.py tests/compute/test_families.py tests/compute/test_kernels.py \
		tests/trainer/test_gradients.py -k 'not test_gradients or each_family' $(ARGS)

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
