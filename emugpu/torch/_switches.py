"""Translates PyTorch's `torch.backends` settings into options of `matmul`."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import torch

from emugpu.devices.strategy import Strategy

_NO_SPLIT_K = Strategy(split_k=1)
_PRECISION_SWITCHES = {
    torch.float16: "allow_fp16_reduced_precision_reduction",
    torch.bfloat16: "allow_bf16_reduced_precision_reduction",
}
_C = torch._C
_CUDA_SWITCHES: dict[Any, Callable[[], Hashable]] = {
    torch.float32: lambda: _C._get_fp32_precision_getter("cuda", "matmul"),
    torch.bfloat16: _C._get_cublas_allow_bf16_reduced_precision_reduction,
    torch.float16: lambda: (
        _C._get_cublas_allow_fp16_reduced_precision_reduction(),
        _C._get_cublas_allow_fp16_accumulation(),
    ),
}


def matmul_switches(backend: str | None, dtype: Any) -> Hashable:
    """All that `modes_for` and `strategy_for` read for a matmul, at a tenth of their cost."""
    if backend == "cuda":
        return _CUDA_SWITCHES[dtype]() if dtype in _CUDA_SWITCHES else None
    return _C._get_mkldnn_deterministic(), _C._get_deterministic_algorithms()


def modes_for(backend: str | None, dtype: Any, is_convolution: bool) -> dict[str, Any]:
    """`matmul`'s keywords for a src of `dtype`, under PyTorch's "cuda" or "xpu" back end."""
    backends = torch.backends
    if backend == "xpu":
        wanted = backends.mkldnn.deterministic or torch.are_deterministic_algorithms_enabled()
        return {"deterministic": True} if wanted else {}
    in_cudnn = is_convolution and backends.cudnn.enabled  # or else it is a GEMM on im2col
    if backend == "cuda" and dtype == torch.float32:
        switches = backends.cudnn.conv if in_cudnn else backends.cuda.matmul
        return {"fpmath": "tf32"} if switches.fp32_precision == "tf32" else {}
    if backend == "cuda" and dtype in _PRECISION_SWITCHES and not in_cudnn:
        matmul = backends.cuda.matmul
        if dtype == torch.float16 and matmul.allow_fp16_accumulation:
            return {"accumulate": "f16"}
        return {} if getattr(matmul, _PRECISION_SWITCHES[dtype]) else {"accumulate": "f32"}
    return {}


def modes_honoured_on_cuda(modes: dict[str, Any], op: str, in_library: bool) -> dict[str, Any]:
    """Drop `fpmath` and `accumulate`, unless the call goes to a cuBLAS GEMM or to cuDNN."""
    if in_library and op not in ("dot", "vdot"):
        return modes
    return {name: value for name, value in modes.items() if name not in ("fpmath", "accumulate")}


def strategy_for(dtype: Any) -> Strategy | None:
    """A strategy without split-K if PyTorch's settings forbid split-K for `dtype`, else None."""
    if dtype not in _PRECISION_SWITCHES:
        return None
    switch = f"{_PRECISION_SWITCHES[dtype]}_split_k"
    may_split = getattr(torch.backends.cuda.matmul, switch, True)  # 2.9 has none
    return None if may_split else _NO_SPLIT_K


def prefers_cublaslt_grouped_gemm() -> bool:
    """Whether `_grouped_mm` is set to use cuBLASLt. The setting exists since PyTorch 2.14."""
    return bool(getattr(torch.backends.cuda.matmul, "prefer_cublaslt_grouped_gemm", False))
