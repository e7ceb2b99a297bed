# Every target sets up what it needs, in .venv. Python 3.11 or later and a C compiler must exist.
BASE_PYTHON ?= python3
VENV := .venv
PYTHON := $(VENV)/bin/python
PYTEST := $(PYTHON) -m pytest
# The slow targets run one in SAMPLE of each random test's seeds, and all other cases.
SAMPLE ?= 1
SAMPLED := tests -n auto --dist worksteal --durations 15 --sample $(SAMPLE)
TORCH_PACKAGES := "torch==2.13.0" "transformers>=5.17" torchao expecttest "triton==3.9.*"
TORCH_PACKAGES += accelerate pillow
ENGINE_SOURCES := setup.py $(wildcard emugpu/*.pyx emugpu/xe/*.pyx emugpu/plans/*.p[xy][dx] emugpu/numerics/*.h emugpu/backends/cpu/engine/*.p[xy][dx] \
	emugpu/backends/cpu/native/* emugpu/xe/*/*.[ch] emugpu/xe/*/*/*.[ch])

.PHONY: demo test test-slow test-functions test-sanitizers test-arm test-install lint bench setup build
.PHONY: setup-torch clean

demo: build
	$(VENV)/bin/emugpu run 128x768:768x3072 --dt f16 --wtag ba --device h100
	@$(MAKE) --no-print-directory demo-opencl

test: setup
	$(PYTEST) -n auto --dist worksteal -m "not slow and not toolchain and not intel and not install"

test-slow: setup-torch
	$(PYTEST) $(SAMPLED) -m "slow and not every_input and not toolchain and not intel"

test-functions: build
	$(PYTEST) tests/arithmetic/test_cuda_functions.py -n auto --sample $(SAMPLE) -m every_input

test-install: setup
	$(PYTEST) -m install

test-sanitizers: setup
	.ci/sanitize $(PYTHON) $(SAMPLE)

test-arm: build
	command -v qemu-aarch64 && command -v aarch64-linux-gnu-gcc \
		|| { $(APT_INSTALL) qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross; }
	.ci/arm $(PYTHON) $(SAMPLE)

lint: build
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

bench: setup bench-virtual-gpu
	$(PYTEST) benchmarks -q

setup: build setup-driver
# Installing builds too, so what is stale can only be judged after it.
build: $(VENV)/installed
	@$(MAKE) --silent --no-print-directory $(VENV)/built
	@$(PYTHON) -m compileall -q emugpu  # as pip does, since `emugpu exec` imports it in every child

setup-torch: setup
	$(PYTHON) -m pip install --quiet $(TORCH_PACKAGES)

$(VENV)/installed: pyproject.toml
	test -x $(PYTHON) || $(BASE_PYTHON) -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/built

$(VENV)/built: $(ENGINE_SOURCES)
	$(PYTHON) setup.py --quiet build_ext --inplace --force
	touch $@

clean:
	rm -rf $(VENV) build dist *.egg-info emugpu/*.so emugpu/backends/cpu/engine/*.so \
		emugpu/xe/*.so emugpu/xe/driver/*.so

-include mk/*.mk
