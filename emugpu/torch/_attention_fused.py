"""Runs an attention plan on tensors, reports it, and gives it a gradient."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from emugpu.backends.cpu.attention import load_attention
from emugpu.backends.cpu.engine.attention import StoredAttention
from emugpu.devices.unknown_rate import time_if_known
from emugpu.model.attention import AttentionTime, attention_time
from emugpu.planning.aten.attention import choose_backend, plan_attention
from emugpu.planning.aten.card import Card
from emugpu.plans.attention_plan import AttentionPlan
from emugpu.problem.attention import Attention
from emugpu.torch._attention_error import attention_error
from emugpu.torch._attention_tag import AttentionTag
from emugpu.torch._attention_unfused import masked_scores
from emugpu.torch._products import MatmulRunner
from emugpu.torch._this_thread import not_emulated

_NAN = "the result has NaNs, and how far they spread on a GPU was not recorded"
_empty_strided = torch.empty_strided  # which a virtual GPU wraps


class FusedCall(NamedTuple):
    plan: AttentionPlan
    stored: StoredAttention
    time: AttentionTime | None


@lru_cache(maxsize=256)
def planned_call(
    card: Card, backends: tuple[str, ...], race_seed: int | None, *fields: Any
) -> tuple[str | None, FusedCall | None]:
    """The back end for the `Attention` of these fields, and its call if it has a plan."""
    problem = Attention(*fields)
    backend = choose_backend(problem, backends)
    plan = None if backend is None else plan_attention(problem, backend, card, race_seed)
    if plan is None:
        return backend, None
    return backend, FusedCall(plan, load_attention(plan), time_if_known(attention_time, plan))


def fused_attention(runner: MatmulRunner, call: FusedCall, *operands: Any) -> Any:
    """The operands are the query, the key, the value and the mask or None."""
    if not torch.is_grad_enabled() or not any(x is not None and x.requires_grad for x in operands):
        return _forward(runner, call, *operands)
    result = _Differentiable.apply(runner, call, *operands)
    result.grad_fn.metadata[AttentionTag] = AttentionTag(result.dtype, True)
    runner.layers.current((result,))  # this names the node's layer, for the backward pass
    return result


def _forward(runner: MatmulRunner, call: FusedCall, *operands: Any) -> Any:
    plan, query = call.plan, operands[0]
    shape, strides = plan.result.shape, plan.result.strides
    result = _empty_strided(shape, strides, dtype=query.dtype, device=query.device)
    hazards, error = plan.hazards, None
    if not query.is_meta:
        operands = tuple(x.resolve_neg() if x is not None and x.is_neg() else x for x in operands)
        addresses = [0 if x is None else x.data_ptr() for x in (*operands, result)]
        has_hidden_row, has_nan = call.stored.run(*addresses)
        if has_hidden_row and plan.hidden_row_hazard:
            hazards += (plan.hidden_row_hazard,)
        if has_nan:
            plan = replace(plan, evidence=plan.evidence.weakened("assumed", _NAN))
        if runner.compares:
            with not_emulated():
                error = attention_error(plan.problem, result, *operands)
    layer = runner.layers.current(operands)[0]
    runner.report._add_attention(layer, plan, call.time, hazards, error)
    return result


class _Differentiable(torch.autograd.Function):  # type: ignore[misc]
    """The gradients are the textbook's, in f32. No GPU's backward kernel is modelled."""

    @staticmethod
    def forward(ctx: Any, runner: MatmulRunner, call: FusedCall, *operands: Any) -> Any:
        ctx.plan = call.plan
        ctx.save_for_backward(*operands)
        return _forward(runner, call, *operands)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        *inputs, mask = ctx.saved_tensors
        problem, tag = ctx.plan.problem, AttentionTag(gradient.dtype, True)
        by_head = *problem.result_shape[:3], -1

        def stacked(tensor: Any) -> Any:
            """The heads that share keys become the rows of one matrix."""
            return tensor.float().reshape(problem.batch * problem.key_heads, -1, tensor.shape[-1])

        def product(left: Any, right: Any) -> Any:
            return tag.attach(torch.bmm(left, right))

        with torch._C._DisableAutocast():
            query, key, value, gradient = map(stacked, (*inputs, gradient))
            scores = product(query, key.mT).view(by_head) * problem.scale
            scores = masked_scores(scores, mask, problem.is_causal, ctx.plan.softmax.masked_value)
            weights = stacked(torch._safe_softmax(scores, -1))
            of_weights = product(gradient, value.mT)
            of_scores = weights * (of_weights - (weights * of_weights).sum(-1, True))
            scaled = of_scores * problem.scale
            factors = (scaled, key), (scaled.mT, query), (weights.mT, gradient)
            gradients = [
                product(*pair).view(given.shape) if is_needed else None
                for pair, given, is_needed in zip(
                    factors, inputs, ctx.needs_input_grad[2:5], strict=True
                )
            ]
        # Autograd converts each gradient to its input's type, and sums the mask's to its shape.
        return None, None, *gradients, of_scores.view(by_head) if ctx.needs_input_grad[5] else None
