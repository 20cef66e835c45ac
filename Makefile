# Each target makes the virtual environment, and installs into it what it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PYTEST := "$(BIN)/python" -m pytest -q
# All the commits that asv builds share one cache of kernels.
ASV := cd asv_bench && NUMBA_CACHE_DIR="$(or $(NUMBA_CACHE_DIR),$(abspath .asv/kernels))" "$(BIN)/asv"
KERNEL_TESTS := -n 2 tests/test_registry.py $(addprefix tests/runtime/test_,lowering.py simd.py)
MARKS := -m "$(if $(VARIANTS),,not full)"
FLOORS ?= build/floors
# Every example, and the tests that lean most on other libraries. `FLOOR_TESTS=tests` takes all.
FLOOR_TESTS ?= fastml -k "not distributed and not forged" \
	$(addprefix tests/,base decomposition hmm plot saving dask/test_order.py) \
	$(addprefix tests/contract/test_,categories.py dask_rows.py)
ARM ?= build/arm
ARM_CACHE := NUMBA_CACHE_DIR="$(abspath $(ARM))/kernels"
ARM_JOBS ?= 2
ARM_TESTS ?= $(addprefix tests/runtime/test_,lowering.py parallel.py simd.py threads.py) tests/test_registry.py
BASE ?= HEAD~1
# pip would take half a minute over the bytecode of every module. Python writes what is imported.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: peers demo test test-sweeps test-interop test-full test-targets test-floors test-arm wheel docs lint drop-in gallery bench race speed-page cliffs scaling asv-run asv-continuous asv-publish

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv "$(VENV)"

$(VENV)/has-%: pyproject.toml | $(VENV)/pyvenv.cfg
	"$(BIN)/python" -m pip install -q --no-compile -e ".[$*]"
	@touch $@

demo: $(VENV)/has-demo
	@"$(BIN)/python" examples/demo.py

test: $(VENV)/has-dev
	$(PYTEST) -n 2

test-sweeps: $(VENV)/has-dev
	$(PYTEST) -n 2 -m "unsampled and not full"

test-interop: $(VENV)/has-interop
	ORT_DISABLE_TELEMETRY=1 $(PYTEST) -n 2 tests/interop fastml/_onnx

test-full: $(VENV)/has-dev
	$(PYTEST) -n 2 -m "" --hypothesis-profile full

# One variant of each of the registry's kernels, for 128-bit vectors with bounds checks.
# `TARGETS="x86-64-v4 armv8"` takes those instead: one that this CPU lacks runs at its own vector
# widths, on this CPU's instructions. `VARIANTS=all` takes every variant.
test-targets: $(VENV)/has-dev
	for target in $(or $(TARGETS),generic); do \
		NUMBA_BOUNDSCHECK=1 FASTML_TARGET=$$target $(PYTEST) $(MARKS) $(KERNEL_TESTS) || exit; \
	done

# The oldest versions that pyproject.toml allows, in an environment of their own.
$(FLOORS)/has-floors: pyproject.toml .ci/floors.py
	$(PYTHON) -m venv --clear "$(FLOORS)"
	$(PYTHON) .ci/floors.py > "$(FLOORS)/floors.txt"
	"$(FLOORS)/bin/python" -m pip install -q --no-compile -c "$(FLOORS)/floors.txt" -e ".[test]"
	@touch $@

test-floors: $(FLOORS)/has-floors
	"$(FLOORS)/bin/python" -m pytest -q -n 2 -m "not full" $(FLOOR_TESTS)

$(ARM)/has-python: pyproject.toml .ci/make-arm-python | $(VENV)/pyvenv.cfg
	.ci/make-arm-python "$(ARM)" "$(BIN)/python"
	@touch $@

# Compiling is ten times slower under QEMU, so this machine compiles the registry for it.
test-arm: $(ARM)/has-python $(VENV)/has-dev
	$(ARM_CACHE) "$(BIN)/python" -m fastml warmup --target armv8 $(KERNELS)
	$(ARM_CACHE) TESTED_KERNELS="$(KERNELS)" "$(ARM)/bin/python" -m pytest -q -n $(ARM_JOBS) \
		--timeout 7200 $(MARKS) $(ARM_TESTS)

wheel: $(VENV)/has-wheel
	"$(BIN)/python" .ci/build_wheel.py --targets $(TARGETS)

# Any warning fails it. The examples' runs are kept until some code changes.
docs: $(VENV)/has-docs
	rm -rf build/docs/source build/docs/html
	"$(BIN)/python" docs/site/pages.py build/docs/source
	"$(BIN)/python" -m sphinx -q -W -c docs/site build/docs/source build/docs/html
	@echo "Open build/docs/html/index.html"

lint: $(VENV)/has-dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"

drop-in: $(VENV)/has-dev $(VENV)/has-peers
	"$(BIN)/python" -m tests.drop_in.plugin

gallery: $(VENV)/has-dev
	"$(BIN)/python" -m asv_bench.gallery $(SCRIPTS)

bench: $(VENV)/has-dev
	$(PYTEST) -m "" tests/test_registry.py --benchmark-only --benchmark-max-time 0.2 \
		--benchmark-columns min,median,rounds -k "$(KERNELS)"

race: $(VENV)/has-dev
	"$(BIN)/python" -m asv_bench.race $(JOBS)

speed-page: $(VENV)/has-dev
	"$(BIN)/python" -m asv_bench.race.publish $(RECORD)

cliffs: $(VENV)/has-dev
	"$(BIN)/python" -m asv_bench.cliffs $(MODELS)

scaling: $(VENV)/has-dev
	"$(BIN)/python" -m asv_bench.scaling $(JOBS)

peers: $(VENV)/has-peers

asv-run: $(VENV)/has-dev
	$(ASV) machine --yes > /dev/null
	$(ASV) run --show-stderr $(ASV_OPTIONS) "HEAD^!"

asv-continuous: $(VENV)/has-dev
	$(ASV) machine --yes > /dev/null
	$(ASV) continuous --show-stderr --factor 1.3 $(ASV_OPTIONS) "$(BASE)" HEAD

asv-publish: $(VENV)/has-dev
	$(ASV) publish
