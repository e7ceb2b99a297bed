"""Triton kernels on a CPU, with a GPU's bits. See docs/reference/triton.md.

Triton's own compiler lowers a kernel for the GPU, as far as the IR that has each block's layout and
each product's instruction (`_compiler`). `_executor` runs that IR, one program after another.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from emugpu.api.request import as_race_seed
from emugpu.devices.files import DeviceLike, as_device
from emugpu.errors import Unsupported
from emugpu.system import import_extra

__all__ = ["emulate"]

_RELEASES = ("3.6", "3.7", "3.8", "3.9")
_for_the_process = ExitStack()
_drivers: list[object] = []  # those that are installed


@contextmanager
def emulate(device: DeviceLike = "h100", race_seed: int | None = None) -> Iterator[None]:
    """Within the block, Triton's kernels run on the CPU and compute as `device` does.

    Args:
        device: Only the GPU matters, not its library.
        race_seed: Picks a legal order of programs and atomics other than the ascending one.

    Raises:
        Unsupported: Triton is missing, or is a release that was not tested.
    """
    with ExitStack() as undo:
        _start(undo, device, race_seed, takes_host_tensors=True)
        yield


def emulate_process(device: DeviceLike, race_seed: int | None = None) -> None:
    """For `emugpu exec`: from now on, kernels run on `device`, and take only its tensors."""
    _start(_for_the_process, device, race_seed, takes_host_tensors=False)


def is_emulating() -> bool:
    return bool(_drivers)


def _start(undo: ExitStack, device: DeviceLike, seed: int | None, takes_host_tensors: bool) -> None:
    gpu, triton = as_device(device), import_extra("triton", "triton")
    if ".".join(triton.__version__.split(".")[:2]) not in _RELEASES:
        raise Unsupported(
            f"Triton {triton.__version__} is not supported; "
            f"install a release from {_RELEASES[0]} to {_RELEASES[-1]}"
        )
    from emugpu.triton._driver import Driver
    from emugpu.triton._install import install

    seed = None if seed is None else as_race_seed(seed, "race_seed")
    install(undo, driver := Driver(gpu, seed, takes_host_tensors))
    _drivers.append(driver)
    undo.callback(_drivers.remove, driver)
