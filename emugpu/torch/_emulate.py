"""`emulate`, and the dispatcher kernels that emulate each operator or leave it to PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from emugpu.api.options import resolve_options
from emugpu.api.plans import check_options
from emugpu.devices.files import DeviceLike, as_device
from emugpu.devices.strategy import Strategy
from emugpu.errors import InvalidProblem
from emugpu.float_mode import in_default_float_mode
from emugpu.problem.attributes import Attributes
from emugpu.torch import _attention, _convolution, _grouped, _quantized
from emugpu.torch._calls import NotEmulated
from emugpu.torch._cuda_operators import WHOLE_ON_CUDA
from emugpu.torch._dispatcher import (
    BACKEND_KEYS,
    LAST_KEY,
    ProcessWideChange,
    name_of,
    product_operators,
    register,
    unregister_if_single_threaded,
)
from emugpu.torch._layers import innermost_class
from emugpu.torch._operator_runner import OperatorRunner
from emugpu.torch._operators import ADAPTERS, NoProduct, require_dense, store_result
from emugpu.torch._other_callers import report_other_callers
from emugpu.torch._products import MatmulRunner, missed_error
from emugpu.torch._report import Report
from emugpu.torch._this_thread import _this
from emugpu.torch._thread_dispatch import (
    ThreadDispatch,
    is_intercepting,
    pytorch_kernel,
    set_intercepting,
)

_ADAPTERS = ADAPTERS | _convolution.ADAPTERS | _grouped.ADAPTERS | _quantized.ADAPTERS
_OVERLOADS = ("default", "out", "dtype", "dtype_out")
_SDPA = torch.ops.aten.scaled_dot_product_attention.default
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd

_active_runners: list[MatmulRunner] = []  # one for each open `emulate` block, on any thread


@contextmanager
def emulate(
    device: DeviceLike | None = None,
    *,
    operators: str = "all",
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
    """Send this thread's operators to emugpu, and yield a report of them.

    Products of meta tensors are planned and reported, but not computed.

    Args:
        operators: "all" that are known for the device, or only "products" and convolutions.
        device, backend, impl, strategy, race_seed: As for `emugpu.matmul`.
        fpmath, accumulate, deterministic: As for `emugpu.matmul`. By default, PyTorch's settings.
        compare: Repeat each product in float64, to report its error.
        strict: Raise `Unsupported` for an operator that PyTorch had to compute itself.
    """
    if operators not in ("all", "products"):
        raise InvalidProblem(f"operators is {operators!r}; expected 'all' or 'products'")
    options = resolve_options({}, device, backend, impl, strategy)
    options = options._replace(device=as_device(options.device))
    # A misspelt choice fails here, and not somewhere inside the model.
    check_options(options)
    Attributes(fpmath=fpmath, accumulate=accumulate)
    modes = {"fpmath": fpmath, "accumulate": accumulate}
    modes |= {"deterministic": deterministic, "race_seed": race_seed}  # type: ignore[dict-item]
    given = {name: value for name, value in modes.items() if value is not None}
    with intercepting(MatmulRunner(options, given, compare, strict, operators == "all")) as report:
        yield report


@contextmanager
def intercepting(runner: MatmulRunner) -> Iterator[Report]:
    outer, was_intercepting = (_this.runner, _this.operators, _this.is_busy), is_intercepting()
    operators = None if runner.card is None else OperatorRunner(runner, runner.card)
    with unfused_layers, _kernels:
        if operators is not None:
            _register_other_kernels()
        _this.runner, _this.operators, _this.is_busy = runner, operators, False
        _active_runners.append(runner)
        set_intercepting(operators is not None)
        try:
            yield runner.report
        finally:
            set_intercepting(was_intercepting)
            _active_runners.remove(runner)
            _this.runner, _this.operators, _this.is_busy = outer
    if runner.strict:
        for missed in runner.report.missed:  # on another thread, or the model caught the error
            raise missed_error(missed.name, missed.op, missed.reason)


def _unfuse_layers(undo: ExitStack) -> None:
    mha = torch.backends.mha
    undo.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
    mha.set_fastpath_enabled(False)
    # Generated code would compute some products without calling an operator.
    undo.enter_context(torch.compiler.set_stance("force_eager"))


def _register_kernels(undo: ExitStack) -> None:
    undo.callback(unregister_if_single_threaded)
    report_other_callers(undo, _active_runners)
    for op in product_operators():
        register(op, LAST_KEY, _product_kernel(op))
    # PyTorch decomposes attention at the first of these dispatch keys that the call reaches.
    for key in ("AutogradCPU", "AutogradMeta", LAST_KEY):
        register(_SDPA, key, _attention_kernel)


def _register_other_kernels() -> None:
    _thread_dispatch.register_new_operators()
    for op in WHOLE_ON_CUDA:
        for key in ("AutogradCPU", LAST_KEY):
            register(op, key, partial(_composite_kernel, op))


unfused_layers, _kernels = ProcessWideChange(_unfuse_layers), ProcessWideChange(_register_kernels)


def _is_traced(args: Any) -> bool:
    """Whether a tracer such as `torch.export` is running, which needs only shapes."""
    is_fake = bool(args) and isinstance(args[0], torch._subclasses.FakeTensor)
    return is_fake or torch.compiler.is_compiling()


def _product_kernel(op: Any) -> Callable[..., Any]:
    name = name_of(op)
    in_place, base = name.endswith("_"), name.removesuffix("_")
    adapter = _ADAPTERS.get(base) if op._overloadname in _OVERLOADS else None
    adapter = adapter and in_default_float_mode(adapter)

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        if not _active_runners or _this.is_busy or _is_traced(args):
            return op.redispatch(keys & BACKEND_KEYS, *args, **kwargs)
        runner, reason = _this.runner, "emugpu has no counterpart of this operator"
        _this.is_busy = True
        try:
            if runner is not None and adapter is not None:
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
        for runner in tuple(_active_runners):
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
    # What PyTorch's kernels call is part of them, but a user's own operator is ordinary code.
    set_intercepting(op.namespace != "aten")
    try:
        return operators.run(keys, op, args, kwargs)
    finally:
        set_intercepting(True)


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


_thread_dispatch = ThreadDispatch(_operator_kernel)
