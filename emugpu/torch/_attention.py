"""`scaled_dot_product_attention` as two products, with f32 scores and softmax between them."""

from __future__ import annotations

from typing import Any

import torch

from emugpu.float_mode import in_default_float_mode
from emugpu.torch._attention_mark import Attention
from emugpu.torch._operators import FLOATS
from emugpu.torch._products import Products

_PLAIN = (torch.Tensor, torch.nn.Parameter)


@in_default_float_mode
def attention(
    products: Products,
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
    """The result, or None for a call that is left to PyTorch, such as a malformed one."""
    if not _is_usual(query, key, value, attn_mask, is_causal, enable_gqa):
        return None
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    sharing = query.shape[-3] // key.shape[-3] if enable_gqa else 1
    call = Attention(query.dtype, _is_fused(query, value, sharing))

    def by_key_head(left: Any, right: Any) -> Any:
        """The heads that share a key or a value are further rows of one product."""
        if (
            left.ndim == right.ndim == 4
            and (len(left), left.shape[1] // sharing) == right.shape[:2]
        ):
            rows = left.reshape(-1, sharing * left.shape[2], left.shape[3])
            return call.mark(torch.bmm(rows, right.flatten(0, 1))).view(*left.shape[:3], -1)
        if sharing == 1:
            return call.mark(left @ right)
        product = call.mark(left.unflatten(-3, (-1, sharing)).flatten(-3, -2) @ right)
        return product.unflatten(-2, (sharing, -1)).flatten(-4, -3)

    if query.dtype == torch.float32:
        with products.attending(call):
            # As in PyTorch's own definition, each factor takes half of the scale.
            root = abs(scale) ** 0.5
            scores = by_key_head(query * (root if scale >= 0 else -root), key.mT * root)
            scores = _masked(scores, attn_mask, is_causal)
            weights = scores.softmax(-1) if attn_mask is None else torch._safe_softmax(scores, -1)
            return by_key_head(_dropped(weights, dropout_p), value)

    # Autograd knows no product whose result is wider than its factors, so they are widened.
    with products.attending(call):
        scores = _masked(by_key_head(query.float(), key.mT.float()) * scale, attn_mask, is_causal)
        # A fused kernel narrows the exponentials, and divides by their sum only at the end.
        weights = (scores - scores.detach().amax(-1, True).nan_to_num(neginf=0)).exp()
        total = weights.sum(-1, True).clamp(min=0.5)  # 0 in a row that sees nothing, else >= 1
        weights = _dropped(weights, dropout_p)
        # The gradient passes the rounding unrounded, or it would not cancel that of the sum.
        weights = weights + (weights.to(query.dtype) - weights).detach()
        return (by_key_head(weights, value.float()) / total).to(query.dtype)


def _is_fused(query: Any, value: Any, sharing: int) -> bool:
    """Other f32 calls are plain `bmm`s on CUDA too, and so obey the switch for tf32."""
    aligned = query.shape[-1] % 4 == value.shape[-1] % 4 == 0
    return query.dtype != torch.float32 or (query.ndim == 4 and sharing == 1 and aligned)


def _dropped(weights: Any, p: float) -> Any:
    return torch.dropout(weights, p, True) if p > 0 else weights


def _masked(scores: Any, mask: Any, is_causal: bool) -> Any:
    if is_causal:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
    if mask is None:
        return scores
    return scores.masked_fill(~mask, -torch.inf) if mask.dtype == torch.bool else scores + mask


def _is_usual(query: Any, key: Any, value: Any, mask: Any, is_causal: bool, gqa: bool) -> bool:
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
    batch = (*query.shape[:-1], key.shape[-2])
    sizes = zip(reversed(mask.shape), reversed(batch), strict=False)
    fits = mask.ndim <= len(batch) and all(size in (1, full) for size, full in sizes)
    return fits and not is_causal and mask.dtype in (torch.bool, torch.float32, query.dtype)
