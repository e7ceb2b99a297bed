"""The answers of `torch.cuda`, `torch.xpu` and `torch.accelerator`, taken from the device."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from emugpu.patching import class_like, replace
from emugpu.torch._gpu import dispatch
from emugpu.torch._gpu.memory import Counter, used_blocks, used_bytes
from emugpu.torch._gpu.properties import device_properties
from emugpu.torch._gpu.streams import required_gpu
from emugpu.torch._this_thread import current_gpu

_CUDA_VERSION = "13.0"  # whose libraries emugpu follows
_LEGACY_TYPES = (
    "Float",
    "Double",
    "Half",
    "BFloat16",
    "Byte",
    "Char",
    "Short",
    "Int",
    "Long",
    "Bool",
)


def install(undo: ExitStack, backend: str) -> None:
    module = getattr(torch, backend)

    def is_available() -> bool:
        gpu = current_gpu()
        return gpu is not None and gpu.backend == backend

    functions: dict[str, Callable[..., Any]] = {
        "is_available": is_available,
        "device_count": lambda: int(is_available()),
        "_lazy_init": dispatch.start,
        "_exchange_device": _choose_device,
        "_maybe_exchange_device": lambda index: _choose_device(index),  # Dynamo needs two objects.
        "get_device_properties": lambda device=None: device_properties(required_gpu(device)),
        "get_arch_list": _architectures,
        "is_current_stream_capturing": lambda: False,
        "mem_get_info": _free_and_total,
        "get_allocator_backend": lambda: "native",
    }
    for name, function in functions.items():
        for owner in (x for x in (module, module.memory) if hasattr(x, name)):
            replace(undo, owner, name, function)
    replace(undo, module, "_initialized", True)
    for field in ("peak", "allocated"):  # which an earlier block has raised
        _reset(field, None)
    for name, function in _DRIVER.items():
        replace(undo, torch._C, f"_{backend}_{name}", function)
    for name, function in _ACCELERATOR.items():
        replace(undo, torch._C, name, function)
    torch.get_device_module.cache_clear()
    undo.callback(torch.get_device_module.cache_clear)
    if backend == "cuda":
        _install_cuda(undo)


def _install_cuda(undo: ExitStack) -> None:
    replace(undo, torch.version, "cuda", torch.version.cuda or _CUDA_VERSION)
    # Recurrent layers would hand their weights to cuDNN.
    replace(undo, torch.backends.cudnn, "is_acceptable", lambda tensor: False)
    ranges = ("rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA")
    replace(undo, torch.cuda.nvtx, "_nvtx", SimpleNamespace(**dict.fromkeys(ranges, lambda *_: 0)))
    for name in ("start", "stop"):  # These only mark a range for NVIDIA's profilers.
        replace(undo, torch.cuda.profiler, name, _nothing)
    replace(undo, torch.nn.parallel.comm, "scatter", lambda x, gpus, *_, **__: (x.to(gpus[0]),))
    for name in (f"{x}Tensor" for x in _LEGACY_TYPES):
        replace(
            undo, torch.cuda, name, _legacy_type(getattr(torch.cuda, name), getattr(torch, name))
        )


def _legacy_type(original: Any, on_host: Any) -> type:
    def is_instance(x: Any) -> bool:
        return isinstance(x, on_host) and x.is_cuda

    return class_like(original, lambda *args, **_: on_host(*args).cuda(), is_instance)


def _choose_device(index: int) -> int:
    """Returns the device that was current. A negative index chooses none."""
    if index < 0:
        return -1
    required_gpu(index)
    return 0


def _architectures() -> list[str]:
    gpu = required_gpu()
    capability = gpu.hardware.architecture.compute_capability
    return [f"sm_{capability}" if capability else gpu.hardware.arch]


def _free_and_total(device: Any = None) -> tuple[int, int]:
    total = required_gpu(device).total_memory
    return max(total - used_bytes.current, 0), total


def _statistics(device: Any) -> dict[str, Any]:
    """There is no cache, so what is reserved is what is allocated."""
    required_gpu(device)
    none = Counter()
    counters = {
        **dict.fromkeys(("allocation", "segment", "active"), used_blocks),
        **{f"{x}_bytes": used_bytes for x in ("allocated", "reserved", "active", "requested")},
        **dict.fromkeys(("inactive_split", "inactive_split_bytes"), none),
    }
    return {
        **{name: _by_pool(counter, none) for name, counter in counters.items()},
        **dict.fromkeys(("oversize_allocations", "oversize_segments"), none.statistics()),
        **dict.fromkeys(("num_alloc_retries", "num_ooms"), 0),
    }


def _by_pool(counter: Counter, none: Counter) -> dict[str, Any]:
    pools = {"all": counter, "large_pool": counter, "small_pool": none}
    return {name: each.statistics() for name, each in pools.items()}


def _reset(field: str, device: Any) -> None:
    required_gpu(device)
    for counter in (used_bytes, used_blocks):
        setattr(counter, field, counter.current)


def _set_memory_fraction(fraction: float, device: Any) -> None:
    gpu = required_gpu(device)
    gpu.capacity = int(gpu.total_memory * fraction)


def _memory_fraction(device: Any) -> float:
    gpu = required_gpu(device)
    return gpu.capacity / gpu.total_memory


def _accelerator() -> Any:
    gpu = current_gpu()
    return gpu and torch.device(gpu.backend)


def _nothing(*_: Any) -> None:
    pass


_DRIVER: dict[str, Callable[..., Any]] = {
    "getDevice": lambda: 0,
    "setDevice": _choose_device,
    "synchronize": _nothing,
    "emptyCache": _nothing,
    "ipc_collect": _nothing,
    "memoryStats": _statistics,
    "resetPeakMemoryStats": partial(_reset, "peak"),
    "resetAccumulatedMemoryStats": partial(_reset, "allocated"),
    "setMemoryFraction": _set_memory_fraction,
    "getMemoryFraction": _memory_fraction,
}
_ACCELERATOR: dict[str, Callable[..., Any]] = {
    "_get_accelerator": lambda *_: _accelerator(),
    "_accelerator_getAccelerator": _accelerator,
    "_accelerator_getDeviceIndex": lambda: 0,
    "_accelerator_setDeviceIndex": _choose_device,
    "_accelerator_exchangeDevice": _choose_device,
    "_accelerator_maybeExchangeDevice": _choose_device,
    "_accelerator_synchronizeDevice": _choose_device,
    "_accelerator_isAllocatorInitialized": lambda: True,
    "_accelerator_emptyCache": _nothing,
    "_accelerator_getDeviceStats": _statistics,
    "_accelerator_getMemoryInfo": _free_and_total,
    "_accelerator_resetPeakStats": partial(_reset, "peak"),
    "_accelerator_resetAccumulatedStats": partial(_reset, "allocated"),
}
