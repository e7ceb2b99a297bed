"""Decides whether an operator's call is on the GPU or the host, and puts its results there."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import torch

from emugpu.torch._calls import tensors_of
from emugpu.torch._dispatcher import BACKEND_KEYS
from emugpu.torch._gpu.keys import COMPOSITE, LEAF, set_keys_on
from emugpu.torch._gpu.memory import (
    is_in_cpu_memory,
    is_on_gpu,
    mark,
    out_of_memory,
    storage_of,
    used_blocks,
    used_bytes,
)
from emugpu.torch._gpu.virtual_gpu import VirtualGpu
from emugpu.torch._operator_launches import launches_of
from emugpu.torch._this_thread import _this, current_gpu
from emugpu.torch._thread_dispatch import is_intercepting, set_intercepting

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

BUILT_IN = ("aten", "emugpu")  # the namespaces whose CPU kernels stand for the GPU's
_Tensor, _CPU = torch.Tensor, torch.device("cpu")
_is_excluded = torch._C._dispatch_tls_is_dispatch_key_excluded
_set_excluded = torch._C._dispatch_tls_set_dispatch_key_excluded
_ACROSS_DEVICES = ("copy", "copy_", "_foreach_copy", "_foreach_copy_", "broadcast_tensors")
# A GPU's kernels read these arguments on the host, or copy them over.
_HOST_ARGUMENTS = frozenset(
    ("batch_sizes", "lengths", "input_lengths", "target_lengths", "targets", "scalars", "p")
)
_SCALAR_POSITIONS = {
    **dict.fromkeys(("add", "sub", "mul", "div", "pow"), (0, 1)),
    **dict.fromkeys(("add_", "sub_", "mul_", "div_", "pow_"), (1,)),
    **dict.fromkeys(("lerp", "lerp_"), (2,)),
}
_LENGTHS_STAY_ON_HOST = ("_pack_padded_sequence", "_pad_packed_sequence")
_FAILED_ALLOCATION = re.compile(r"can't allocate memory: you tried to allocate (\d+) bytes")


def place_product(
    op: Any, kernel: Callable[..., Any], keys: Any, args: Args, kwargs: Kwargs
) -> Any:
    if op.namespace not in BUILT_IN and any(map(is_on_gpu, tensors_of(args, *kwargs.values()))):
        return op.redispatch(keys & BACKEND_KEYS, *args, **kwargs)
    return place_whole(op, partial(kernel, keys.remove(LEAF)), args, kwargs)


def place_whole(op: Any, kernel: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
    """Place a call, and not those that its kernel makes. This is quicker than `keys_off`."""
    was_excluded = _is_excluded(COMPOSITE)  # as it is inside `__torch_dispatch__`
    _set_excluded(LEAF, True)
    _set_excluded(COMPOSITE, True)
    try:
        return place(op, kernel, args, kwargs)
    finally:
        _set_excluded(LEAF, False)
        _set_excluded(COMPOSITE, was_excluded)


def place(op: Any, kernel: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
    gpu = current_gpu()
    if gpu is None:  # This thread has outlived the last block.
        set_keys_on(False)
        return kernel(*args, **kwargs)
    if not used_blocks.current and "device" not in kwargs:  # Nothing is on the GPU, or asks for it.
        return kernel(*args, **kwargs)
    on_gpu: list[Any] = []
    on_host: list[Any] = []
    _by_place(args, on_gpu, on_host)
    if kwargs:
        _by_place(kwargs.values(), on_gpu, on_host)
        if (device := kwargs.get("device")) is not None:
            if gpu.is_named_by(device):
                return call_on_gpu(gpu, op, kernel, args, kwargs | {"device": _CPU}, [])
            if not _is_inherited(kwargs):
                return kernel(*args, **kwargs)
    if not on_gpu:
        return kernel(*args, **kwargs)
    if on_host and (numbers := _with_host_scalar_as_number(op, args)):
        _require_one_device(gpu, op, args, kwargs)
        return call_on_gpu(gpu, op, op.overloadpacket, numbers, kwargs, [])
    return call_on_gpu(gpu, op, kernel, args, kwargs, on_host)


def _is_inherited(kwargs: Kwargs) -> bool:
    """Whether C++ took the device from a tensor's options. Python always passes `pin_memory`."""
    return _this.is_gpu_call or ("layout" in kwargs and "pin_memory" not in kwargs)


def _with_host_scalar_as_number(op: Any, args: Args) -> Args | None:
    """A GPU's arithmetic takes a 0-d tensor on the host as it takes a Python number."""
    positions = _SCALAR_POSITIONS.get(op._opname, ())
    for at in (x for x in positions if isinstance(args[x], _Tensor) and not args[x].ndim):
        scalar, other = args[at], args[0 if at else 1]
        if isinstance(other, _Tensor) and is_on_gpu(other) and _is_on_host(scalar):
            changed, dtype = list(args), torch.result_type(other, scalar)
            changed[at] = scalar.item()
            if not op._schema.is_mutable and torch.result_type(other, changed[at]) != dtype:
                changed[0 if at else 1] = other.to(dtype)
            return tuple(changed)
    return None


def _is_on_host(tensor: Any) -> bool:
    return not is_on_gpu(tensor) and is_in_cpu_memory(tensor)


