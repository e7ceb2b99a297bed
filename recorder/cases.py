"""Seeded products, and the PyTorch call that computes each. The tests draw the same data."""

from __future__ import annotations

import math
import random
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

TYPES: dict[str, Any] = {
    "f32": np.float32,
    "tf32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f8_e4m3": ml_dtypes.float8_e4m3fn,
    "s8": np.int8,
}


class Case(NamedTuple):
    """`alpha * scales * (x @ w.T) + bias + beta * c`, with x of m by k and w of n by k."""

    seed: int
    type: str
    m: int
    k: int
    n: int
    bias: bool = False
    split_allowed: bool = True
    fast_accum: bool = False
    batch: int = 0  # 0 for two-dimensional operands
    layout: str = "kk"  # for x, then w: "k" if it is contiguous along k, else "-"
    alpha: float = 1.0
    beta: float = 0.0
    scales: str = "none"  # or "tensor" or "row"
    out: str = ""  # fp8's result type, if not f32


def log_uniform(rng: random.Random, low: int, high: int, multiple: int) -> int:
    size = math.exp(rng.uniform(math.log(low), math.log(high)))
    return max(1, round(size / multiple)) * multiple


def draw(case: Case) -> dict[str, np.ndarray]:
    """The case's operands: x and w, and any of bias, c, x_scale and w_scale."""
    state = np.random.RandomState(case.seed)
    batch = (case.batch,) if case.batch else ()

    def normal(shape: tuple[int, ...], type_: str) -> np.ndarray:
        values = state.standard_normal(shape).astype(np.float32)
        return (np.clip(values * 40, -128, 127) if type_ == "s8" else values).astype(TYPES[type_])

    drawn = {"x": normal((*batch, case.m, case.k), case.type)}
    drawn["w"] = normal((*batch, case.n, case.k), case.type)
    if case.bias:
        drawn["bias"] = normal((case.n,), case.out or case.type)
    if case.beta:
        drawn["c"] = normal((*batch, case.m, case.n), case.type)
    if case.scales != "none":
        m, n = (case.m, case.n) if case.scales == "row" else (1, 1)
        drawn["x_scale"] = state.uniform(0.1, 1, (m, 1)).astype(np.float32)
        drawn["w_scale"] = state.uniform(0.1, 1, (1, n)).astype(np.float32)
    for name, letter in zip("xw", case.layout, strict=True):
        if letter != "k":
            drawn[name] = drawn[name].swapaxes(-1, -2).copy().swapaxes(-1, -2)
    return drawn


def torch_type(name: str) -> Any:
    import torch

    return getattr(torch, np.dtype(TYPES[name]).name)


def set_switches(case: Case) -> None:
    import torch

    matmul = torch.backends.cuda.matmul
    matmul.allow_tf32 = case.type == "tf32"
    allowed = True if case.split_allowed else (False, False)
    matmul.allow_fp16_reduced_precision_reduction = allowed
    matmul.allow_bf16_reduced_precision_reduction = allowed
    if torch.cuda.is_available() and torch.backends.cuda.is_built():  # The GPU may be virtual.
        torch.backends.cuda.preferred_blas_library("cublas" if case.split_allowed else "cublaslt")


def product(case: Case, given: dict[str, Any]) -> Any:
    """The case's result, from its operands as tensors."""
    import torch

    x, w, bias = given["x"], given["w"].mT, given.get("bias")
    if case.type == "s8":
        return torch._int_mm(x, w)
    if case.type == "f8_e4m3":
        out = torch_type(case.out or "f32")
        scales = given["x_scale"], given["w_scale"]
        return torch._scaled_mm(x, w, *scales, bias, out_dtype=out, use_fast_accum=case.fast_accum)
    if case.beta or case.alpha != 1:
        add = torch.baddbmm if case.batch else torch.addmm
        c = given.get("c", bias if case.bias else x.new_zeros(()))
        return add(c, x, w, alpha=case.alpha, beta=float(case.bias) or case.beta)
    return torch.bmm(x, w) if case.batch else torch.nn.functional.linear(x, w.mT, bias)


def to_tensor(array: np.ndarray, device: str) -> Any:
    import torch

    raw = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return raw.to(device).view(getattr(torch, array.dtype.name))


def result_bytes(case: Case, drawn: dict[str, np.ndarray], device: str) -> bytes:
    import torch

    given = {name: to_tensor(array, device) for name, array in drawn.items()}
    for name in ("x_scale", "w_scale"):
        given.setdefault(name, torch.ones(1, 1, device=device))
    set_switches(case)
    return bytes(product(case, given).contiguous().view(torch.uint8).cpu().numpy().tobytes())
