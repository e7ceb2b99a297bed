# The OpenCL kernels under Intel's CPU runtime, Intel's offline compiler and Oclgrind.
# Needs Debian or Ubuntu on x86-64. The runtime is large, so it has an environment of its own.
INTEL_RUNTIME := .venv-intel
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: test-toolchains setup-toolchains

test-toolchains: setup-toolchains
	$(PYTHON) -m pytest -n auto -m toolchain

setup-toolchains: setup $(INTEL_RUNTIME)/installed
	command -v ocloc && command -v oclgrind || { $(SUDO) apt-get update -qq && \
		$(SUDO) apt-get install -qq -y --no-install-recommends intel-opencl-icd oclgrind; }

$(INTEL_RUNTIME)/installed: | setup
	$(PYTHON) -m venv $(INTEL_RUNTIME)
	$(INTEL_RUNTIME)/bin/python -m pip install --quiet intel-opencl-rt intel-cmplr-lib-rt
	touch $@
