"""The arguments of PyTorch's tensor factories that its C++ refuses without a real GPU.

They are a device given as a bare index, `pin_memory`, and the host for data that is on the GPU.
"""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch.utils import _device as _default

from emugpu.torch._gpu.patching import class_like, replace, wrap
from emugpu.torch._gpu.tensors import gpu_named, gpu_of, is_host, legacy_type, pinned
from emugpu.torch._this_thread import _this, current_gpu

_CPU = torch.device("cpu")
_FILLED = ("empty", "zeros", "ones", "full", "rand", "randn", "randint")
_FROM_SIZES = (*_FILLED, "arange", "linspace", "logspace", "eye", "randperm", "empty_strided")
_FROM_DATA = ("tensor", "as_tensor", "asarray")
_METHODS = ("new_empty", "new_zeros", "new_ones", "new_full")


def install(undo: ExitStack) -> None:
    for name in (*_FROM_SIZES, *(f"{x}_like" for x in _FILLED), *_FROM_DATA):
        wrap(undo, torch, name, _from_data if name in _FROM_DATA else _made)
        _keep_scriptable(undo, name)
    for name in _METHODS:
        wrap(undo, torch.Tensor, name, _made)
    wrap(undo, torch.Tensor, "new_tensor", _new_tensor)
    wrap(undo, torch.Tensor, "new", _new)
    wrap(undo, torch, "set_default_tensor_type", _set_default_tensor_type)
    replace(undo, torch, "device", class_like(torch.device, partial(_device, torch.device)))
    _keep_scriptable(undo, "device")


def _keep_scriptable(undo: ExitStack, name: str) -> None:
    """TorchScript knows PyTorch's functions by their addresses."""
    table, address = torch.jit._builtins._get_builtin_table(), id(getattr(torch, name))
    table[address] = f"aten::{name}"
    undo.callback(table.pop, address)


def _device(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    is_index = len(args) == 1 and type(args[0]) is int and not kwargs
    gpu = current_gpu() if is_index else None
    return original(gpu.backend, *args) if gpu else original(*args, **kwargs)


def _made(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _this.is_busy:
        return original(*args, **kwargs)
    if _default.CURRENT_DEVICE is not None:
        gpu_named(_default.CURRENT_DEVICE)  # PyTorch adds it later, and the GPU must be ready.
    if gpu := gpu_named(kwargs.get("device")):
        kwargs["device"] = gpu.device
    elif kwargs.get("pin_memory") and current_gpu():
        return pinned(original(*args, **kwargs | {"pin_memory": False}))
    return original(*args, **kwargs)


def _from_data(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if args and isinstance(args[0], torch.Tensor):
        device = kwargs.get("device")
        if (gpu_of(args[0]) and is_host(device)) or gpu_named(device):
            args = (args[0].to(device), *args[1:])  # which also moves the gradient back
            kwargs["device"] = _CPU
    return _made(original, *args, **kwargs)


def _new_tensor(original: Any, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("device") is None and gpu_of(tensor):
        kwargs["device"] = tensor.device
    return _from_data(partial(original, tensor), *args, **kwargs)


def _new(original: Any, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
    gpu = gpu_of(tensor)
    return original(tensor, *args).to(gpu.device) if gpu else original(tensor, *args, **kwargs)


def _set_default_tensor_type(original: Any, kind: Any) -> None:
    backend, on_host = legacy_type(kind)
    original(on_host or kind)
    torch.set_default_device(backend)
