"""Keeps a storage on the GPU when it is saved, copied, resized or sent to another process."""

from __future__ import annotations

from contextlib import ExitStack
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from emugpu.patching import replace, wrap
from emugpu.torch._gpu.memory import count_resized, is_storage_on_gpu, mark_storage
from emugpu.torch._gpu.tensors import gpu_named, gpu_of
from emugpu.torch._this_thread import current_gpu

_BEFORE_THE_CPU = 1  # a priority in PyTorch's list of devices


def install(undo: ExitStack) -> None:
    serialization = torch.serialization
    replace(undo, serialization, "_package_registry", list(serialization._package_registry))
    serialization.register_package(_BEFORE_THE_CPU, _location, _restored)
    wrap(undo, torch.UntypedStorage, "clone", _clone)
    wrap(undo, torch.UntypedStorage, "resize_", _resize)
    wrap(undo, torch.storage, "_to", _to)
    reducers = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    for kind in (torch.Tensor, torch.nn.Parameter):
        undo.callback(ForkingPickler.register, kind, reducers[kind])
        ForkingPickler.register(kind, _reduced)


def _location(storage: Any) -> str | None:
    gpu = current_gpu()
    return str(gpu.device) if gpu and is_storage_on_gpu(storage) else None


def _restored(storage: Any, location: str) -> Any:
    gpu = gpu_named(location) if location.startswith(("cuda", "xpu")) else None
    if gpu is None:
        return None
    mark_storage(storage, gpu.capacity, storage.nbytes())
    return storage


def _clone(original: Any, storage: Any) -> Any:
    location = _location(storage)
    return _restored(original(storage), location) if location else original(storage)


def _resize(original: Any, storage: Any, size: int) -> Any:
    """Sharding and offloading free a tensor's memory in this way."""
    result = original(storage, size)
    if (gpu := current_gpu()) and is_storage_on_gpu(storage):
        count_resized(storage, gpu.capacity)
    return result


def _to(original: Any, storage: Any, device: Any, non_blocking: bool = False) -> Any:
    if (gpu := gpu_named(device)) is None:
        return original(storage, device, non_blocking)
    return storage if is_storage_on_gpu(storage) else _restored(storage.clone(), str(gpu.device))


def _reduced(tensor: Any) -> tuple[Any, ...]:
    """The two processes share the tensor's memory, as they would on a GPU."""
    reduced = torch.multiprocessing.reductions.reduce_tensor(tensor)
    return (_received, (str(tensor.device), *reduced)) if gpu_of(tensor) else reduced


def _received(location: str, rebuild: Any, arguments: tuple[Any, ...]) -> Any:
    tensor = rebuild(*arguments)
    _restored(tensor.untyped_storage(), location)
    return tensor
