"""Runs the operators of one `emulate` block that are not products, and adds them to its report."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from emugpu.float_mode import in_default_float_mode
from emugpu.planning.aten.card import Card
from emugpu.plans.evidence import Evidence
from emugpu.torch import _foreach, _fused_adam
from emugpu.torch._calls import NotEmulated, PlannedCall, on_another_device, tensors_in
from emugpu.torch._cuda_operators import Form, form_of
from emugpu.torch._gradient_sums import SUMMED_IN_F32
from emugpu.torch._indexed_writes import COLLISION, is_indexed_write, write
from emugpu.torch._products import MatmulRunner
from emugpu.torch._report import GRADIENTS
from emugpu.torch._signatures import ByAddress, signature_of
from emugpu.torch._thread_dispatch import pytorch_kernel, set_intercepting

_MOST_CALLS = 4096
_default_dtype, _is_deterministic = torch.get_default_dtype, torch._C._get_deterministic_algorithms
_CPU, _empty_strided = torch.device("cpu"), torch.empty_strided  # which a virtual GPU wraps
_WRAPPER_KEYS = [
    getattr(torch._C.DispatchKey, name)
    for name in ("Python", "FuncTorchBatched", "FuncTorchGradWrapper", "Functionalize", "Negative")
]
_HAVE_TIES = ("kthvalue", "median", "nanmedian", "mode")
_WRAPPED = "it ran under a dispatch mode or torch.func, or on a subclass or a nested tensor"
_OTHER_OUT = "out has another type or shape than a new result"
_OUT_LAYOUT = "out has another layout than a new result, which can change the order of summation"

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Kernel = Callable[..., Any]


class _KnownCall(NamedTuple):
    """A plan, or None if the CPU's result is the GPU's, and each output's layout and type."""

    planned: PlannedCall | None
    layouts: tuple[tuple[Any, Any, Any], ...]

    def new_result(self) -> Any:
        made = [_empty_strided(*x, dtype=dtype, device=_CPU) for *x, dtype in self.layouts]
        return tuple(made) if len(made) > 1 else made[0]


_UNKNOWN = _KnownCall(None, ())


class _Outcome(NamedTuple):
    """`planned` computed the result. Without one, PyTorch did; a `reason` makes that a miss."""

    result: Any
    planned: PlannedCall | None = None
    reason: str | None = None


