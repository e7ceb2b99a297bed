# The quick tests, with every dependency at its lower bound and theirs at the newest.
# PyTorch and Triton stay as in .venv: their old releases bring gigabytes of CUDA libraries.
LOWEST := .venv-lowest
LOWEST_COPY := $(LOWEST)/checkout
LOWEST_INSTALL := $(LOWEST)/bin/python -m pip install --quiet --constraint $(LOWEST)/constraints.txt

.PHONY: test-lowest

# It builds a copy, so that the checkout keeps its own extensions.
test-lowest:
	test -x $(LOWEST)/bin/python || $(BASE_PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python .ci/lowest.py > $(LOWEST)/constraints.txt
	rm -rf $(LOWEST_COPY) && mkdir $(LOWEST_COPY)
	tar -c --exclude='*.so' --exclude=__pycache__ * | tar -x -C $(LOWEST_COPY) --exclude=build
	$(LOWEST_INSTALL) setuptools Cython numpy
	$(LOWEST_INSTALL) --no-build-isolation --editable "$(LOWEST_COPY)[pocl,model,dask]" \
		hypothesis pytest pytest-xdist $(TORCH_PACKAGES)
	cd $(LOWEST_COPY) && ../bin/python -m pytest $(SAMPLED) \
		-m "not slow and not toolchain and not intel and not install and not opencl"
	cd $(LOWEST_COPY) && ../bin/python -m pytest tests/opencl -n auto \
		-m "opencl and not slow and not toolchain and not intel"
	$(LOWEST)/bin/emugpu benchdnn --matmul --jobs 2 10x30:30x20
