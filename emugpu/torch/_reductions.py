"""Adapters for reductions, softmax, norms and `nll_loss`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch._prims_common import suggest_memory_format

from emugpu.backends.cpu import load_rows
from emugpu.planning.aten.card import Card
from emugpu.planning.aten.layer_norm import RMS_EPSILON, plan_layer_norm, plan_rms_norm
from emugpu.planning.aten.nll_loss import plan_nll_loss
from emugpu.planning.aten.reduce_kernel import Operator, plan_reduction
from emugpu.planning.aten.softmax import plan_softmax
from emugpu.plans.row_plan import RowPlan
from emugpu.problem.strided import Strided
from emugpu.torch._calls import FLOATS, Adapter, NotEmulated, PlannedCall, strided
from emugpu.torch._signatures import ByAddress

_LARGEST_INDEX = 2**31 - 1
_NO_REDUCTION, _MEAN = 0, 1
_NORMS: dict[float, Operator] = {1: "norm1", 2: "norm2"}

Outputs = Sequence[Any]


def _layout(tensor: Any) -> Strided:
    if tensor.dtype not in FLOATS:
        raise NotEmulated(f"{tensor.dtype} is not supported")
    if tensor.numel() > _LARGEST_INDEX:
        raise NotEmulated("tensors of 2**31 elements or more are not supported")
    return strided(tensor)


def _planned(card: Card, plan: RowPlan) -> PlannedCall:
    return PlannedCall(ByAddress(load_rows(plan).run), card.evidence)


def _reduce(
    operator: Operator, card: Card, outputs: Outputs, x: Any, dim: Any, correction: float = 1
) -> PlannedCall | None:
    dtype = outputs[0].dtype
    if x.numel() == 0 or not (dtype.is_floating_point or dtype.is_complex):
        return None
    results = [_layout(each) for each in outputs]
    # CUDA reads 16-bit inputs for an f32 result as they are, and converts any other type first.
    converts = x.dtype != dtype and not (x.dtype in FLOATS and dtype == torch.float32)
    if x.dtype.is_complex:
        raise NotEmulated(f"{x.dtype} is not supported")
    given = _layout(torch.empty_like(x, dtype=dtype, device="meta") if converts else x)
    extent = sum((size - 1) * stride for size, stride in zip(x.shape, given.strides, strict=True))
    if extent * (dtype if converts else x.dtype).itemsize >= _LARGEST_INDEX:
        raise NotEmulated("CUDA splits a reduction over 2 GiB or more, which is not supported")
    plan = plan_reduction(card, operator, given, _dims(x, dim), results, correction)
    planned = _planned(card, plan)
    if converts:
        return planned._replace(run=lambda out, values: planned.run(out, values.to(dtype)))
    return planned


def _dims(x: Any, dim: Any) -> set[int]:
    """None, or no dimension at all, means every one."""
    listed = [dim] if isinstance(dim, int) else dim
    return {each % x.ndim for each in listed} if listed and x.ndim else set(range(x.ndim))


def _sum(
    operator: Operator, card: Card, outputs: Outputs, x: Any, dim: Any = None, *_: Any, **__: Any
) -> PlannedCall | None:
    return _reduce(operator, card, outputs, x, dim)


def _variance(
    operator: Operator,
    card: Card,
    outputs: Outputs,
    x: Any,
    dim: Any = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
) -> PlannedCall | None:
    return _reduce(operator, card, outputs, x, dim, 1 if correction is None else correction)


def _norm(
    card: Card, outputs: Outputs, x: Any, order: Any = 2, dim: Any = None, *_: Any, **__: Any
) -> PlannedCall | None:
    order = 2 if order is None else order
    only_picks = abs(order) == math.inf or outputs[0].numel() == x.numel()  # an absolute value
    if x.numel() == 0 or (only_picks and not x.dtype.is_complex):
        return None
    if order not in _NORMS:
        raise NotEmulated("only the norms of order 1, 2 and infinity are known")
    return _reduce(_NORMS[order], card, outputs, x, dim)


def _softmax(
    logarithm: bool, card: Card, outputs: Outputs, x: Any, dim: int, *_: Any, **__: Any
) -> PlannedCall | None:
    if x.numel() == 0:
        return None
    plan = plan_softmax(_layout(x), dim % max(x.ndim, 1), _layout(outputs[0]), logarithm)
    return _planned(card, plan)


def _parameter(x: Any, tensor: Any) -> Strided | None:
    if tensor is not None and tensor.dtype != x.dtype:
        raise NotEmulated("CUDA's kernel takes no weight or bias of another type than the input")
    return None if tensor is None else _layout(tensor)


def _layer_norm(
    card: Card, outputs: Outputs, x: Any, row: Sequence[int], weight: Any, bias: Any, eps: float
) -> PlannedCall | None:
    if x.numel() == 0:
        return None
    given, results = _layout(x), [_layout(each) for each in outputs]
    plan = plan_layer_norm(
        given, len(row), _parameter(x, weight), _parameter(x, bias), eps, results
    )
    return _planned(card, plan)


def has_rms_norm_kernel(x: Any, row: Any, weight: Any = None, eps: Any = None) -> bool:
    """Whether CUDA runs one kernel. Otherwise it calls the same operators as the CPU."""
    is_mixed = weight is not None and weight.dtype != x.dtype
    return not is_mixed and (x.is_nested or suggest_memory_format(x) == torch.contiguous_format)


def _rms_norm(
    card: Card,
    outputs: Outputs,
    x: Any,
    row: Sequence[int],
    weight: Any = None,
    eps: float | None = None,
) -> PlannedCall | None:
    if x.numel() == 0:
        return None
    eps = RMS_EPSILON if eps is None else eps
    plan = plan_rms_norm(_layout(x), len(row), _parameter(x, weight), eps, _layout(outputs[0]))
    return _planned(card, plan)


def _nll_loss(
    card: Card, outputs: Outputs, x: Any, target: Any, weight: Any, reduction: int, ignored: int
) -> PlannedCall | None:
    if x.numel() == 0 or (reduction == _NO_REDUCTION and x.ndim == 2):
        return None
    if weight is not None:
        raise NotEmulated("class weights are not supported")
    if x.ndim == 1:
        return None
    planned = _planned(card, plan_nll_loss(_layout(x).type, len(x), reduction == _MEAN))

    def run(loss: Any, count: Any, values: Any, targets: Any) -> None:
        targets = targets.long()
        counts = targets != ignored
        classes = targets * counts
        if classes.min() < 0 or classes.max() >= values.shape[1]:
            raise NotEmulated("a target is out of range")
        planned.run(loss, count, values.gather(1, classes[:, None]), counts)

    return planned._replace(run=run)


ADAPTERS: dict[str, Adapter] = {
    **dict.fromkeys(["sum", "sum.dim_IntList"], partial(_sum, "sum")),
    **dict.fromkeys(["mean", "mean.dim"], partial(_sum, "mean")),
    **dict.fromkeys(["var.correction", "var_mean.correction"], partial(_variance, "var")),
    **dict.fromkeys(["std.correction", "std_mean.correction"], partial(_variance, "std")),
    **dict.fromkeys(["norm.ScalarOpt_dim", "norm.ScalarOpt_dim_dtype"], _norm),
    "linalg_vector_norm": _norm,
    **dict.fromkeys(["_softmax", "softmax.int"], partial(_softmax, False)),
    **dict.fromkeys(["_log_softmax", "log_softmax.int"], partial(_softmax, True)),
    "native_layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "nll_loss_forward": _nll_loss,
}