class OperatorRunner:
    """PyTorch's kernel runs the first call of each kind, and gives the errors and layouts."""

    def __init__(self, runner: MatmulRunner, card: Card) -> None:
        self._runner, self._card = runner, card
        self._known: dict[tuple[Any, ...], _KnownCall] = {}

    def repeat(self, op: Any, args: Args, kwargs: Kwargs) -> Any:
        """A short way to `run` a known call that is one launch. Returns None for any other."""
        form = form_of(op)
        if form.adapter is None or form.is_mutable:
            return None
        signature, tensors = _signature(form, args, kwargs)
        planned, layouts = self._known.get(signature, _UNKNOWN)
        if planned is None or type(planned.run) is not ByAddress or len(layouts) != 1:
            return None
        shape, strides, dtype = layouts[0]
        result = _empty_strided(shape, strides, dtype=dtype, device=_CPU)
        planned.run(result, *tensors)
        if self._runner.has_reader:
            report_emulated(self._runner, form.name, args, planned.evidence, planned.varies)
        return result

    def run(self, keys: Any, op: Any, args: Args, kwargs: Kwargs) -> Any:
        form, kernel = form_of(op), partial(pytorch_kernel, keys, op)
        if is_indexed_write(form.overload, args):
            result, has_collision = write(form.overload, kernel, args, kwargs)
            if has_collision:
                report_emulated(self._runner, form.name, args, self._card.evidence, COLLISION)
            return result
        if form.name.startswith("_foreach_"):
            return self._run_foreach(form, kernel, args, kwargs)
        if form.name in _fused_adam.NAMES:
            return self._run_fused_adam(form, kernel, args, kwargs)
        if form.adapter is None:
            if form.overload in SUMMED_IN_F32:
                kernel = partial(SUMMED_IN_F32[form.overload], kernel)
            result = kernel(*args, **kwargs)
            outcome = _Outcome(result, None, _why_unknown(form, args, kwargs, result))
        elif form.functional is None:
            outcome = self._compute(form, kernel, args, kwargs, form.is_mutable)
        else:
            outcome = self._compute_into_targets(form, keys, kernel, args, kwargs)
        return self._reported(form, args, outcome)

    def run_composite(self, op: Any, kernel: Kernel, args: Args, kwargs: Kwargs) -> Any:
        """Emulate a composite operator whole. Its `kernel` also records the autograd graph."""
        form = form_of(op)
        if torch._C._len_torch_dispatch_stack() or any(map(_is_wrapper, tensors_in(args))):
            return self._reported(form, args, _Outcome(kernel(*args, **kwargs), None, _WRAPPED))
        needs_graph = any(x.requires_grad for x in tensors_in(args)) and torch.is_grad_enabled()
        needs_graph |= torch.autograd.forward_ad._current_level >= 0
        return self._reported(form, args, self._compute(form, kernel, args, kwargs, needs_graph))

    def _run_foreach(self, form: Form, kernel: Kernel, args: Args, kwargs: Kwargs) -> Any:
        if not (calls := _foreach.calls_of_one_kernel(form.overload, args)):
            set_intercepting(True)  # for the operators in the CPU's loop
            return kernel(*args, **kwargs)
        adapter, for_one = _foreach.KERNELS[form.overload]
        each_form = form._replace(adapter=adapter, is_mutable=False)
        outcomes = [
            self._compute(each_form, for_one, call, kwargs, False)
            if tensors_in(call)[0].numel()
            else _Outcome(for_one(*call, **kwargs))
            for call in calls
        ]
        self._reported(form, args, max(outcomes, key=lambda x: (bool(x.reason), bool(x.planned))))
        results = [x.result for x in outcomes]
        if not form.is_mutable:
            return results
        for target, result in zip(args[0], results, strict=True):
            target.copy_(result)
        return None

    @in_default_float_mode
    def _run_fused_adam(self, form: Form, kernel: Kernel, args: Args, kwargs: Kwargs) -> None:
        try:
            _fused_adam.update(form.name, *args, **kwargs)
        except NotEmulated as error:
            self._reported(form, args, _Outcome(kernel(*args, **kwargs), None, str(error)))
        else:
            report_emulated(self._runner, form.name, args, self._card.evidence)

    def _compute(
        self, form: Form, kernel: Kernel, args: Args, kwargs: Kwargs, needs_kernel: bool
    ) -> _Outcome:
        """With `needs_kernel`, PyTorch's kernel always runs, and its outputs are overwritten."""
        signature, tensors = _signature(form, args, kwargs)
        known = self._known.get(signature)
        if known is None or known.planned is None or needs_kernel:
            result, has_values = kernel(*args, **kwargs), True
        else:
            result, has_values = known.new_result(), False
        outputs = result if isinstance(result, tuple) else (result,)
        try:
            known = known or self._plan(form, signature, outputs, args, kwargs)
            if known.planned is not None:
                varies = known.planned.run(*outputs, *tensors)
                if isinstance(varies, str):
                    return _Outcome(result, known.planned._replace(varies=varies))
        except NotEmulated as error:
            return _Outcome(result if has_values else kernel(*args, **kwargs), None, str(error))
        return _Outcome(result, known.planned)

    @in_default_float_mode
    def _plan(
        self, form: Form, signature: tuple[Any, ...], outputs: Args, args: Args, kwargs: Kwargs
    ) -> _KnownCall:
        assert form.adapter is not None
        tensors = tensors_in(args, outputs)
        if any(x.is_meta for x in tensors):
            return _UNKNOWN
        if elsewhere := [x.device for x in tensors if not x.is_cpu]:
            raise on_another_device(elsewhere[0])
        planned = form.adapter(self._card, outputs, *args, **kwargs)
        known = _KnownCall(planned, tuple((x.shape, x.stride(), x.dtype) for x in outputs))
        if len(self._known) >= _MOST_CALLS:
            self._known.clear()
        if not form.is_mutable:
            self._known[signature] = known
        return known

    def _compute_into_targets(
        self, form: Form, keys: Any, kernel: Kernel, args: Args, kwargs: Kwargs
    ) -> _Outcome:
        """Compute new outputs, let PyTorch's kernel check and resize the targets, and copy."""
        op = form.functional
        options = {x.name: kwargs[x.name] for x in op._schema.arguments if x.name in kwargs}
        functional = partial(pytorch_kernel, keys, op)
        try:
            ours = self._compute(form_of(op), functional, args, options, False)
        except (RuntimeError, IndexError, ValueError):  # this form has the error too, or takes more
            ours = _Outcome((), None, _OTHER_OUT)
        result = kernel(*args, **kwargs)
        targets, outputs, planned = tensors_in(result), tensors_in(ours.result), ours.planned
        is_pointwise = torch.Tag.pointwise in op.tags
        for target, output in zip(targets, outputs, strict=False):
            if target.shape != output.shape or not (is_pointwise or target.dtype == output.dtype):
                return _Outcome(result, None, _OTHER_OUT)
            is_out = not is_pointwise and target is not args[0]
            if planned and is_out and target.stride() != output.stride():
                evidence = planned.evidence.weakened("predicted", _OUT_LAYOUT)
                planned = planned._replace(evidence=evidence)
        for target, output in zip(targets, outputs if planned else (), strict=False):
            target.copy_(output)
        return _Outcome(result, planned, ours.reason)

    def _reported(self, form: Form, args: Args, outcome: _Outcome) -> Any:
        result, planned, reason = outcome
        if not self._runner.has_reader:
            return result
        if reason is not None:
            self._runner.miss(form.name, args, reason)
        elif planned is not None:
            report_emulated(self._runner, form.name, args, planned.evidence, planned.varies)
        return result


