"""The attributes and methods of a tensor that say where it is, or that move it."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from emugpu.patching import replace_getter, wrap
from emugpu.torch._gpu import dispatch
from emugpu.torch._gpu.memory import is_on_gpu, mark, storage_of, used_blocks
from emugpu.torch._gpu.virtual_gpu import INDEX_TYPES, VirtualGpu
from emugpu.torch._this_thread import _this, current_gpu, not_emulated

_Device, _Base = torch.device, torch._C.TensorBase
_CPU = _Device("cpu")
_DEVICE_TYPES = (str, _Device, *INDEX_TYPES)


def gpu_of(tensor: Any) -> VirtualGpu | None:
    """The GPU that the tensor says it is on. To emugpu's own kernels, it is on the CPU."""
    if not used_blocks.current or _this.is_gpu_call or _this.is_busy or not is_on_gpu(tensor):
        return None
    dispatch.start()  # for a thread that is older than the GPU
    return current_gpu()


def gpu_named(device: Any) -> VirtualGpu | None:
    """The GPU, if a `device` argument names it."""
    gpu = current_gpu()
    if gpu is None or not gpu.is_named_by(device):
        return None
    dispatch.start()
    return gpu


def is_host(device: Any) -> bool:
    return isinstance(device, str | _Device) and _Device(device).type == "cpu"


def install(undo: ExitStack) -> None:
    answers: dict[str, Callable[[VirtualGpu], Any]] = {
        "device": lambda gpu: gpu.device,
        "is_cpu": lambda _: False,
        "is_cuda": lambda gpu: gpu.backend == "cuda",
        "is_xpu": lambda gpu: gpu.backend == "xpu",
    }
    for name, answer in answers.items():
        replace_getter(undo, torch.Tensor, name, _answered(getattr(_Base, name).__get__, answer))
    replace_getter(undo, torch.Tensor, "grad", _grad)
    _forget_tables_of_getters()
    undo.callback(_forget_tables_of_getters)
    for name, method in _METHODS.items():
        wrap(undo, torch.Tensor, name, method)
    wrap(undo, torch.autograd, "_engine_run_backward", _run_backward)
    wrap(undo, torch.autograd.function.BackwardCFunction, "apply", _custom_backward)
    wrap(undo, torch._C._nn, "_parse_to", _parse_to)
    wrap(undo, torch._C, "_group_tensors_by_device_and_dtype", _grouped_by_device)
    wrap(undo, torch._tensor_str, "_tensor_str", _formatted)


def _forget_tables_of_getters() -> None:
    for function in vars(torch.overrides).values():
        if hasattr(function, "cache_clear"):
            function.cache_clear()


def _answered(original: Callable[[Any], Any], answer: Callable[[VirtualGpu], Any]) -> Any:
    def get(tensor: Any) -> Any:
        gpu = gpu_of(tensor)
        return original(tensor) if gpu is None else answer(gpu)

    return get


def _grad(tensor: Any) -> Any:
    """Autograd moves a gradient to its tensor's device, but sees only the CPU."""
    grad = _Base.grad.__get__(tensor)
    if _is_misplaced(grad, tensor):
        grad = tensor.grad = grad.to(tensor.device)
    return grad


