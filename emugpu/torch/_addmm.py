"""`addmm` and its kin, as PyTorch's CUDA and XPU back ends hand each to their library."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch

from emugpu.api.matmul import gemm_keywords
from emugpu.plans.evidence import Hazard
from emugpu.problem.post_ops import Binary, Eltwise, Sum
from emugpu.torch._products import Products, operand

_WIDEST_RATIO = 2.0**100
_EXTREME_RATIO = Hazard(
    "alpha_over_beta", "XPU multiplies by alpha / beta, which leaves f32's range", None, "PyTorch"
)


class Addmm(NamedTuple):
    """`activation(beta * addend + alpha * (left @ right))`, as a new tensor of `dtype`."""

    addend: Any
    left: Any
    right: Any
    dtype: Any
    alpha: Any
    beta: Any
    activation: str | None  # "relu" or "gelu"


def on_cuda(products: Products, call: Addmm) -> Any:
    """cuBLASLt fuses a bias and an activation. The rest is a GEMM onto a copy of the addend."""
    addend, left, right, dtype, alpha, beta, activation = call
    if right.ndim == 1:  # gemv's scalars have the tensors' type
        alpha, beta = _rounded(call, dtype)
    may_fuse = beta == 1 and right.ndim == 2 and min(right.shape) > 1 and dtype == left.dtype
    may_fuse = may_fuse and (products.target is None or products.target.is_contiguous())
    is_bias = addend.shape == right.shape[1:] and addend.is_contiguous()
    if not (may_fuse and (is_bias or (activation and addend.ndim == 2))):
        result = _gemm(products, call._replace(alpha=alpha, beta=beta))
        return _activated(products, result, activation, "tanh")
    keywords: dict[str, Any] = {} if alpha == 1 else {"scales": {"src": alpha}}
    if activation:
        keywords["post_ops"] = (Eltwise("gelu_tanh" if activation == "gelu" else activation),)
    return products.matmul(left, right, dtype, bias=operand(addend), **keywords)


def on_xpu(products: Products, call: Addmm) -> Any:
    """The addend is a bias or a post-op, and an activation is an operator of its own."""
    addend, left, right, dtype, alpha, beta, activation = call
    alpha, beta = _rounded(call, torch.float32)
    is_bias = alpha == beta == 1 and left.ndim == 2 and addend is not products.target
    keywords: dict[str, Any]
    if products.backend is None and not (is_bias and addend.ndim == right.ndim - 1 == 1):
        # PyTorch never ran on this release, whose fast kernels have no binary post-op.
        return _activated(products, _gemm(products, call), activation, "none")
    if beta == 0:
        keywords = {"post_ops": (Eltwise("linear", alpha, 0),)}
    elif is_bias:
        keywords = {"bias": operand(addend)}
    elif addend is products.target or not 1 / _WIDEST_RATIO < abs(alpha / beta) < _WIDEST_RATIO:
        if addend is not products.target:
            products.hazard(_EXTREME_RATIO)
        keywords = {"post_ops": (Eltwise("linear", alpha, 0), Sum(beta)), "old": operand(addend)}
    else:
        ratio = float(np.float32(alpha) / np.float32(beta))
        added = Binary("add", operand(addend))
        keywords = {"post_ops": (Eltwise("linear", ratio, 0), added, Eltwise("linear", beta, 0))}
    return _activated(products, products.matmul(left, right, dtype, **keywords), activation, "none")


def _rounded(call: Addmm, dtype: Any) -> list[float]:
    """Alpha and beta, as values of `dtype`."""
    return [torch.tensor(x, dtype=dtype, device="cpu").item() for x in (call.alpha, call.beta)]


def _gemm(products: Products, call: Addmm) -> Any:
    keywords = gemm_keywords(operand(call.addend.to(call.dtype)), call.alpha, call.beta, {})
    keywords.pop("dtype")
    return products.matmul(call.left, call.right, call.dtype, **keywords)


def _activated(products: Products, result: Any, activation: str | None, approximate: str) -> Any:
    if activation == "gelu":
        products.doubt("assumed", "the GELU is that of PyTorch on the CPU")
        return torch.nn.functional.gelu(result, approximate=approximate)
    return result.relu_() if activation else result
