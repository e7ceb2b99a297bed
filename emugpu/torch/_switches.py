"""What PyTorch's own switches would ask of a GPU's library, in `matmul`'s terms."""

from __future__ import annotations

from typing import Any

import torch

from emugpu.devices.architecture import CUBLAS, ONEDNN_3
from emugpu.devices.strategy import Strategy

_ONE_CHAIN = Strategy(split_k=1)


def modes_for(library: str, dtype: Any, is_convolution: bool) -> dict[str, Any]:
    """Keywords for a product whose src has `dtype`. oneDNN 2.3 has no such modes."""
    backends = torch.backends
    if library == ONEDNN_3:
        wanted = backends.mkldnn.deterministic or torch.are_deterministic_algorithms_enabled()
        return {"deterministic": True} if wanted else {}
    if library == CUBLAS and dtype == torch.float32:
        switches = backends.cudnn.conv if is_convolution else backends.cuda.matmul
        return {"fpmath": "tf32"} if switches.fp32_precision == "tf32" else {}
    if library == CUBLAS and dtype == torch.float16 and not is_convolution:
        return {"accumulate": "f16"} if backends.cuda.matmul.allow_fp16_accumulation else {}
    return {}


def strategy_for(library: str, dtype: Any) -> Strategy | None:
    """One chain, where the switch for reduced-precision reductions forbids splitting k."""
    matmul = torch.backends.cuda.matmul
    if library == CUBLAS and dtype == torch.float16:
        return None if matmul.allow_fp16_reduced_precision_reduction_split_k else _ONE_CHAIN
    if library == CUBLAS and dtype == torch.bfloat16:
        return None if matmul.allow_bf16_reduced_precision_reduction_split_k else _ONE_CHAIN
    return None