def _run_backward(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The same, for the gradients that `torch.autograd.grad` returns."""
    gradients = original(*args, **kwargs)
    if not gradients:
        return gradients
    pairs = zip(gradients, args[4], strict=True)
    return tuple(grad.to(x.device) if _is_misplaced(grad, x) else grad for grad, x in pairs)


def _custom_backward(original: Any, context: Any, /, *gradients: Any) -> Any:
    """Autograd makes the zero gradient of a function's unused result on the CPU."""
    gpu = next(filter(None, (gpu_of(x) for x in gradients if x is not None)), None)
    if gpu is not None:
        gradients = tuple(x.to(gpu.device) if _is_zeros_on_host(x) else x for x in gradients)
    return original(context, *gradients)


def _is_zeros_on_host(grad: Any) -> bool:
    if type(grad) is not torch.Tensor or not grad.is_cpu:
        return False
    with not_emulated():
        return not grad.any()


def _is_misplaced(grad: Any, tensor: Any) -> bool:
    is_pair = isinstance(grad, torch.Tensor) and isinstance(tensor, torch.Tensor)
    return is_pair and is_on_gpu(grad) != is_on_gpu(tensor)


def _to(original: Any, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
    keyword = "tensor" if "tensor" in kwargs else "device"
    target = args[0] if args else kwargs.get(keyword)
    if isinstance(target, torch.Tensor) and (gpu_of(target) or gpu_of(tensor)):
        kwargs.pop(keyword, None)
        return _to(original, tensor, target.device, target.dtype, *args[1:], **kwargs)
    if not isinstance(target, _DEVICE_TYPES):
        return original(tensor, *args, **kwargs)
    source = gpu_of(tensor)
    if gpu := gpu_named(target):
        kwargs.pop("device", None)
        result = original(tensor, gpu.device, *args[1:], **kwargs)
        return result if source else _with_gradient_on(_CPU, result)
    result = original(tensor, *args, **kwargs)
    if source and is_host(target) and is_on_gpu(result):
        return _with_gradient_on(source.device, torch.ops.aten._to_copy(result, device=_CPU))
    return result


def _with_gradient_on(device: Any, copy: Any) -> Any:
    def move(gradients: tuple[Any, ...], _: Any) -> tuple[Any, ...]:
        return tuple(x if x is None or current_gpu() is None else x.to(device) for x in gradients)

    if copy.grad_fn is not None:
        copy.grad_fn.register_hook(move)
    return copy


def _cpu(original: Any, tensor: Any, /, **kwargs: Any) -> Any:
    return tensor.to(_CPU, **kwargs) if gpu_of(tensor) else original(tensor, **kwargs)


def _to_backend(
    backend: str, original: Any, tensor: Any, device: Any = None, *args: Any, **kwargs: Any
) -> Any:
    gpu = gpu_named(backend)
    if gpu is None or not (device is None or gpu.is_named_by(device)):
        return original(tensor, device, *args, **kwargs)
    return tensor.to(gpu.device, tensor.dtype, *args, **kwargs)


def _type_as(original: Any, tensor: Any, other: Any) -> Any:
    return tensor.to(other) if gpu_of(tensor) or gpu_of(other) else original(tensor, other)


def _type(original: Any, tensor: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    """The legacy types, such as "torch.cuda.FloatTensor", name a device too."""
    source = gpu_of(tensor)
    if dtype is None:
        name = original(tensor)
        return name.replace("torch.", f"torch.{source.backend}.") if source else name
    backend, on_host = legacy_type(dtype)
    if on_host and (backend or source):
        return tensor.to(backend or _CPU, on_host.dtype)
    return original(tensor, dtype, *args, **kwargs)


def legacy_type(kind: Any) -> tuple[str | None, Any]:
    """The GPU's back end if a type or its name has it, and the same type on the host."""
    name = f"{kind.__module__}.{kind.__name__}" if isinstance(kind, type) else str(kind)
    match = re.fullmatch(r"torch\.(?:(cuda|xpu)\.)?(\w+Tensor)", name)
    if match is None or (match[1] and not gpu_named(match[1])):
        return None, None
    return match[1], getattr(torch, match[2], None)


def _get_device(original: Any, tensor: Any) -> int:
    return 0 if gpu_of(tensor) else int(original(tensor))


def _numpy(original: Any, tensor: Any, /, *, force: bool = False) -> Any:
    if (gpu := gpu_of(tensor)) and not force:
        raise TypeError(
            f"can't convert {gpu.device} device type tensor to numpy. "
            "Use Tensor.cpu() to copy the tensor to host memory first."
        )
    return original(tensor.detach().cpu() if gpu else tensor, force=force)


def pinned(tensor: Any) -> Any:
    if (storage := storage_of(tensor)) is not None:
        storage._emugpu_is_pinned = True
    return tensor


def _pin_memory(_: Any, tensor: Any, device: Any = None) -> Any:
    if not tensor.is_cpu:
        raise RuntimeError(f"cannot pin '{tensor.type()}' only dense CPU tensors can be pinned")
    return tensor if tensor.is_pinned() else pinned(tensor.clone())


def _is_pinned(_: Any, tensor: Any, device: Any = None) -> bool:
    return hasattr(storage_of(tensor), "_emugpu_is_pinned")


def _record_stream(original: Any, tensor: Any, stream: Any) -> None:
    if not gpu_of(tensor):
        original(tensor, stream)


def _make_wrapper_subclass(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (gpu := gpu_named(kwargs.get("device"))) is None:
        return original(*args, **kwargs)
    wrapper = original(*args, **kwargs | {"device": _CPU})
    mark(wrapper, gpu.capacity)
    return wrapper


def _parse_to(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`Module.to` reads its arguments with this."""
    if args and isinstance(args[0], torch.Tensor) and gpu_of(args[0]):
        args = (args[0].device, args[0].dtype, *args[1:])
    elif args and (gpu := gpu_named(args[0])):
        args = (gpu.device, *args[1:])
    elif gpu := gpu_named(kwargs.get("device")):
        kwargs["device"] = gpu.device
    return original(*args, **kwargs)


def _grouped_by_device(original: Any, lists: Any, with_indices: bool = False) -> Any:
    """Optimizers and gradient clipping make one call for each of these groups."""
    places = [x.device for x in lists[0]] if lists and any(map(gpu_of, lists[0])) else []
    groups = {} if places else original(lists, with_indices)
    for device in dict.fromkeys(places):
        chosen = [at for at, place in enumerate(places) if place == device]
        parts = [[each[at] for at in chosen] if each else [] for each in lists]
        for (_, dtype), (tensors, indices) in original(parts, with_indices).items():
            groups[device, dtype] = tensors, [chosen[at] for at in indices]
    return groups


def _formatted(original: Any, tensor: Any, indent: int) -> Any:
    if not gpu_of(tensor):
        return original(tensor, indent)
    with not_emulated():  # Choosing the digits is not the program's work.
        return original(tensor, indent)


_METHODS: dict[str, Callable[..., Any]] = {
    "to": _to,
    "cpu": _cpu,
    "cuda": partial(_to_backend, "cuda"),
    "xpu": partial(_to_backend, "xpu"),
    "type": _type,
    "type_as": _type_as,
    "get_device": _get_device,
    "numpy": _numpy,
    "pin_memory": _pin_memory,
    "is_pinned": _is_pinned,
    "record_stream": _record_stream,
    "_make_wrapper_subclass": _make_wrapper_subclass,
}
