"""Encodes an attention plan as the structures of `engine/attention_records.pxd`."""

from __future__ import annotations

from typing import Any

from emugpu.backends.cpu.engine.attention import ACCUMULATIONS, LOGSUMEXPS, SUMS, StoredAttention
from emugpu.backends.cpu.engine.isa import TYPE_NUMBERS
from emugpu.backends.cpu.engine.row_steps import STEP_NUMBERS
from emugpu.float_mode import in_default_float_mode
from emugpu.plans.attention_plan import LN_2, LOG2_E, AttentionPlan
from emugpu.problem.dtypes import DType
from emugpu.problem.strided import Strided

_STEPS = {"ex2": "mufu_ex2", "exp2": "exp2", "rcp": "mufu_rcp", "exact": "reciprocal"}
_SIZES = ("batch", "key_heads", "group", "queries", "keys", "key_size", "value_size", "is_causal")


@in_default_float_mode
def load_attention(plan: AttentionPlan) -> StoredAttention:
    problem, softmax, finish = plan.problem, plan.softmax, plan.finish
    type_, rows = problem.query.type, problem.result_shape[:3]
    logsumexp = Strided(DType.F32, (*rows, 1), (rows[1] * rows[2], rows[2], 1, 1))
    tensors = (*problem[:4], plan.result, logsumexp)
    settings = {
        **{name: getattr(problem, name) for name in _SIZES},
        **softmax._asdict(),
        **finish._asdict(),
        "tile": plan.tile,
        "parts": plan.parts.count,
        "merge_threads": plan.parts.merge_threads,
        "merges_online": plan.parts.merge == "online",
        "has_mask": problem.mask is not None,
        "has_bool_mask": problem.mask is not None and problem.mask.type == "bool",
        "backwards": plan.backwards,
        "splits_tf32": type_ == DType.F32,
        "sum": SUMS[softmax.sum],
        "accumulation": ACCUMULATIONS[plan.accumulation],
        "logsumexp": LOGSUMEXPS[finish.logsumexp],
        "power_step": STEP_NUMBERS[_STEPS[softmax.power]],
        "rounding_step": STEP_NUMBERS["copy" if type_ == DType.F32 else f"round_{type_}"],
        "reciprocal_step": STEP_NUMBERS[_STEPS[finish.reciprocal]],
        "log2_e": LOG2_E,
        "ln_2": LN_2,
        "scores_unit": plan.scores.unit_fields(),
        "values_unit": plan.values.unit_fields(),
        "layouts": [_layout(tensor or logsumexp) for tensor in tensors],
    }
    return StoredAttention(settings, plan.special_functions)


def _layout(tensor: Strided) -> dict[str, Any]:
    """Strides in bytes for four axes, which are zero along those that the tensor broadcasts."""
    type_ = DType.U8 if tensor.type == "bool" else DType(tensor.type)
    axes = zip(tensor.shape, tensor.strides, strict=True)
    strides = [stride * type_.itemsize * (size > 1) for size, stride in axes]
    return {"type": TYPE_NUMBERS[type_], "strides": [0] * (4 - len(strides)) + strides}
