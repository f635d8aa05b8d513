PYTHON ?= python3
VENV ?= .venv
DEMO_VENV ?= .venv-demo
export SRC

.PHONY: demo test lint package gpu-check test-oldest test-newest

demo: $(DEMO_VENV)/ready
	$(DEMO_VENV)/bin/python examples/demo.py $${SRC:+"$$SRC"}

test: $(VENV)/ready
	$(VENV)/bin/python -m pytest -q -n auto --maxprocesses 8

gpu-check: $(VENV)/ready
	@$(VENV)/bin/python -m benchmarks.gpu_check

# The tests that need no torch, on conda-forge's Pythons. These two need micromamba.
test-oldest:
	.ci/test-on-conda oldest

test-newest:
	.ci/test-on-conda newest

lint: $(VENV)/ready
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# Installs the last commit from its git URL, which builds a wheel, and uses that outside the checkout.
package:
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; \
	$(PYTHON) -m venv "$$work/venv"; "$$work/venv/bin/pip" install -q "git+file://$(CURDIR)"; \
	cp examples/demo.py "$$work"; cd "$$work"; venv/bin/python demo.py; venv/bin/packfmt info "$(CURDIR)/tests/golden/v1.pack"

$(DEMO_VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(DEMO_VENV)
	$(DEMO_VENV)/bin/python -m pip install -q -e .
	touch $@

$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install -q -e '.[dev]'
	touch $@
