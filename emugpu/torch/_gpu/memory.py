"""Marks the storages that are on the virtual GPU, and counts their bytes."""

from __future__ import annotations

import ctypes
from typing import Any

import torch
from torch._C import _functorch, _has_torch_function_unary

from emugpu.errors import Unsupported

_BLOCK = 512  # PyTorch's caching allocator rounds each size up to this
_CPU, _PYTHON = torch.device("cpu"), torch._C.DispatchKey.Python
# An older PyTorch lets the collector clear a storage in a cycle, although its tensor lives on.
_CYCLES_LOSE_ATTRIBUTES = torch.__version__ < (2, 13)
_untyped_storage = torch._C.TensorBase.untyped_storage
_is_in_cpu_memory = torch._C.TensorBase.is_cpu.__get__


class Counter:
    """An amount that rises and falls, with the fields of PyTorch's memory statistics."""

    def __init__(self) -> None:
        self.current = self.peak = self.allocated = 0

    def statistics(self) -> dict[str, int]:
        return vars(self) | {"freed": self.allocated - self.current}


used_bytes, used_blocks = Counter(), Counter()


class _Allocation:
    """Lives as long as its storage. PyTorch keeps a storage's attributes for that long."""

    __slots__ = ("size",)

    def __init__(self, size: int) -> None:
        self.size = size
        for counter, amount in ((used_bytes, size), (used_blocks, 1)):
            counter.current += amount
            counter.allocated += amount
            if counter.current > counter.peak:
                counter.peak = counter.current

    # The defaults outlive this module's names when Python exits.
    def __del__(self, total: Counter = used_bytes, blocks: Counter = used_blocks) -> None:
        total.current -= self.size
        blocks.current -= 1


def storage_of(tensor: Any) -> Any:
    """The storage under any `torch.func` wrappers, or None for a sparse or opaque tensor."""
    try:
        if not _has_torch_function_unary(tensor):
            return _untyped_storage(tensor)
        with torch._C.DisableTorchFunction():
            return _untyped_storage(tensor)
    except RuntimeError:
        is_wrapper = _functorch.is_functorch_wrapped_tensor(tensor)
        return storage_of(_functorch.get_unwrapped(tensor)) if is_wrapper else None


def is_on_gpu(tensor: Any) -> bool:
    return used_blocks.current > 0 and hasattr(storage_of(tensor), "_emugpu_allocation")


def is_storage_on_gpu(storage: Any) -> bool:
    return hasattr(storage, "_emugpu_allocation")


def is_in_cpu_memory(tensor: Any) -> bool:
    """What `is_cpu` says without a virtual GPU."""
    with torch._C.DisableTorchFunction():
        return bool(_is_in_cpu_memory(tensor))


def is_subclass(tensor: Any) -> bool:
    """Whether its operators go to `__torch_dispatch__`."""
    return bool(torch._C._dispatch_keys(tensor).has(_PYTHON))


def mark(tensor: Any, capacity: int) -> None:
    """Put a tensor and all its views on the GPU, which holds `capacity` bytes."""
    storage = storage_of(tensor)
    if type(tensor) is not torch.Tensor and is_subclass(tensor):
        mark_storage(storage, capacity, 0)  # The tensors that it wraps have the memory.
    elif storage is None or tensor.is_quantized or tensor.is_nested:
        raise no_storage()
    else:
        mark_storage(storage, capacity, storage.nbytes())


def mark_storage(storage: Any, capacity: int, size: int) -> None:
    size += -size % _BLOCK
    known = getattr(storage, "_emugpu_allocation", None)
    if known is not None and known.size >= size:
        return
    if storage.device != _CPU:  # such as a meta tensor
        return
    if used_bytes.current + size > capacity:
        raise out_of_memory(size, capacity)
    storage._emugpu_allocation = _Allocation(size)
    if _CYCLES_LOSE_ATTRIBUTES:
        ctypes.pythonapi.PyObject_GC_UnTrack(ctypes.py_object(storage))


def count_resized(storage: Any, capacity: int) -> None:
    storage._emugpu_allocation = _Allocation(0)
    mark_storage(storage, capacity, storage.nbytes())


def no_storage() -> Unsupported:
    return Unsupported("the virtual GPU has no sparse, nested, MKL-DNN or qint tensors")


def out_of_memory(size: int, capacity: int) -> Any:
    # Programs that retry with a smaller batch look for PyTorch's first words.
    free = max(capacity - used_bytes.current, 0)
    return torch.OutOfMemoryError(
        f"CUDA out of memory. Tried to allocate {_amount(size)}. The virtual GPU has a total "
        f"capacity of {_amount(capacity)} of which {_amount(free)} is free."
    )


def _amount(size: int) -> str:
    return f"{size / 2**30:.2f} GiB" if size >= 2**30 else f"{size / 2**20:.2f} MiB"
