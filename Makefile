# make demo    build the command, then compile, run and check examples/gemm.tile (on a GPU if there is one)
# make test    install what the tests need into .venv, and run them: C, C under sanitizers, and Python
# make test-threads   compile and launch from sixteen threads under ThreadSanitizer
# make bench   time tilecc against its peers on a GPU
# make fuzz    fuzz the readers of .tile, PTX and .npy files for FUZZ_SECONDS each; needs clang and libFuzzer
# make random  run RANDOM_FLAGS="--count 20000" random programs against the reference evaluator
# make oracle  the same number of programs that also run as plain Python, against what that gives
# make lint    clang-format, clang-tidy, ruff and mypy; `make format` mends what can be mended
# make wheel   build dist/*.whl, and try it and a git+file:// install, each in an empty environment
# make dev     build everything in place with the current Python, and download nothing
#
# Where a Python already has the packages, `make test PYTHON=python` uses it and installs nothing.

JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
BUILD ?= build
COMMA := ,
VENV := $(CURDIR)/.venv

ifdef PYTHON
installed =
else
PYTHON := $(VENV)/bin/python
installed = $(patsubst %,$(VENV)/%.installed,$(1))
endif

missing = $(if $(shell command -v $(1)),,$(2))
NEEDS_CMAKE := $(call installed,$(call missing,cmake,build))
NEEDS_TESTS := $(call installed,test $(call missing,nvcc,cuda))
export PATH := $(PATH):$(VENV)/bin
export TILECC_BUILD := $(abspath $(BUILD))

# $(call build,FOLDER,OPTIONS,TARGET)
define build
	env cmake -S . -B $(1) --log-level=WARNING $(if $(wildcard $(1)/CMakeCache.txt)$(call missing,ninja,yes),,-G Ninja) $(2)
	env MAKEFLAGS= cmake --build $(1) --parallel $(JOBS) $(if $(3),--target $(3))
endef
with_python = -DTILECC_PYTHON=ON -DPython_EXECUTABLE="$$($(1) -c 'import sys; print(sys.executable)')"

# The real program inside one of the lint packages, or else the one on PATH.
tool = $(firstword $(wildcard $(VENV)/lib/python*/site-packages/$(subst -,_,$(1))/data/bin/$(1)) $(1))
C_FILES = $(shell find $(wildcard include src python tests examples tools benchmarks) -name '*.[ch]')
TIDY_FILES = $(shell find src python -name '*.c') $(wildcard tests/c/test_*.c)

.PHONY: all demo dev extension test test-c test-sanitized test-python fuzz random oracle bench wheel lint format clean
.PHONY: test-threads lint-c-format lint-c lint-python-format lint-python lint-types
.NOTPARALLEL:

all: $(NEEDS_CMAKE)
	$(call build,$(BUILD),,tilecc_command)

demo: all
	$(BUILD)/tilecc run examples/gemm.tile --check

dev:
	$(call build,$(BUILD),$(call with_python,$(if $(filter $(VENV)/%,$(PYTHON)),python3,$(PYTHON))))

extension: $(NEEDS_CMAKE) $(NEEDS_TESTS)
	$(call build,$(BUILD),$(call with_python,$(PYTHON)))

test: test-c test-sanitized test-python

test-c: extension
	env ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure

test-sanitized: $(NEEDS_CMAKE)
	$(call build,$(BUILD)-sanitized,-DCMAKE_BUILD_TYPE=Debug -DTILECC_LIBRARY=OFF "-DTILECC_SANITIZE=address$(COMMA)undefined")
	env ctest --test-dir $(BUILD)-sanitized --parallel $(JOBS) --output-on-failure

test-threads: $(NEEDS_CMAKE)
	$(call build,$(BUILD)-threads,-DCMAKE_BUILD_TYPE=Debug -DTILECC_LIBRARY=OFF -DTILECC_SANITIZE=thread,test_runtime test_threads)
	$(BUILD)-threads/test_runtime && $(BUILD)-threads/test_threads

test-python: extension
	$(PYTHON) -m pytest -q --numprocesses $(JOBS) --dist worksteal $(PYTEST_FLAGS)

FUZZ_SECONDS ?= 60
fuzz: extension
	PYTHONPATH=python $(PYTHON) tests/fuzz/fuzz.py --seconds $(FUZZ_SECONDS)

random: extension
	PYTHONPATH=python $(PYTHON) tests/random/campaign.py $(RANDOM_FLAGS)

oracle: extension
	PYTHONPATH=python $(PYTHON) tests/oracle/run.py $(RANDOM_FLAGS)

bench: extension
	PYTHONPATH=python $(PYTHON) benchmarks/run.py $(BENCH_FLAGS)

wheel:
	python3 tools/check_wheel.py

lint: lint-c-format lint-c lint-python-format lint-python lint-types

lint-c-format: $(call installed,lint)
	@$(call tool,clang-format) --dry-run --Werror $(C_FILES)

lint-c: extension $(call installed,lint)
	@echo $(TIDY_FILES) | xargs -n 8 -P $(JOBS) $(call tool,clang-tidy) -p $(BUILD) --quiet --extra-arg=-fno-caret-diagnostics

lint-python-format: $(call installed,lint)
	$(PYTHON) -m ruff format --check --quiet

lint-python: $(call installed,lint)
	$(PYTHON) -m ruff check --quiet

lint-types: $(call installed,lint test)
	$(PYTHON) -m mypy

format: $(call installed,lint)
	@$(call tool,clang-format) -i $(C_FILES)
	$(PYTHON) -m ruff check --quiet --fix --exit-zero
	$(PYTHON) -m ruff format --quiet

clean:
	rm -rf $(BUILD) $(BUILD)-sanitized $(BUILD)-threads python/tilecc/*.so

$(VENV)/bin/python:
	python3 -m venv $(VENV)

$(VENV)/%.installed: requirements/%.txt | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --no-compile --disable-pip-version-check -r $<
	touch $@
