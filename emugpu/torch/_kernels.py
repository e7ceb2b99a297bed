"""The dispatcher kernels that emulate each operator, or leave it to PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch._subclasses import FakeTensor

from emugpu.errors import InvalidProblem
from emugpu.float_mode import in_default_float_mode
from emugpu.plans.evidence import Evidence
from emugpu.torch import _attention, _convolution, _grouped, _quantized
from emugpu.torch._calls import NotEmulated
from emugpu.torch._cuda_operators import FUSED_ON_CUDA, WHOLE_ON_CUDA
from emugpu.torch._dispatcher import (
    BACKEND_KEYS,
    LAST_KEY,
    key_bits,
    name_of,
    product_operators,
    register,
    unregister_if_single_threaded,
)
from emugpu.torch._gpu.keys import LEAF_NAME
from emugpu.torch._gpu.placement import place_product
from emugpu.torch._layers import innermost_class
from emugpu.torch._operator_runner import report_emulated
from emugpu.torch._operators import ADAPTERS, NoProduct, require_dense, store_result
from emugpu.torch._other_callers import report_other_callers
from emugpu.torch._products import MatmulRunner
from emugpu.torch._random_kernels import register_random_kernels
from emugpu.torch._this_thread import _this
from emugpu.torch._thread_dispatch import (
    ThreadDispatch,
    is_handled,
    is_intercepting,
    pytorch_kernel,
    set_intercepting,
)

_ADAPTERS = ADAPTERS | _convolution.ADAPTERS | _grouped.ADAPTERS | _quantized.ADAPTERS
_OVERLOADS = ("default", "out", "dtype", "dtype_out")
_SDPA = torch.ops.aten.scaled_dot_product_attention.default
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_LEAF_BITS = key_bits(LEAF_NAME)
_UNUSUAL_BITS = ~key_bits("CPU", "FPGA", LAST_KEY)  # of any tensor but a dense one on the CPU
_UNFUSED = Evidence("assumed", ("a GPU runs this operator as one kernel, which rounds less",))

open_runners: list[MatmulRunner] = []  # that of `emugpu exec`, and those of the open blocks
block_runners: list[MatmulRunner] = []  # one for each open `emulate` block, on any thread


def register_product_kernels(undo: ExitStack) -> None:
    undo.callback(unregister_if_single_threaded)
    report_other_callers(undo, open_runners)
    for op in product_operators():
        register(op, LAST_KEY, _product_kernel(op))
    register_random_kernels()
    # PyTorch decomposes attention at the first of these dispatch keys that the call reaches.
    for key in ("AutogradCPU", "AutogradMeta", LAST_KEY):
        register(_SDPA, key, _attention_kernel)


def register_other_kernels() -> None:
    _thread_dispatch.register_new_operators()
    for key in ("AutogradCPU", LAST_KEY):
        for op in WHOLE_ON_CUDA:
            register(op, key, partial(_composite_kernel, op))
        for op in FUSED_ON_CUDA:
            register(op, key, partial(_unfused_kernel, op))


def _is_traced(args: Any) -> bool:
    """Whether a tracer such as `torch.export` is running, which needs only shapes."""
    is_fake = bool(args) and isinstance(args[0], FakeTensor)
    return is_fake or torch.compiler.is_compiling()


def _product_kernel(op: Any) -> Callable[..., Any]:
    name = name_of(op)
    in_place, base = name.endswith("_"), name.removesuffix("_")
    adapter = _ADAPTERS.get(base) if op._overloadname in _OVERLOADS else None
    adapter = adapter and in_default_float_mode(adapter)
    may_repeat = name in ("mm", "bmm", "addmm") and op._overloadname == "default"

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        bits = keys.raw_repr()
        if bits & _LEAF_BITS:
            return place_product(op, kernel, keys, args, kwargs)
        if not (_this.runner or block_runners) or _this.is_busy or _is_traced(args):
            return op.redispatch(keys & BACKEND_KEYS, *args, **kwargs)
        runner, reason = _this.runner, "emugpu has no counterpart of this operator"
        _this.is_busy = True
        try:
            if runner is not None and adapter is not None:
                is_plain = may_repeat and not kwargs and not bits & _UNUSUAL_BITS
                key = runner.key_of(name, args) if is_plain else None
                if key is not None and (result := runner.repeat(key, args)) is not None:
                    return result
                try:
                    scalars = {key: value for key, value in kwargs.items() if key != "out"}
                    target = args[0] if in_place else kwargs.get("out")
                    require_dense(args, target)
                    runner.begin(base, args, target)
                    result = store_result(adapter(runner, *args, **scalars), target, in_place)
                except NoProduct:
                    return op.redispatch(keys & BACKEND_KEYS, *args, **kwargs)
                except (NotEmulated, InvalidProblem) as error:
                    reason = str(error)
                else:
                    if key is not None:
                        runner.remember(key, result)
                    runner.commit()
                    return result
            # A malformed call gets PyTorch's own error.
            result = op.redispatch(keys & BACKEND_KEYS, *args, **kwargs)
        finally:
            _this.is_busy = False
        if runner is None:
            _report_other_thread(name)
        else:
            runner.miss(name, args, reason)
        return result

    return kernel


def _report_other_thread(op: str) -> None:
    """Report a call on another thread as missed, unless one of PyTorch's C++ workers made it."""
    if sys._getframe(1).f_back is not None:
        layer = innermost_class()
        for runner in tuple(block_runners):
            runner.report._add_missed(layer, op, "it ran on another thread")


