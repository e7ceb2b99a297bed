"""The kernels that see each operator of a thread that uses the virtual GPU.

Views need none, since they share a storage. A composite operator is placed as a whole, because
PyTorch's C++ makes its temporaries on what it takes for the inputs' device, which is the CPU.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from emugpu.errors import Unsupported
from emugpu.torch._calls import tensors_of
from emugpu.torch._dispatcher import Libraries, key_bits, operator_named
from emugpu.torch._gpu import keys as our_keys
from emugpu.torch._gpu.keys import COMPOSITE, COMPOSITE_NAME, LEAF, LEAF_NAME, keys_off
from emugpu.torch._gpu.memory import is_on_gpu, is_subclass
from emugpu.torch._gpu.placement import (
    BUILT_IN,
    Args,
    Kwargs,
    call_on_gpu,
    place,
    place_whole,
)
from emugpu.torch._kernels import leaf_kernel
from emugpu.torch._this_thread import current_gpu
from emugpu.torch._thread_dispatch import redispatch

_CPU = torch.device("cpu")
_Key, _KeySet = torch._C.DispatchKey, torch._C.DispatchKeySet
_AFTER = {key: torch._C._dispatch_keyset_full_after(key) for key in (COMPOSITE, LEAF)}
_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
_FACTORIES = (
    *("empty.memory_format", "empty_strided", "tril_indices", "triu_indices"),
    "_efficientzerotensor",
)
_CONVERSIONS = ("aten::to.device", "aten::to.dtype_layout")
_NO_NEW_STORAGE = (
    *("set_", "set_data", "_unsafe_view", "_local_scalar_dense"),
    *("is_set_to", "is_same_size", "_has_same_storage_numel", "is_pinned"),
)
_WITHOUT_TEMPORARIES = ("aten::linear", "aten::matmul")  # Placing their parts is quicker.
_COLLECTIVES = ("c10d::", "_c10d_functional::")  # Gloo reads the tensors where they are.
_UNUSUAL_BITS = ~key_bits(
    "CPU", "FPGA", LEAF_NAME, "BackendSelect", "ADInplaceOrView", "AutogradCPU", COMPOSITE_NAME
)

_lock = threading.Lock()
_libraries = Libraries()
_registered: set[str] = set()


def start() -> None:
    """Send this thread's operators through the kernels."""
    if our_keys.are_keys_on() or (gpu := current_gpu()) is None:
        return
    register(gpu.backend)
    our_keys.set_keys_on(True)


def register(backend: str) -> None:
    """Give PyTorch the kernels that a GPU of this backend needs, if it does not have them yet."""
    with _lock:
        if not _libraries:
            _register_kernels()
        _register_factories(backend)


def _register(name: str, kernel: Any, key: str) -> None:
    # `Library.impl` checks more, which takes too long for a thousand operators.
    _libraries[name.partition("::")[0]].m.impl(name, key, kernel, True)


def _register_kernels() -> None:
    fallbacks = _libraries["_"]
    fallbacks.fallback(torch.library.fallthrough_kernel, COMPOSITE_NAME)
    fallbacks.fallback(_leaf_kernel, LEAF_NAME, with_keyset=True)
    for schema in torch._C._jit_get_all_schemas():
        name = f"{schema.name}.{schema.overload_name}".rstrip(".")
        if name in _registered or not torch._C._dispatch_has_kernel(name):
            continue
        if name.startswith("aten::"):
            _registered.add(name)
            _register_aten(name, schema)
        elif name.startswith(_COLLECTIVES):
            _registered.add(name)
            _register(name, torch.library.fallthrough_kernel, LEAF_NAME)
        else:
            _register_custom(name)


def _register_aten(name: str, schema: Any) -> None:
    """A composite operator that gets no kernel here is taken apart, and its parts are placed."""
    results = schema.returns
    is_view = any(x.alias_info is not None and not x.alias_info.is_write for x in results)
    is_view = is_view or schema.name.removeprefix("aten::") in _NO_NEW_STORAGE
    if name in _CONVERSIONS:
        for key, key_name in ((COMPOSITE, COMPOSITE_NAME), (LEAF, LEAF_NAME)):
            _register(name, _by_name(partial(_conversion_kernel, key), name), key_name)
    elif _has_kernel(name, "CompositeImplicitAutograd") and not _has_kernel(name, "CPU"):
        if (
            not is_view
            and name not in _WITHOUT_TEMPORARIES
            and any("Tensor" in str(x.type) for x in results)
        ):
            _register(name, _by_name(_composite_kernel, name), COMPOSITE_NAME)
            _register(name, _by_name(_composite_leaf_kernel, name), LEAF_NAME)
    elif is_view:
        _register(name, torch.library.fallthrough_kernel, LEAF_NAME)
    else:  # The fallback would do for most, but PyTorch cannot call it with a fake tensor.
        _register(name, _aten_leaf_kernel(name), LEAF_NAME)


