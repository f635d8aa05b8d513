PYTHON ?= python3
VENV ?= .venv
DEMO_VENV ?= .venv-demo
SECONDS_OF_FUZZING ?= 1200
CORE := setup.py $(wildcard packfmt/core/*.[ch] packfmt/core/*/*.[ch])
export SRC

.PHONY: demo test test-slow lint core-check fuzz package gpu-check test-oldest test-newest test-free-threaded test-windows docs docs-pictures

demo: $(DEMO_VENV)/ready
	$(DEMO_VENV)/bin/python examples/demo.py $${SRC:+"$$SRC"}

test: $(VENV)/ready
	$(VENV)/bin/python -m pytest -q -n auto --maxprocesses 8 -m "not slow and not stores"

# The tests of stores need MinIO, which .ci/run installs.
test-slow: $(VENV)/ready
	$(VENV)/bin/python -m pytest -q -n auto --maxprocesses 8 -m "slow or stores"

gpu-check: $(VENV)/ready
	@$(VENV)/bin/python -m benchmarks.gpu_check

# The tests that need no torch, on conda-forge's Pythons. These three need micromamba.
test-oldest:
	.ci/test-on-conda oldest

test-newest:
	.ci/test-on-conda newest

test-free-threaded:
	.ci/test-on-conda free-threaded

# This needs micromamba, and Debian's wine and wine64.
test-windows: $(VENV)/ready
	.ci/test-on-wine $(VENV)/bin/python

# These two need the compilers and tools that .ci/run installs.
core-check: $(VENV)/ready
	.ci/check-core $(VENV)/bin/python

fuzz: $(VENV)/ready
	.ci/check-core $(VENV)/bin/python $(SECONDS_OF_FUZZING)

lint: $(VENV)/ready
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# The site ends up in build/docs/site. A broken link fails it.
docs: $(VENV)/ready
	$(VENV)/bin/python docs/site/reference.py
	rm -rf build/docs && mkdir -p build/docs/pages
	tar --create *.md docs/*.md docs/*.png docs/pictures examples/*.md examples/*.py | tar --extract --directory build/docs/pages
	cp docs/site/zensical.toml build/docs
	$(VENV)/bin/zensical build --strict --config-file build/docs/zensical.toml

docs-pictures: $(VENV)/ready
	$(VENV)/bin/python docs/site/pictures.py

package:
	.ci/check-package $(PYTHON)

$(DEMO_VENV)/ready: pyproject.toml $(CORE)
	$(PYTHON) -m venv $(DEMO_VENV)
	$(DEMO_VENV)/bin/python -m pip install -q -e .
	touch $@

$(VENV)/ready: pyproject.toml $(CORE)
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install -q -e '.[dev]'
	touch $@
