"""The error of fused attention against float64, in a few megabytes."""

from __future__ import annotations

import math
from typing import Any

import torch

from emugpu.plans.launches import ceil_div
from emugpu.problem.attention import Attention
from emugpu.torch._float64_error import MaxError, error_between

_MOST_QUERIES = 128
_ELEMENTS_AT_ONCE = 2**18


def attention_error(
    problem: Attention, result: Any, query: Any, key: Any, value: Any, mask: Any
) -> MaxError:
    """Compares evenly spaced queries, the last among them, except those that see no key."""
    step = ceil_div(problem.queries, _MOST_QUERIES)
    sampled = slice((problem.queries - 1) % step, None, step)
    positions = torch.arange(problem.queries, device="cpu")[sampled]
    if mask is not None:
        mask = mask.detach().expand(*problem.result_shape[:3], problem.keys)[:, :, sampled]
    result, query = result[:, :, sampled], query.detach()[:, :, sampled]

    for_each_key = max(problem.group * len(positions), problem.key_size, problem.value_size)
    keys_at_once = min(problem.keys, ceil_div(_ELEMENTS_AT_ONCE, for_each_key))
    for_each_head = for_each_key * max(keys_at_once, problem.key_size, problem.value_size)
    heads_at_once = ceil_div(_ELEMENTS_AT_ONCE, for_each_head)
    entries_at_once = ceil_div(heads_at_once, problem.key_heads)
    worst = largest = 0.0
    for entry in range(0, problem.batch, entries_at_once):
        entries = slice(entry, entry + entries_at_once)
        for head in range(0, problem.key_heads, heads_at_once):
            of_keys = entries, slice(head, head + heads_at_once)
            of_queries = entries, slice(head * problem.group, of_keys[1].stop * problem.group)
            exact, sees_keys = _in_float64(
                problem,
                query[of_queries],
                key.detach()[of_keys],
                value.detach()[of_keys],
                None if mask is None else mask[of_queries],
                positions,
                keys_at_once,
            )
            got = result[of_queries].double().numpy()
            error = error_between(got[sees_keys], exact[sees_keys])
            worst, largest = max(worst, error[0]), max(largest, error[1])
    return worst, largest


def _in_float64(
    problem: Attention, query: Any, key: Any, value: Any, mask: Any, positions: Any, step: int
) -> tuple[Any, Any]:
    """The result by an online softmax, and which queries see a key, as NumPy arrays."""
    by_head = *query.shape[:3], -1
    rows = (query.double() * problem.scale).reshape(*key.shape[:2], -1, problem.key_size)
    top = rows.new_full((*rows.shape[:3], 1), torch.finfo(torch.float64).min)
    total = output = torch.zeros_like(top)
    visible = min(problem.keys, problem.queries) if problem.is_causal else problem.keys
    for first in range(0, visible, step):
        keys = slice(first, min(first + step, problem.keys))
        scores = rows @ key[:, :, keys].double().mT
        if problem.is_causal:
            is_later = torch.arange(keys.start, keys.stop, device="cpu") > positions[:, None]
            scores.view(by_head).masked_fill_(is_later, -math.inf)
        elif mask is not None and mask.dtype == torch.bool:
            scores.view(by_head).masked_fill_(~mask[..., keys], -math.inf)
        elif mask is not None:
            scores.view(by_head).add_(mask[..., keys])
        before, top = top, torch.maximum(top, scores.amax(-1, True))
        weights, rescale = scores.sub_(top).exp_(), (before - top).exp()
        total = total * rescale + weights.sum(-1, True)
        output = output * rescale + weights @ value[:, :, keys].double()
    return (output / total).view(by_head).numpy(), (total != 0).view(by_head[:3]).numpy()
