"""Triton kernels, and the seeded runs of them whose results are recorded on a card.

python -m recorder.triton_kernels FILE.json [--arrays FILE.npz]
"""

import argparse
import hashlib
import json
import multiprocessing
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

TYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "tf32": torch.float32,
    "f32": torch.float32,
    "f64": torch.float64,
    "f8_e4m3": torch.float8_e4m3fn,
    "f8_e5m2": torch.float8_e5m2,
}


@triton.jit
def matmul(
    x, w, bias, out, m, k, n, scale,
    STYLE: tl.constexpr, PRECISION: tl.constexpr, HAS_BIAS: tl.constexpr,
    TILE: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """out[part] = x @ w.T with interleaved split-K: one partition per program on axis 2."""
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    acc = tl.zeros((TILE, TILE), tl.float32)
    for start in range(tl.program_id(2) * DEPTH, k, tl.num_programs(2) * DEPTH):
        ks = start + tl.arange(0, DEPTH)
        a_inside = (rows[:, None] < m) & (ks[None, :] < k)
        b_inside = (ks[:, None] < k) & (columns[None, :] < n)
        a = tl.load(x + rows[:, None] * k + ks[None, :], a_inside, 0.0)
        b = tl.load(w + columns[None, :] * k + ks[:, None], b_inside, 0.0)
        if STYLE == "added":
            acc += tl.dot(a, b, input_precision=PRECISION)
        elif STYLE == "passed":
            acc = tl.dot(a, b, acc, input_precision=PRECISION)
        elif STYLE == "promoted":
            acc = tl.dot(a, b, acc, max_num_imprecise_acc=64)
        elif STYLE == "tf32x3":
            acc = tl.dot(a, b, acc, input_precision="tf32x3")
        elif STYLE == "scaled":
            acc += tl.dot(a, b, input_precision=PRECISION) * scale
    if HAS_BIAS:
        acc += tl.load(bias + columns, columns < n, 0.0).to(tl.float32)[None, :]
    places = out + (tl.program_id(2) * m + rows[:, None]) * n + columns[None, :]
    tl.store(places, acc.to(out.dtype.element_ty), (rows[:, None] < m) & (columns[None, :] < n))


@triton.jit
def add_parts(parts, out, size, PARTS: tl.constexpr, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.load(parts + places, places < size)
    for part in tl.static_range(1, PARTS):
        total += tl.load(parts + part * size + places, places < size)
    tl.store(out + places, total.to(out.dtype.element_ty), places < size)


@triton.jit
def attention(q, keys, values, out, length, scale, WIDTH: tl.constexpr, TILE: tl.constexpr):
    """softmax(q @ keys.T * scale) @ values, a tile of keys at a time."""
    along = tl.arange(0, TILE)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    queries = tl.load(q + tl.program_id(0) * TILE * WIDTH + along)
    top, total = tl.full((TILE,), -1e30, tl.float32), tl.zeros((TILE,), tl.float32)
    acc = tl.zeros((TILE, WIDTH), tl.float32)
    for start in range(0, length, TILE):
        scores = tl.dot(queries, tl.trans(tl.load(keys + start * WIDTH + along))) * scale
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        top, total = new_top, total * decay + tl.sum(weights, 1)
        tile = tl.load(values + start * WIDTH + along)
        acc = tl.dot(weights.to(tile.dtype), tile, acc * decay[:, None])
    result = acc / total[:, None]
    tl.store(out + tl.program_id(0) * TILE * WIDTH + along, result.to(out.dtype.element_ty))


class Run(NamedTuple):
    type: str
    style: str = "added"
    tile: int = 64
    depth: int = 32
    out: str = "f32"
    bias: bool = False
    parts: int = 1

    def __str__(self) -> str:
        return "-".join(map(str, self))


RUNS = [
    *(Run(type_, style) for type_ in TYPES if type_ != "f64" for style in ("added", "passed")),
    *(Run(type_, tile=16, depth=16) for type_ in ("f16", "bf16", "tf32", "f32")),
    *(Run(type_, tile=128, depth=64, out=type_) for type_ in ("f16", "bf16")),
    *(Run(type_, out=type_, bias=True) for type_ in ("f16", "bf16", "tf32")),
    *(Run(type_, out=out, parts=3) for type_, out in (("f16", "f32"), ("bf16", "bf16"))),
    *(Run("f8_e4m3", style, 16, 64) for style in ("added", "passed")),
    *(Run("f8_e4m3", style, 32, 32) for style in ("added", "passed")),
    *(Run("f8_e4m3", style, 128, 128) for style in ("added", "passed", "promoted", "scaled")),
    Run("f8_e5m2", "passed", 32, 64),
    Run("f8_e4m3", "passed", out="bf16", bias=True),
    Run("f8_e4m3", "passed", out="f8_e4m3"),
    Run("f8_e5m2", "passed", out="f8_e5m2"),
    Run("f16", "scaled"),
    Run("f32", "tf32x3"),
    *(Run(type_, "attention", out=type_) for type_ in ("f16", "bf16")),
]


def result(run: Run, device: str) -> torch.Tensor:
    state = np.random.RandomState(0)

    def normal(type_: str, *shape: int, spread: float = 1) -> torch.Tensor:
        drawn = torch.from_numpy((state.standard_normal(shape) * spread).astype(np.float32))
        return drawn.to(TYPES[type_]).to(device)

    if run.style == "attention":
        q, keys, values = (normal(run.type, 256, 64) for _ in range(3))
        out = torch.empty_like(q)
        attention[(256 // run.tile,)](q, keys, values, out, 256, 0.125, 64, run.tile)
        return out
    m, k, n = (100, 400, 144) if run.tile > 32 else (40, 208, 48)
    x, w = normal(run.type, m, k), normal(run.type, n, k, spread=8)
    bias = normal("f32", n).to(TYPES[run.out if run.bias else "f32"])
    out = torch.empty(m, n, dtype=TYPES[run.out], device=device)
    sums = torch.empty(run.parts, m, n, device=device) if run.parts > 1 else out
    grid = triton.cdiv(m, run.tile), triton.cdiv(n, run.tile), run.parts
    constants = run.style, "ieee" if run.type == "f32" else "tf32", run.bias, run.tile, run.depth
    matmul[grid](x, w, bias, sums, m, k, n, 0.3, *constants)
    if run.parts > 1:
        add_parts[(triton.cdiv(m * n, 1024),)](sums, out, m * n, run.parts, 1024)
    return out


def sha256(tensor: torch.Tensor) -> str:
    return hashlib.sha256(tensor.cpu().view(torch.uint8).numpy().tobytes()).hexdigest()


def _record(case: Callable[[str], torch.Tensor]) -> tuple[str, Any]:
    try:
        found = case("cuda").cpu()
    except (triton.TritonError, RuntimeError) as error:
        return f"refused: {str(error)[-200:]}", np.zeros(0)
    return sha256(found), (found if found.itemsize > 2 else found.float()).numpy()


def record_all(cases: Mapping[str, Callable[[str], torch.Tensor]], description: str) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("file", type=Path)
    parser.add_argument("--arrays", type=Path)
    given = parser.parse_args()
    with multiprocessing.Pool(8) as pool:
        found = dict(zip(cases, pool.map(_record, cases.values(), 1), strict=True))
    given.file.write_text(json.dumps({name: x[0] for name, x in found.items()}, indent=1) + "\n")
    if given.arrays:
        np.savez_compressed(given.arrays, **{name: x[1] for name, x in found.items()})


CASES = {str(run): partial(result, run) for run in RUNS}

if __name__ == "__main__":
    record_all(CASES, __doc__)
