"""How PyTorch's CUDA and XPU back ends pass `addmm`, `baddbmm` and `addmv` to their libraries."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch

from emugpu.api.matmul import gemm_keywords
from emugpu.plans.evidence import Hazard
from emugpu.problem.post_ops import Binary, Eltwise, Sum
from emugpu.torch._products import MatmulRunner, operand

_MAX_RATIO = 2.0**100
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


def on_cuda(runner: MatmulRunner, call: Addmm) -> Any:
    """cuBLASLt fuses a bias and an activation. Other calls run a GEMM onto a copy of the addend."""
    addend, left, right, dtype, alpha, beta, activation = call
    # The scalars have the tensors' type in gemv, and in the plain multiplication for an empty k.
    if right.ndim == 1 or (right.ndim == 2 and not len(right)):
        alpha, beta = _scalars_in(call, dtype)
    may_fuse = beta == 1 and right.ndim == 2 and min(right.shape) > 1 and dtype == left.dtype
    may_fuse = may_fuse and (runner.target is None or runner.target.is_contiguous())
    is_bias = addend.shape == right.shape[1:] and addend.is_contiguous()
    if not (may_fuse and (is_bias or (activation and addend.ndim == 2))):
        result = _gemm(runner, call._replace(alpha=alpha, beta=beta))
        return _activated(runner, result, activation, "tanh")
    runner.check_alignment(addend)
    keywords: dict[str, Any] = {} if alpha == 1 else {"scales": {"src": alpha}}
    if activation:
        keywords["post_ops"] = (Eltwise("gelu_tanh" if activation == "gelu" else activation),)
    return runner.matmul(left, right, dtype, bias=operand(addend), **keywords)


def on_xpu(runner: MatmulRunner, call: Addmm) -> Any:
    """oneDNN gets the addend as a bias or a post-op. An activation runs as a separate operator."""
    addend, left, right, dtype, alpha, beta, activation = call
    alpha, beta = _scalars_in(call, torch.float32)
    is_bias = alpha == beta == 1 and left.ndim == 2 and addend is not runner.target
    keywords: dict[str, Any]
    if runner.backend is None and not (is_bias and addend.ndim == right.ndim - 1 == 1):
        # PyTorch has no back end for this library, whose fast kernels lack binary post-ops.
        return _activated(runner, _gemm(runner, call), activation, "none")
    if beta == 0:
        keywords = {"post_ops": (Eltwise("linear", alpha, 0),)}
    elif is_bias:
        keywords = {"bias": operand(addend)}
    elif addend is runner.target or not 1 / _MAX_RATIO < abs(alpha / beta) < _MAX_RATIO:
        if addend is not runner.target:
            runner.add_hazard(_EXTREME_RATIO)
        keywords = {"post_ops": (Eltwise("linear", alpha, 0), Sum(beta)), "old": operand(addend)}
    else:
        ratio = float(np.float32(alpha) / np.float32(beta))
        added = Binary("add", operand(addend))
        keywords = {"post_ops": (Eltwise("linear", ratio, 0), added, Eltwise("linear", beta, 0))}
    return _activated(runner, runner.matmul(left, right, dtype, **keywords), activation, "none")


def _scalars_in(call: Addmm, dtype: Any) -> list[float]:
    """Alpha and beta, rounded to `dtype`."""
    scalars = [call.alpha, call.beta]
    if dtype == torch.float32:  # NumPy is much cheaper than a tensor
        with np.errstate(over="ignore"):
            return list(np.array(scalars, np.float32).tolist())
    return list(torch.tensor(scalars, dtype=dtype, device="cpu").tolist())


def _gemm(runner: MatmulRunner, call: Addmm) -> Any:
    keywords = gemm_keywords(operand(call.addend.to(call.dtype)), call.alpha, call.beta, {})
    keywords.pop("dtype")
    return runner.matmul(call.left, call.right, call.dtype, **keywords)


def _activated(runner: MatmulRunner, result: Any, activation: str | None, approximate: str) -> Any:
    if activation == "gelu":
        runner.add_caveat("assumed", "the GELU is computed by PyTorch's CPU kernel")
        return torch.nn.functional.gelu(result, approximate=approximate)
    return result.relu_() if activation else result
