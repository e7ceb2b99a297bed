"""What PyTorch's own switches would ask of a GPU's library, in `matmul`'s terms."""

from __future__ import annotations

from typing import Any

import torch

from emugpu.devices.architecture import CUBLAS, ONEDNN_3
from emugpu.devices.strategy import Strategy

_ONE_CHAIN = Strategy(split_k=1)
_SPLIT_SWITCHES = {
    torch.float16: "allow_fp16_reduced_precision_reduction_split_k",
    torch.bfloat16: "allow_bf16_reduced_precision_reduction_split_k",
}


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
    if library != CUBLAS or dtype not in _SPLIT_SWITCHES:
        return None
    may_split = getattr(torch.backends.cuda.matmul, _SPLIT_SWITCHES[dtype], True)  # 2.9 has none
    return None if may_split else _ONE_CHAIN
