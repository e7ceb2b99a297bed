"""The context manager, and the kernels that decide what becomes of each product inside it."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from emugpu.api.options import resolve_options
from emugpu.api.plans import check_options
from emugpu.devices.files import DeviceLike, as_device
from emugpu.devices.strategy import Strategy
from emugpu.errors import InvalidProblem, Unsupported
from emugpu.float_mode import in_default_float_mode
from emugpu.problem.attributes import Attributes
from emugpu.torch import _attention, _convolution, _quantized
from emugpu.torch._kernels import (
    BELOW,
    LAST_KEY,
    Shared,
    name_of,
    product_operators,
    register,
    withdraw_if_alone,
)
from emugpu.torch._layers import innermost_class
from emugpu.torch._operators import ADAPTERS, NoProduct, deliver, require_dense
from emugpu.torch._products import NotEmulated, Products
from emugpu.torch._report import Report

_ADAPTERS = ADAPTERS | _convolution.ADAPTERS | _quantized.ADAPTERS
_OVERLOADS = ("default", "out", "dtype", "dtype_out")
_SDPA = torch.ops.aten.scaled_dot_product_attention.default
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


class _ThisThread(threading.local):
    products: Products | None = None  # of the innermost block
    is_busy = False  # inside an operator that has already been accounted for


_this = _ThisThread()
_open: list[Products] = []  # the blocks of every thread


@contextmanager
def emulate(
    device: DeviceLike | None = None,
    *,
    backend: str | None = None,
    impl: str | None = None,
    compare: bool = True,
    strict: bool = False,
    strategy: Strategy | None = None,
    fpmath: str | None = None,
    accumulate: str | None = None,
    deterministic: bool | None = None,
    race_seed: int | None = None,
) -> Iterator[Report]:
    """Send this thread's products and convolutions to emugpu, and yield a report of them.

    Products of meta tensors are planned and reported, but not computed.

    Args:
        device, backend, impl, strategy, race_seed: As for `emugpu.matmul`.
        fpmath, accumulate, deterministic: The same. Left out, they follow PyTorch's own switches.
        compare: Repeat each product in float64, to report its error.
        strict: Raise `Unsupported` for a product that PyTorch had to compute itself.
    """
    options = resolve_options({}, device, backend, impl, strategy)
    options = options._replace(device=as_device(options.device))
    # A misspelt choice fails here, and not somewhere inside the model.
    check_options(options)
    Attributes(fpmath=fpmath, accumulate=accumulate)
    modes = {"fpmath": fpmath, "accumulate": accumulate}
    modes |= {"deterministic": deterministic, "race_seed": race_seed}  # type: ignore[dict-item]
    given = {name: value for name, value in modes.items() if value is not None}
    with intercepting(Products(options, given, compare, strict)) as report:
        yield report


@contextmanager
def intercepting(products: Products) -> Iterator[Report]:
    outer = _this.products, _this.is_busy
    with unfused_layers, _kernels:
        _this.products, _this.is_busy = products, False
        _open.append(products)
        try:
            yield products.report
        finally:
            _open.remove(products)
            _this.products, _this.is_busy = outer
    if products.strict:
        for missed in products.report.missed:  # on another thread, or caught by the model
            raise _missed_error(missed.name, missed.op, missed.reason)


def _missed_error(layer: str, op: str, reason: str) -> Unsupported:
    return Unsupported(f"{op} in {layer} was not emulated: {reason}; strict=False allows that")


def _unfuse_layers(undo: ExitStack) -> None:
    mha = torch.backends.mha
    undo.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
    mha.set_fastpath_enabled(False)
    # Generated code would compute some products without calling an operator.
    undo.enter_context(torch.compiler.set_stance("force_eager"))


def _register_kernels(undo: ExitStack) -> None:
    undo.callback(withdraw_if_alone)
    for op in product_operators():
        register(op, LAST_KEY, _product_kernel(op))
    # It is built from other operators at the first of these keys that the call reaches.
    for key in ("AutogradCPU", "AutogradMeta", LAST_KEY):
        register(_SDPA, key, _attention_kernel)


unfused_layers, _kernels = Shared(_unfuse_layers), Shared(_register_kernels)


def _is_traced(args: Any) -> bool:
    """Whether `torch.export` or the like is working out shapes, and nothing is being computed."""
    is_fake = bool(args) and isinstance(args[0], torch._subclasses.FakeTensor)
    return is_fake or torch.compiler.is_compiling()


def _product_kernel(op: Any) -> Callable[..., Any]:
    name = name_of(op)
    in_place, base = name.endswith("_"), name.removesuffix("_")
    adapter = _ADAPTERS.get(base) if op._overloadname in _OVERLOADS else None
    adapter = adapter and in_default_float_mode(adapter)

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        if not _open or _this.is_busy or _is_traced(args):
            return op.redispatch(keys & BELOW, *args, **kwargs)
        products, reason = _this.products, "emugpu has no counterpart of this operator"
        _this.is_busy = True
        try:
            if products is not None and adapter is not None:
                try:
                    scalars = {key: value for key, value in kwargs.items() if key != "out"}
                    target = args[0] if in_place else kwargs.get("out")
                    require_dense(args, target)
                    products.begin(base, args, target)
                    result = deliver(adapter(products, *args, **scalars), target, in_place)
                except NoProduct:
                    return op.redispatch(keys & BELOW, *args, **kwargs)
                except (NotEmulated, InvalidProblem) as error:
                    reason = str(error)
                else:
                    products.commit()
                    return result
            # A malformed call gets PyTorch's own error.
            result = op.redispatch(keys & BELOW, *args, **kwargs)
        finally:
            _this.is_busy = False
        if products is None:
            _report_other_thread(name)
            return result
        layer = products.layers.current(args)[0]
        products.report._add_missed(layer, name, reason)
        if products.strict:
            raise _missed_error(layer, name, reason)
        return result

    return kernel


def _report_other_thread(op: str) -> None:
    """PyTorch's own workers, which have no Python caller, only serve another operator."""
    if sys._getframe(1).f_back is not None:
        layer = innermost_class()
        for products in tuple(_open):
            products.report._add_missed(layer, op, "it ran on another thread")


def _attention_kernel(_: Any, *args: Any, **kwargs: Any) -> Any:
    products = _this.products
    if products is not None and not _this.is_busy and not _is_traced(args):
        result = _attention.attention(products, *args, **kwargs)
        if result is not None:
            return result
    return _SDPA._op_dk(_COMPOSITE, *args, **kwargs)
