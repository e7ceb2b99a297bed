"""`scaled_dot_product_attention` as two matmuls, with f32 scores and softmax between them."""

from __future__ import annotations

from typing import Any

import torch
from torch._prims_common import is_expandable_to

from emugpu.float_mode import in_default_float_mode
from emugpu.torch._attention_tag import AttentionTag
from emugpu.torch._operators import FLOATS
from emugpu.torch._products import MatmulRunner

_PLAIN = (torch.Tensor, torch.nn.Parameter)


@in_default_float_mode
def attention(
    runner: MatmulRunner,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """The attention output, or None to leave an unsupported or malformed call to PyTorch."""
    if not _is_supported(query, key, value, attn_mask, is_causal, enable_gqa):
        return None
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    group_size = query.shape[-3] // key.shape[-3] if enable_gqa else 1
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
            root = abs(scale) ** 0.5
            scores = gqa_matmul(query * (root if scale >= 0 else -root), key.mT * root)
            scores = _masked(scores, attn_mask, is_causal)
            weights = scores.softmax(-1) if attn_mask is None else torch._safe_softmax(scores, -1)
            return gqa_matmul(_dropout(weights, dropout_p), value)

    # Autograd has no matmul whose result is wider than its operands, so widen the operands.
    with runner.inside_attention(tag):
        scores = _masked(gqa_matmul(query.float(), key.mT.float()) * scale, attn_mask, is_causal)
        # A fused kernel rounds the exponentials to 16 bits, and divides by their sum last.
        weights = (scores - scores.detach().amax(-1, True).nan_to_num(neginf=0)).exp()
        total = weights.sum(-1, True).clamp(min=0.5)  # 0 in a fully masked row, else >= 1
        weights = _dropout(weights, dropout_p)
        # The gradient bypasses this rounding, or it would not cancel the gradient of `total`.
        weights = weights + (weights.to(query.dtype) - weights).detach()
        return (gqa_matmul(weights, value.float()) / total).to(query.dtype)


def _is_fused(query: Any, value: Any, group_size: int) -> bool:
    """Whether CUDA has a fused kernel for the call. If not, it runs `bmm`s, which may use tf32."""
    aligned = query.shape[-1] % 4 == value.shape[-1] % 4 == 0
    return query.dtype != torch.float32 or (query.ndim == 4 and group_size == 1 and aligned)


def _dropout(weights: Any, p: float) -> Any:
    return torch.dropout(weights, p, True) if p > 0 else weights


def _masked(scores: Any, mask: Any, is_causal: bool) -> Any:
    if is_causal:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
    if mask is None:
        return scores
    return scores.masked_fill(~mask, -torch.inf) if mask.dtype == torch.bool else scores + mask


def _is_supported(query: Any, key: Any, value: Any, mask: Any, is_causal: bool, gqa: bool) -> bool:
    for tensor in (query, key, value):
        is_plain = type(tensor) in _PLAIN and tensor.layout == torch.strided
        if not is_plain or tensor.is_nested or tensor.ndim < 2 + gqa or not tensor.numel():
            return False
        if tensor.dtype != query.dtype or tensor.device != query.device:
            return False
    if query.dtype not in FLOATS or not (query.is_cpu or query.is_meta):
        return False
    if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        return False
    if gqa and (key.shape[-3] != value.shape[-3] or query.shape[-3] % key.shape[-3]):
        return False
    if mask is None:
        return True
    fits = is_expandable_to(mask.shape, (*query.shape[:-1], key.shape[-2]))
    return fits and not is_causal and mask.dtype in (torch.bool, torch.float32, query.dtype)
