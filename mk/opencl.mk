# OpenCL drivers and tools. Those that pip cannot bring need Debian or Ubuntu on x86-64.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT_INSTALL := $(SUDO) apt-get update -qq && $(SUDO) apt-get install -qq -y --no-install-recommends
FIND_DEVICE := $(PYTHON) -c 'from emugpu.backends.opencl.hardware import found_devices; found_devices()'
# Intel's CPU runtime is large, so it has an environment of its own.
INTEL_RUNTIME := .venv-intel
# The tests forbid spills, which depend on the assembler's release.
PTXAS := .venv-nvidia/nvidia/cu13/bin/ptxas

DEMO_ON_OPENCL := $(VENV)/bin/emugpu run 128x384:384x256 --dt f16 --wtag ba --device h100 --backend opencl
WITH_INTEL_RUNTIME := OCL_ICD_VENDORS=$(INTEL_RUNTIME)/icd LD_LIBRARY_PATH=$(INTEL_RUNTIME)/lib

.PHONY: demo-opencl setup-driver test-toolchains setup-toolchains

# The PoCL that pip brings cannot compile for the newest CPUs. The demo never needs root, so it then
# tries Intel's runtime, which pip brings too.
demo-opencl: build
	@if $(FIND_DEVICE) 2>/dev/null; then \
		echo $(DEMO_ON_OPENCL); $(DEMO_ON_OPENCL); \
	elif echo "No OpenCL device was found. Trying Intel's CPU runtime, in $(INTEL_RUNTIME) (800 MB)." \
		&& $(MAKE) --silent $(INTEL_RUNTIME)/icd/intel.icd >/dev/null 2>&1 \
		&& $(WITH_INTEL_RUNTIME) $(FIND_DEVICE) 2>/dev/null; then \
		echo $(WITH_INTEL_RUNTIME) $(DEMO_ON_OPENCL); $(WITH_INTEL_RUNTIME) $(DEMO_ON_OPENCL); \
	else \
		echo "It does not run here. For OpenCL on Debian: sudo apt-get install pocl-opencl-icd"; \
	fi

$(INTEL_RUNTIME)/icd/intel.icd: $(INTEL_RUNTIME)/installed
	mkdir -p $(@D) && echo libintelocl.so > $@

# For the tests, the system's own PoCL stands in: Intel's runtime does not divide exactly.
setup-driver: build
	$(FIND_DEVICE) 2>/dev/null || { $(APT_INSTALL) pocl-opencl-icd; $(FIND_DEVICE); }

test-toolchains: setup-toolchains
	PATH="$(abspath $(dir $(PTXAS))):$$PATH" $(PYTEST) $(SAMPLED) -m toolchain

setup-toolchains: setup $(INTEL_RUNTIME)/installed $(PTXAS)
	command -v ocloc && command -v oclgrind && command -v clang \
		|| { $(APT_INSTALL) intel-opencl-icd oclgrind clang; }

$(PTXAS): | build
	$(PYTHON) -m pip install --quiet --no-deps --target .venv-nvidia "nvidia-cuda-nvcc==13.0.*"

$(INTEL_RUNTIME)/installed: | build
	$(PYTHON) -m venv $(INTEL_RUNTIME)
	$(INTEL_RUNTIME)/bin/python -m pip install --quiet intel-opencl-rt intel-cmplr-lib-rt
	touch $@
