"""Attention as two matmuls, with f32 scores and softmax between them.

It stands in for a fused kernel whose arithmetic is not known.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from emugpu.torch._attention_softmax import exponentials
from emugpu.torch._attention_tag import AttentionTag
from emugpu.torch._products import MatmulRunner


def unfused_attention(
    runner: MatmulRunner,
    query: Any,
    key: Any,
    value: Any,
    mask: Any,
    dropout: Callable[[Any], Any],
    is_causal: bool,
    scale: float,
    enable_gqa: bool,
) -> Any:
    group_size = query.shape[-3] // key.shape[-3] if enable_gqa else 1
    has_card = runner.card is not None
    tag = AttentionTag(query.dtype, _is_fused(query, value, group_size))

    def gqa_matmul(left: Any, right: Any) -> Any:
        """Query heads that share a key and value head are stacked as rows of one matmul."""
        if (
            left.ndim == right.ndim == 4
            and (len(left), left.shape[1] // group_size) == right.shape[:2]
        ):
            rows = left.reshape(-1, group_size * left.shape[2], left.shape[3])
            return tag.attach(torch.bmm(rows, right.flatten(0, 1))).view(*left.shape[:3], -1)
        if group_size == 1:
            return tag.attach(left @ right)
        product = tag.attach(left.unflatten(-3, (-1, group_size)).flatten(-3, -2) @ right)
        return product.unflatten(-2, (group_size, -1)).flatten(-4, -3)

    if query.dtype == torch.float32:
        with runner.inside_attention(tag):
            # As in PyTorch's own definition, query and key each take the scale's square root.
            root = math.sqrt(abs(scale))
            scores = gqa_matmul(query * (root if scale >= 0 else -root), key.mT * root)
            weights, total = exponentials(masked_scores(scores, mask, is_causal), has_card)
            return gqa_matmul(dropout(weights / total), value)

    # Autograd has no matmul whose result is wider than its operands, so widen the operands.
    with runner.inside_attention(tag):
        scores = gqa_matmul(query.float(), key.mT.float()) * scale
        # A fused kernel rounds the exponentials to 16 bits, and divides by their sum last.
        weights, total = exponentials(masked_scores(scores, mask, is_causal), has_card)
        weights = dropout(weights)
        # The gradient bypasses this rounding, or it would not cancel the gradient of `total`.
        weights = weights + (weights.to(query.dtype) - weights).detach()
        return (gqa_matmul(weights, value.float()) / total).to(query.dtype)


def masked_scores(scores: Any, mask: Any, is_causal: bool, masked_value: float = -math.inf) -> Any:
    """`masked_value` is what a bool mask adds where it is false."""
    if is_causal:
        is_later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(1)
        return scores.masked_fill(is_later, -math.inf)
    if mask is None:
        return scores
    if mask.dtype != torch.bool:
        return scores + mask
    return torch.where(
        mask, scores, scores + masked_value if masked_value > -math.inf else -math.inf
    )


def _is_fused(query: Any, value: Any, group_size: int) -> bool:
    """Whether CUDA has a fused kernel for the call. If not, it runs `bmm`s, which may use tf32."""
    aligned = query.shape[-1] % 4 == value.shape[-1] % 4 == 0
    return query.dtype != torch.float32 or (query.ndim == 4 and group_size == 1 and aligned)
