# OpenCL drivers and tools. Those that pip cannot bring need Debian or Ubuntu on x86-64.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT_INSTALL := $(SUDO) apt-get update -qq && $(SUDO) apt-get install -qq -y --no-install-recommends
FIND_DEVICE := $(PYTHON) -c 'from emugpu.backends.opencl.hardware import found_devices; found_devices()'
# Intel's CPU runtime is large, so it has an environment of its own.
INTEL_RUNTIME := .venv-intel

.PHONY: setup-driver test-toolchains setup-toolchains

# The PoCL that pip brings cannot compile for the newest CPUs. The system's own then stands in.
setup-driver: build
	$(FIND_DEVICE) 2>/dev/null || { $(APT_INSTALL) pocl-opencl-icd; $(FIND_DEVICE); }

test-toolchains: setup-toolchains
	$(PYTHON) -m pytest -n auto -m toolchain

setup-toolchains: setup $(INTEL_RUNTIME)/installed
	command -v ocloc && command -v oclgrind || { $(APT_INSTALL) intel-opencl-icd oclgrind; }

$(INTEL_RUNTIME)/installed: | setup
	$(PYTHON) -m venv $(INTEL_RUNTIME)
	$(INTEL_RUNTIME)/bin/python -m pip install --quiet intel-opencl-rt intel-cmplr-lib-rt
	touch $@
