# Each target sets up what it needs in .venv. With OFFLINE=1 it uses python3 and its packages as they are.
PYTHON ?= python3

ifeq ($(OFFLINE),1)
RUN := $(PYTHON)
export PYTHONPATH := $(CURDIR)$(if $(PYTHONPATH),:$(PYTHONPATH))
export PATH := $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("scripts"))'):$(PATH)
WORKERS := $(if $(shell $(PYTHON) -c 'import xdist; print(1)' 2>/dev/null),-n auto)
else
RUN := .venv/bin/python
export PATH := $(CURDIR)/.venv/bin:$(PATH)
WORKERS := -n auto
INSTALLED := .venv/installed
INSTALLED_DEV := .venv/installed-dev
endif

NVCC_EXTRA := $(if $(shell command -v nvcc),,[nvcc])
PIP := $(RUN) -m pip install --quiet --disable-pip-version-check --no-build-isolation
SANITIZER ?= compute-sanitizer
TOOLS ?= racecheck initcheck memcheck
SHARDS ?= 8
# nproc would follow OMP_NUM_THREADS.
JOBS ?= $(shell env -u OMP_NUM_THREADS nproc)

.PHONY: demo test lint sanitize fuzz bench modules
.NOTPARALLEL:

demo: modules
	$(RUN) examples/saxpy/run.py

test: $(INSTALLED_DEV) modules
	$(RUN) -m pytest $(WORKERS)

lint: $(INSTALLED_DEV)
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy
	git ls-files -z '*.h' '*.cu' '*.cuh' '*.c' '*.cpp' | xargs -0 clang-format --dry-run --Werror

# These tests run every kernel of icffi's own.
KERNEL_TESTS := tests/test_builtin.py $(foreach each,elementwise reductions norms copies quantization products \
  convolutions attention,tests/ops/test_$(each).py)

# A sanitizer for each shard: one that follows pytest's own workers starts them one after another.
sanitize: $(INSTALLED_DEV) modules
	SANITIZER='$(SANITIZER)' $(RUN) -m pytest --quiet --require-gpu $(WORKERS) tests/test_planted_faults.py
	for tool in $(TOOLS); do seq -f "$$tool %g" 0 $$(($(SHARDS) - 1)); done | xargs -L 1 -P $(JOBS) sh -c \
	  '$(SANITIZER) --tool $$0 --error-exitcode 1 $(RUN) -m pytest --quiet --require-gpu \
	    --shard $$1/$(SHARDS) -m "gpu and not heavy$$([ $$0 != initcheck ] || echo " and not fools_initcheck")" \
    $(KERNEL_TESTS) || exit 1'

fuzz: $(INSTALLED_DEV) modules
	$(RUN) -m pytest -m fuzz --hypothesis-profile=long

bench: $(INSTALLED_DEV) modules
	$(RUN) -m benchmarks

# Compiles the Cython modules that are stale.
modules: $(INSTALLED)
	$(RUN) setup.py --quiet build_ext --inplace

.venv/installed: pyproject.toml
	test -x $(RUN) || $(PYTHON) -m venv .venv
	$(PIP) 'setuptools>=70.1' 'Cython>=3.3' filelock
	$(PIP) --editable '.$(NVCC_EXTRA)'
	touch $@

.venv/installed-dev: .venv/installed
	$(PIP) --editable '.[dev]'
	touch $@