def report_emulated(
    runner: MatmulRunner, name: str, args: Args, evidence: Evidence, varies: str | None = None
) -> None:
    layer, is_backward = runner.layers.current(args)
    if is_backward:
        evidence = evidence.weakened("assumed", GRADIENTS)
    runner.report._add_operator(layer, name, evidence, varies)


def _why_unknown(form: Form, args: Args, kwargs: Kwargs, result: Any) -> str | None:
    """Why a call without an adapter is missed, or None if it rounds nothing."""
    tensors = tensors_in(args, kwargs, result)
    if not any(x.numel() for x in tensors):
        return None
    if any(x.is_meta for x in tensors):
        return None
    if form.is_random:
        return "a tensor on the host has other random numbers than one on the GPU"
    if form.name in _HAVE_TIES and len(tensors_in(result)) > 1:
        return "a GPU may give the index of another of equal values"
    return "its arithmetic on a GPU is not known" if any(map(_is_float, tensors)) else None


def _signature(form: Form, args: Args, kwargs: Kwargs) -> tuple[tuple[Any, ...], list[Any]]:
    """All that a plan depends on, and the tensors."""
    if form.is_mutable:  # such a form is planned for each call
        return (), [x for x in args if isinstance(x, torch.Tensor)]
    settings = form.overload, _default_dtype(), _is_deterministic(), repr(kwargs) if kwargs else ""
    return signature_of(settings, args)


def _is_wrapper(tensor: Any) -> bool:
    """Whether the tensor's values may be anywhere but in its own strided memory."""
    keys = torch._C._dispatch_keys(tensor)
    return not keys.has(torch._C.DispatchKey.Dense) or any(map(keys.has, _WRAPPER_KEYS))


def _is_float(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())
