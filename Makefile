PYTHON ?= $(shell cat .python-version)
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile
# uv downloads that version of Python if the machine lacks it.
UV := $(or $(shell command -v uv),.uv/bin/uv)
UV_INSTALL := $(UV) pip install --python .venv --compile-bytecode
# The build of torch that fits this machine, or PyPI's if PyTorch's index cannot be reached.
install_package = $(UV_INSTALL) --torch-backend auto -e $(1) || $(UV_INSTALL) -e $(1)

.PHONY: run test test-fast lint install

run: install
	$(BIN)/python app.py

test: lint
	$(BIN)/mypy
	$(PYTEST)

# Needs no Hub model, browser or server.
test-fast: .venv/installed-for-tests
	$(PYTEST) -m "not model and not browser and not slow"

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache

install: .venv/installed

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/pip install uv

.venv/installed: pyproject.toml .python-version | $(UV)
	$(UV) venv --clear --seed --python $(PYTHON) .venv
	$(call install_package,.)
	touch $@

.venv/installed-for-tests: .venv/installed | $(UV)
	$(call install_package,'.[test]')
	command -v chromium || command -v chromium-browser || $(BIN)/playwright install chromium
	touch $@
