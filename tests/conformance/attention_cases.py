"""Calls of attention that were recorded on an H100, and their operands."""

import hashlib
import json
import lzma
from functools import cache
from pathlib import Path

import numpy as np

from emugpu.problem.dtypes import DType


@cache
def recorded_cases():
    with lzma.open(Path(__file__).parents[1] / "data" / "h100_attention.jsonl.xz") as lines:
        return [json.loads(line) for line in lines]


def cost(case):
    """The multiply-adds of a case, where drawing one number counts as a hundred."""
    rows = case["h"] * case["lq"] * (3 if case["type"] == "f32" else 1) + 100 * case["hk"]
    return case["b"] * rows * case["lk"] * (case["d"] + case["dv"])


def sha256(array):
    return hashlib.sha256(np.ascontiguousarray(array).tobytes()).hexdigest()


def operands_of(case):
    """The query, key, value and mask."""
    state, type_ = np.random.RandomState(case["seed"]), DType(case["type"])
    b, h, hk, lq, lk, d, dv = (case[name] for name in ("b", "h", "hk", "lq", "lk", "d", "dv"))
    shapes = (b, h, lq, d), (b, hk, lk, d), (b, hk, lk, dv)
    query, key, value = (state.standard_normal(shape).astype(np.float32) for shape in shapes)
    query *= case["gain"]
    if case["mirror"]:  # the exact result is zero, so the card's shows its sums' last bits
        half = lk // 2
        value[:, :, half:] = 0
        key[:, :, lk - half :] = key[:, :, :half]
        value[:, :, lk - half :] = -value[:, :, :half]
        value *= 64
    tensors = [
        x.astype(type_.numpy)
        if layout == "h"
        else x.swapaxes(1, 2).astype(type_.numpy, order="C").swapaxes(1, 2)
        for x, layout in zip((query, key, value), case["layout"], strict=True)
    ]
    return *tensors, _mask(case["mask"], state, (b, h, lq, lk), type_)


def _mask(kind, state, shape, type_):
    b, h, lq, lk = shape
    if kind is None:
        return None
    if kind == "random":
        return state.random_sample((b, 1, lq, lk)) < 0.7
    if kind == "bias":
        return state.standard_normal((1, h, lq, lk)).astype(np.float32).astype(type_.numpy)
    padding = state.randint(0, lk // 2 + 1, (b, 1, 1, 1))
    i, j = np.indices((lq, lk))
    visible = j < lk - padding if kind == "right" else (padding <= j) & (j <= i + lk - lq)
    if kind == "lowest":
        return np.where(visible, 0, float(type_.limits.min)).astype(type_.numpy)
    return visible