def _by_place(values: Iterable[Any], on_gpu: list[Any], on_host: list[Any]) -> None:
    """Sort the tensors among an operator's arguments into the two lists."""
    for value in values:
        if isinstance(value, _Tensor):
            (on_gpu if is_on_gpu(value) else on_host).append(value)
        elif type(value) is list and value and type(value[0]) is not int:
            _by_place(value, on_gpu, on_host)


def call_on_gpu(
    gpu: VirtualGpu,
    op: Any,
    kernel: Callable[..., Any],
    args: Args,
    kwargs: Kwargs,
    on_host: list[Any],
) -> Any:
    """Run `kernel` as `emulate` would run it on plain tensors, and mark what it returns."""
    # An operator's own temporaries only look like the host's.
    if on_host and (_this.is_gpu_call or _is_called_by_autograd()):
        on_host = []
    elif on_host:
        _require_one_device(gpu, op, args, kwargs)
    before = gpu.seconds if gpu.is_timed and not _this.is_gpu_call else None
    try:
        if _this.is_gpu_call:
            result = kernel(*args, **kwargs)
        else:
            result = _outermost_call(gpu, op, kernel, args, kwargs)
    except RuntimeError as error:
        if failure := _FAILED_ALLOCATION.search(str(error)):
            raise _allocation_error(gpu, int(failure[1])) from None
        raise
    if isinstance(result, _Tensor) and not on_host:
        mark(result, gpu.capacity)
    else:
        of_host = [storage_of(x) for x in on_host]
        for tensor in tensors_of(result[0] if op._opname in _LENGTHS_STAY_ON_HOST else result):
            if storage_of(tensor) not in of_host:
                mark(tensor, gpu.capacity)
    if before is not None and gpu.seconds == before:
        _add_kernels(gpu, op, args, result)
    return result


def _outermost_call(
    gpu: VirtualGpu, op: Any, kernel: Callable[..., Any], args: Args, kwargs: Kwargs
) -> Any:
    is_guest = _this.runner is None
    _this.is_gpu_call = True
    if is_guest:
        _this.runner, _this.operators = _, operators = gpu.runners()
        set_intercepting(operators is not None)
    try:
        result = kernel(*args, **kwargs)
    finally:
        _this.is_gpu_call = False
        if is_guest:
            _this.runner = _this.operators = None
            set_intercepting(False)
    return result


def _add_kernels(gpu: VirtualGpu, op: Any, args: Args, result: Any) -> None:
    """Time an operator that is not a product. Its results must have their device by now."""
    is_mutable = op._schema.is_mutable
    written = args[:1] if result is None and is_mutable else result
    inputs, outputs = ([x for x in tensors_of(each) if _is_strided(x)] for each in (args, written))
    if "copy" in op._opname and not all(map(is_on_gpu, inputs)):  # a transfer, which is no kernel
        return
    if outputs and (is_mutable or all(outputs[0] is not x for x in inputs)):
        for launch in launches_of(op, inputs, outputs):
            gpu.add_kernel(launch)


def as_the_programs_code(function: Callable[..., Any], /, *args: Any) -> Any:
    """Call a hook that PyTorch runs in the middle of an operator, and show it where tensors are."""
    if not _this.is_gpu_call:
        return function(*args)
    runners, was_intercepting = (_this.runner, _this.operators), is_intercepting()
    _this.is_gpu_call = False
    if not _this.emulates_host:
        _this.runner = _this.operators = None
        set_intercepting(False)
    try:
        return function(*args)
    finally:
        _this.is_gpu_call, (_this.runner, _this.operators) = True, runners
        set_intercepting(was_intercepting)


def _is_strided(tensor: Any) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested


def _allocation_error(gpu: VirtualGpu, size: int) -> Any:
    if used_bytes.current + size > gpu.capacity:
        return out_of_memory(size, gpu.capacity)
    return MemoryError(f"the virtual GPU has room for {size} more bytes, but this machine has not")


def _is_called_by_autograd() -> bool:
    """Whether a derivative in C++ made the call, and not a hook or a function in Python."""
    others = (x for x in _callers() if not x.f_globals.get("__name__", "").startswith("emugpu."))
    return next((x.f_code.co_name for x in others), "") == "_engine_run_backward"


def _callers() -> Iterator[Any]:
    frame: Any = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _require_one_device(gpu: VirtualGpu, op: Any, args: Args, kwargs: Kwargs) -> None:
    if _this.emulates_host or op._opname in _ACROSS_DEVICES:
        return
    for at, argument in enumerate(op._schema.arguments):
        is_written = argument.alias_info is not None and argument.alias_info.is_write
        is_index = str(argument.type) == "List[Optional[Tensor]]"
        if is_index or argument.name in _HOST_ARGUMENTS:
            continue
        for tensor in tensors_of(args[at] if at < len(args) else kwargs.get(argument.name)):
            if (tensor.ndim or is_written) and _is_on_host(tensor):
                if _is_under_a_transform():
                    return
                raise RuntimeError(
                    "Expected all tensors to be on the same device, but found at least two "
                    f"devices, {gpu.device} and cpu! (when checking argument for argument "
                    f"{argument.name} in method {op._opname})"
                )


def _is_under_a_transform() -> bool:
    """Whether PyTorch's C++ may have made temporaries for a derivative or a batching rule."""
    if torch._C._current_graph_task_id() != -1 or torch.autograd.forward_ad._current_level >= 0:
        return True
    return any(x.f_globals.get("__package__") == "torch._functorch" for x in _callers())