def _attention_kernel(_: Any, *args: Any, **kwargs: Any) -> Any:
    runner = _this.runner
    if runner is not None and not _this.is_busy and not _is_traced(args):
        result = _attention.attention(runner, *args, **kwargs)
        if result is not None:
            return result
    return _SDPA._op_dk(_COMPOSITE, *args, **kwargs)


def _operator_kernel(keys: Any, op: Any, /, *args: Any, **kwargs: Any) -> Any:
    operators = _this.operators
    if operators is None or _this.is_busy or _is_traced(args):
        return pytorch_kernel(keys, op, *args, **kwargs)
    if (result := operators.repeat(op, args, kwargs)) is not None:
        return result
    # What PyTorch's kernels call is part of them, but a user's own operator is ordinary code.
    set_intercepting(op.namespace != "aten")
    try:
        return operators.run(keys, op, args, kwargs)
    finally:
        set_intercepting(True)


def leaf_kernel(keys: Any, op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What dispatching an aten operator below the virtual GPU's keys would call."""
    kernel = _operator_kernel if is_intercepting() and is_handled(op) else pytorch_kernel
    return kernel(keys, op, *args, **kwargs)


def _composite_kernel(op: Any, _: Any, *args: Any, **kwargs: Any) -> Any:
    """Emulate a call whole if CUDA has one kernel for it, where a CPU build takes it apart."""
    operators, kernel = _this.operators, partial(op._op_dk, _COMPOSITE)
    if operators is None or _this.is_busy or _is_traced(args) or not is_intercepting():
        return kernel(*args, **kwargs)
    if not WHOLE_ON_CUDA[op](*args, **kwargs):
        return kernel(*args, **kwargs)
    set_intercepting(False)
    try:
        return operators.run_composite(op, kernel, args, kwargs)
    finally:
        set_intercepting(True)


def _unfused_kernel(op: Any, _: Any, *args: Any, **kwargs: Any) -> Any:
    result = op._op_dk(_COMPOSITE, *args, **kwargs)
    if _this.runner is not None and is_intercepting() and not _is_traced(args):
        report_emulated(_this.runner, name_of(op), args, _UNFUSED)
    return result


_thread_dispatch = ThreadDispatch(_operator_kernel)
