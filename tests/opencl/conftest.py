from dataclasses import replace

import pytest

from emugpu.api.execution import prepare
from emugpu.backends.opencl.hardware import choose_device
from emugpu.backends.opencl.session import own_session


@pytest.fixture
def session():
    pytest.importorskip("pyopencl")
    return own_session(choose_device("opencl"))


@pytest.fixture
def pretend(session, monkeypatch):
    """pretend(gpu=True) has the device's kernels built as if it reported that."""

    def change(**features):
        monkeypatch.setattr(session, "dialect", replace(session.dialect, **features))
        prepare.cache_clear()

    yield change
    prepare.cache_clear()
