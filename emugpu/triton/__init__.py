"""Triton kernels on a CPU, with a GPU's bits in `tl.dot`. See docs/reference/triton.md."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from emugpu.devices.files import DeviceLike, as_device
from emugpu.errors import Unsupported
from emugpu.system import import_extra

__all__ = ["emulate"]

_RELEASES = ("3.6", "3.7", "3.8", "3.9")


@contextmanager
def emulate(device: DeviceLike = "h100") -> Iterator[None]:
    """Within the block, kernels that run in Triton's interpreter multiply as `device` does.

    Only the GPU's matrix unit matters, not its library. Set `TRITON_INTERPRET=1` before Triton is
    first imported.

    Raises:
        Unsupported: Triton is missing, is not interpreting, or is a release that was not tested.
    """
    gpu, triton = as_device(device), import_extra("triton", "triton")
    if ".".join(triton.__version__.split(".")[:2]) not in _RELEASES:
        raise Unsupported(
            f"Triton {triton.__version__} is not supported; "
            f"install a release from {_RELEASES[0]} to {_RELEASES[-1]}"
        )
    from emugpu.triton._builder import is_interpreting, replacing_arithmetic

    if not is_interpreting():
        state = "was set too late" if os.environ.get("TRITON_INTERPRET") == "1" else "is not set"
        raise Unsupported(f"TRITON_INTERPRET=1 {state}; set it before Triton is first imported")
    with replacing_arithmetic(gpu):
        yield
