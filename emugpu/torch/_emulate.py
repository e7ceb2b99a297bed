"""The context manager, and the dispatch mode that sees every operator inside it."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from emugpu.api.observers import observing
from emugpu.api.options import resolve_options
from emugpu.api.plans import plan
from emugpu.devices.files import DeviceLike, as_device
from emugpu.errors import InvalidProblem
from emugpu.plans.plan import Plan
from emugpu.problem.tensor import TensorDesc
from emugpu.torch._attention import is_emulating, unfused_attention
from emugpu.torch._layers import LayerNames
from emugpu.torch._operators import Call, NotEmulated, is_dense, is_product, product_name
from emugpu.torch._report import Report

_KEYS = torch._C.DispatchKey


@contextmanager
def emulate(
    device: DeviceLike | None = None,
    *,
    backend: str | None = None,
    impl: str | None = None,
    compare: bool = True,
) -> Iterator[Report]:
    """Send this thread's products and convolutions to emugpu, and yield a report of them.

    Args:
        device, backend, impl: As for `emugpu.matmul`.
        compare: Repeat each product in float64, to report its error.
    """
    options = resolve_options({}, device, backend, impl)
    choices = {"device": as_device(options.device), "backend": options.backend, "impl": impl}
    # A misspelt choice fails here, and not somewhere inside the model.
    plan(TensorDesc((1, 1), "f32"), TensorDesc((1, 1), "f32"), **choices)
    report = Report(as_device(options.device).name)

    def on_another_thread(module: Any) -> None:
        if not is_emulating() and any(p.ndim > 1 for p in module.parameters(recurse=False)):
            report._add_missed(type(module).__name__, "forward", "it ran on another thread")

    names = LayerNames(on_another_thread)
    with names.tracking(), unfused_attention(), _Interceptor(choices, compare, names, report):
        yield report


class _Interceptor(TorchDispatchMode):  # type: ignore[misc]
    def __init__(
        self, choices: dict[str, Any], compare: bool, names: LayerNames, report: Report
    ) -> None:
        super().__init__()
        self._choices, self._compare, self._names, self._report = choices, compare, names, report

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(kind is not torch.Tensor for kind in types):
            return NotImplemented  # The subclass unwraps itself, and we see what it then calls.
        if _is_composite(op) and all(is_dense(x) for x in args if isinstance(x, torch.Tensor)):
            # Views must keep requires_grad, from which matmul decides whether to fold a batch.
            with self, torch._C._SetExcludeDispatchKeyGuard(_KEYS.ADInplaceOrView, False):
                return op._op_dk(_KEYS.CompositeImplicitAutograd, *args, **kwargs)
        if not is_product(op):
            return op(*args, **kwargs)
        layer = self._names.current(args)
        try:
            with _disable_current_modes():
                return self._run(layer, Call(op, args, kwargs))
        except (NotEmulated, InvalidProblem) as error:
            reason = str(error)
        result = op(*args, **kwargs)  # A malformed call gets PyTorch's own error.
        self._report._add_missed(layer, product_name(op), reason)
        return result

    def _run(self, layer: str, call: Call) -> Any:
        plans: dict[int, Plan] = {}
        with observing(lambda ran: plans.setdefault(threading.get_ident(), ran)):
            result = call.emulated(self._choices)
        error = _error(result, call.in_float64()) if self._compare else None
        self._report._add(layer, call.name, call.shapes, plans[threading.get_ident()], error)
        return call.deliver(result)


@cache
def _is_composite(op: Any) -> bool:
    """Autograd breaks up `linear`, `einsum` and their like. Under inference mode we have to."""
    if op.is_view or not torch._C._dispatch_has_kernel(op.name()):
        return False
    has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    return bool(has_kernel(_KEYS.CompositeImplicitAutograd) and not has_kernel(_KEYS.CPU))


def _error(result: Any, exact: Any) -> tuple[float, float]:
    """The largest difference, and the largest finite magnitude of the exact result."""
    if exact.numel() == 0:
        return 0.0, 0.0
    agree = (result == exact) | (result.isnan() & exact.isnan())
    difference = (result - exact).abs().nan_to_num(torch.inf, torch.inf).masked_fill(agree, 0)
    return float(difference.max()), float(exact.nan_to_num(0, 0, 0).abs().max())