def register_custom(name: str) -> None:
    """Take note of an operator outside aten, which has just been given a kernel."""
    with _lock:
        if _libraries and not name.startswith("aten::"):
            _register_custom(name)


def _register_custom(name: str) -> None:
    # A composite kernel at our key would hide those for the devices.
    has = partial(_has_kernel, name)
    if name not in _registered and any(map(has, ("CPU", "Meta", "CUDA", "XPU"))):
        _registered.add(name)

        def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            return _leaf_kernel(keys, operator_named(name), *args, **kwargs)  # Users redefine it.

        _register(name, kernel, LEAF_NAME)


def _by_name(kernel: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Looks the operator up at its first call, since most are never called."""
    return lambda keys, /, *args, **kwargs: kernel(keys, _aten_operator(name), *args, **kwargs)


_aten_operator = cache(operator_named)


@cache
def _register_factories(backend: str) -> None:
    """Every function that makes a tensor from nothing comes down to these."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A build for GPUs warns that its kernels are replaced.
        for name in _FACTORIES:
            _register(f"aten::{name}", _by_name(_factory_kernel, f"aten::{name}"), backend.upper())


def _factory_kernel(_: Any, op: Any, /, *args: Any, **kwargs: Any) -> Any:
    gpu, device = current_gpu(), kwargs["device"]
    if gpu is None or not gpu.is_named_by(device):
        getattr(torch, device.type)._lazy_init()  # PyTorch's own error for a missing GPU
        raise Unsupported(f"there is no {device.type} device")
    start()
    with keys_off():
        return call_on_gpu(gpu, op, op, args, kwargs | {"device": _CPU}, [])


def _conversion_kernel(key: Any, keys: Any, op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`to` asks a GPU's driver for a missing index, and copies a tensor that is already there."""
    gpu, keys, tensor = current_gpu(), keys & _AFTER[key], args[0]
    is_positional = op._overloadname == "device"
    if gpu is not None and gpu.is_named_by(args[1] if is_positional else kwargs.get("device")):
        if not is_positional:
            kwargs["device"] = None if is_on_gpu(tensor) else gpu.device
        elif is_on_gpu(tensor):
            op, args = torch.ops.aten.to.dtype, (tensor, *args[2:])
        else:
            args = (tensor, gpu.device, *args[2:])
    return op.redispatch(keys, *args, **kwargs)


def _leaf_kernel(keys: Any, op: Any, /, *args: Any, **kwargs: Any) -> Any:
    if op.namespace not in BUILT_IN:
        return _custom_kernel(keys, op, *args, **kwargs)
    return place_whole(op, partial(leaf_kernel, keys, op), args, kwargs)


def _aten_leaf_kernel(name: str) -> Callable[..., Any]:
    """`_leaf_kernel` for one operator, which saves a call on the busiest path."""

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        op = _aten_operator(name)
        return place_whole(op, partial(leaf_kernel, keys, op), args, kwargs)

    return kernel


def _composite_leaf_kernel(_: Any, op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Reached inside `__torch_dispatch__`, where the other key is off."""
    return place_whole(op, partial(op._op_dk, _Key.CompositeImplicitAutograd), args, kwargs)


def _composite_kernel(keys: Any, op: Any, /, *args: Any, **kwargs: Any) -> Any:
    kernel = partial(redispatch, keys & _AFTER[COMPOSITE], op)
    is_plain = not keys.raw_repr() & _UNUSUAL_BITS
    if is_plain and not (torch.is_grad_enabled() and _needs_grad(args, kwargs)):
        return place_whole(op, kernel, args, kwargs)
    if not is_plain and any(map(is_subclass, tensors_of(args, *kwargs.values()))):
        return kernel(*args, **kwargs)  # Its own code asks where tensors are.
    # The keys stay on, to mark what autograd saves and what autocast keeps.
    return place(op, kernel, args, kwargs)


def _custom_kernel(keys: Any, op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """An operator from outside PyTorch is ordinary code, and gets its kernel for the device."""
    gpu = current_gpu()
    if gpu is None or not any(map(is_on_gpu, tensors_of(args, *kwargs.values()))):
        return redispatch(keys & _AFTER[LEAF], op, *args, **kwargs)
    key, name = gpu.backend.upper(), op.name()
    is_python = f"{name.replace('::', '/')}/{key}" in torch.library._impls
    if _has_kernel(name, key) and not is_python:
        raise Unsupported(
            f"{name} is in a compiled {key} extension, whose kernels emugpu cannot run"
        )
    return op.redispatch(_KeySet(getattr(_Key, key)), *args, **kwargs)


def _needs_grad(args: Args, kwargs: Kwargs) -> bool:
    return any(x.requires_grad for x in tensors_of(args, *kwargs.values()))
