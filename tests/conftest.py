"""Fixtures for the whole suite."""

import itertools
import os
import zlib

import numpy as np
import pytest
import threadpoolctl

os.environ["TRITON_DEFAULT_FP_FUSION"] = "1"  # Triton 3.9 warns if it is unset
pytest_plugins = ["selection"]


@pytest.fixture(autouse=True)
def _default_device_and_backend(monkeypatch):
    """Expected results must not depend on what the caller's shell has exported."""
    for name in ("EMUGPU_DEVICE", "EMUGPU_BACKEND", "EMUGPU_VERBOSE", "EMUGPU_RACE_SEED"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(params=["emulator", pytest.param("opencl", marks=pytest.mark.opencl)])
def backend(request):
    if request.param == "opencl":
        pytest.importorskip("pyopencl")
    return request.param


@pytest.fixture
def rng(request):
    """A generator seeded by the test's name."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def cpu_paths(monkeypatch):
    """`for label in cpu_paths():` runs its body on each instruction set and thread count."""
    from emugpu.backends.cpu import available_isas

    def each(threads=(1, 2, 5)):
        for isa, count in itertools.product(available_isas(), threads):
            with monkeypatch.context() as patch:
                patch.setenv("EMUGPU_ISA", isa)
                with controller.limit(limits=count, user_api="emugpu"):
                    yield f"{isa}, {count} threads"

    controller = threadpoolctl.ThreadpoolController()
    return each
