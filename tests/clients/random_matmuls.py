"""Seeded random matmuls of the kinds that users bring to oneDNN, as `emugpu.matmul`'s arguments.

Recorded hashes refer to these by seed, so any change here needs a new recording.
"""

import math
import random
from typing import Any, NamedTuple

import numpy as np

import emugpu
from emugpu.problem.dtypes import DType

DEVICES = ("arc-b580", "arc-140v", "arc-b390", "max-1550", "arc-a770")

# Each table gives the weight of each choice.
KINDS = {
    **{"f32": 16, "f16": 18, "bf16": 12, "int8": 13, "fp8": 6},
    **{"quantized weights": 23, "grouped integers": 10, "grouped fp8 or fp4": 2},
}
# The ranges of M, K and N.
SHAPES = {
    ((1, 200), (1, 700), (1, 300)): 26,
    ((1, 1), (128, 4096), (16, 1024)): 14,
    ((16, 1024), (128, 4096), (1, 1)): 3,
    ((2, 64), (256, 4096), (64, 1024)): 22,
    ((2, 128), (1024, 8192), (8, 128)): 12,
    ((128, 700), (128, 2048), (128, 700)): 16,
    ((640, 1400), (96, 1100), (640, 1400)): 7,
}
ACTIVATIONS = {
    **{("relu",): 12, ("gelu_erf",): 6, ("gelu_tanh",): 6, ("swish",): 6, ("logistic",): 3},
    **{("tanh",): 3, ("relu", 0.1): 2, ("clip", -1, 1.5): 2, ("linear", 0.3, 0.7): 2},
    **{("hardswish",): 1, ("hardsigmoid",): 1, ("elu", 0.9): 1, ("mish",): 1, ("exp",): 1},
    **{("soft_relu",): 1, ("swish", 1.702): 1, ("linear", 0.125, 0): 1, ("square",): 0.5},
    **{("abs",): 0.5, ("sqrt",): 0.5, ("log",): 0.5, ("pow", 0.5, 3): 0.5, ("round",): 0.5},
}
BINARIES = {"add": 10, "mul": 5, "sub": 1, "div": 1, "max": 1, "min": 1, "gt": 0.3}
FP8 = {"f8_e4m3": 2, "f8_e5m2": 1}
INT8 = {"s8": 3, "u8": 2}


class Case(NamedTuple):
    device: str
    src: np.ndarray
    weights: np.ndarray
    keywords: dict[str, Any]


def case(seed):
    return _Builder(seed).case(DEVICES[seed % len(DEVICES)])


class _Builder:
    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)

    def pick(self, table):
        return self.random.choices(list(table), list(table.values()))[0]

    def chance(self, probability):
        return self.random.random() < probability

    def case(self, device):
        kind = self.pick(KINDS)
        src, weights, dst, group = self.types(kind)
        is_4bit = DType(weights).bits == 4
        is_quantized = kind not in ("f32", "f16", "bf16", "int8")
        transposes_src = self.chance(0.05 if is_quantized else 0.2)
        transposes_dst = self.chance(0.02 if is_quantized else 0.08)
        asymmetric = kind == "grouped integers" and self.chance(0.8 if weights == "u4" else 0.05)
        # The most multiply-adds. What tends to go to a reference kernel is kept small.
        most = 1.2e9 if self.chance(0.1) else 2e8 if kind == "f32" or is_quantized else 5e8
        if is_quantized and (transposes_src or transposes_dst or group == 16):
            most = 2e6
        most = 2e6 if asymmetric and not is_4bit else most
        src_batch, weights_batch = self.batches()
        batch = np.broadcast_shapes(src_batch, weights_batch)
        m, k, n = self.sizes(most / math.prod(batch), group or 1 + is_4bit, 1 + is_4bit)

        keywords = {"scales": {}, "zero_points": {}}
        shapes = {"src": (*src_batch, m, k), "weights": (*weights_batch, k, n)}
        self.quantize(keywords, kind, shapes, (src, weights, dst), group, asymmetric)
        self.modes(keywords, kind, src)
        shape = (*batch, m, n)
        self.epilogue(keywords, shape, src, dst)
        keywords["out"] = self.laid_out(self.values(shape, dst), transposes_dst)
        src_values = self.values(shapes["src"], src)
        size = 1 if DType(weights).bits <= 8 else k**-0.5
        weights_values = self.values(shapes["weights"], weights, size)
        src_values = self.laid_out(src_values, transposes_src)
        return Case(device, src_values, self.laid_out(weights_values, self.chance(0.55)), keywords)

    def types(self, kind):
        """Those of src, the weights and dst, and the size of the groups along k."""
        group = self.pick({32: 4, 64: 3, 128: 6, 256: 1, 16: 0.3, 96: 0.2})
        if kind == "f32":
            return kind, kind, self.pick({"f32": 30, "f16": 1, "bf16": 1}), 0
        if kind in ("f16", "bf16"):
            return kind, kind, self.pick({kind: 60, "f32": 36, "f8_e4m3": 2, "s8": 2}), 0
        if kind == "int8":
            dst = self.pick({"s32": 4, "f32": 3, "f16": 2, "bf16": 1, "s8": 2, "u8": 2})
            return self.pick(INT8), self.pick({"s8": 9, "u8": 1}), dst, 0
        wide = self.pick({"f16": 5, "bf16": 2, "f32": 3})
        if kind == "fp8":
            return self.pick(FP8), self.pick(FP8), self.pick({wide: 4, self.pick(FP8): 1}), 0
        if kind == "grouped fp8 or fp4":
            narrow = self.pick({"f8_e4m3": 3, "f4_e2m1": 1})
            return narrow, narrow, wide, 32 if narrow == "f4_e2m1" else self.pick({32: 1, 128: 1})
        if kind == "grouped integers":
            return "s8", self.pick({"u4": 5, "s4": 2, "s8": 3}), wide, group
        src = self.pick({"f16": 14, "bf16": 5, "f32": 1})
        weights = self.pick({"u4": 8, "s4": 4, "s8": 4, "u8": 2, self.pick(FP8): 2})
        is_grouped = self.chance(0.85 if DType(weights).bits == 4 else 0.3)
        return src, weights, self.pick({src: 3, "f32": 1}), group * is_grouped

    def batches(self):
        """The batch dims of src and of the weights."""
        one, other = self.random.randint(2, 5), self.random.randint(2, 3)
        return self.pick(
            {
                **{((), ()): 76, ((one,), (one,)): 9, ((one,), (1,)): 8, ((1,), (one,)): 1},
                **{((one, other),) * 2: 3, ((one, other), (1, 1)): 2, ((one, other), (one, 1)): 1},
            }
        )

    def sizes(self, most, k_step, n_step):
        ranges, multiple = self.pick(SHAPES), self.pick({1: 3, 8: 1, 16: 2, 64: 4})
        sizes = [low * (high / low) ** self.random.random() for low, high in ranges]
        shrink = min(1, most / (max(sizes[0], 16) * sizes[1] * max(sizes[2], 16))) ** (1 / 3)
        steps = (multiple if self.chance(0.6) else 1, multiple, multiple)
        m, k, n = (
            max(1, round(size * shrink)) if size < step else math.ceil(size * shrink / step) * step
            for size, step in zip(sizes, steps, strict=True)
        )
        return m, math.ceil(k / k_step) * k_step, math.ceil(n / n_step) * n_step

    def values(self, shape, type_, size=1.0):
        type_ = DType(type_)
        if type_.is_float:
            return (self.rng.standard_normal(shape, np.float32) * size).astype(type_.numpy)
        low, high = max(type_.limits.min, -999), min(type_.limits.max, 999)
        return self.rng.integers(low, high + 1, shape, np.int16).astype(type_.numpy)

    def scales(self, shape, type_, size):
        return (self.rng.uniform(0.5, 1.5, shape) * size).astype(DType(type_).numpy)

    def laid_out(self, array, transposed):
        """The same values, perhaps column-major, and sometimes with a longer pitch."""
        array = array.mT if transposed else array
        extra = self.pick({0: 85, 1: 4, 2: 2, 3: 2, 8: 4, 64: 3})
        extra += extra % 2 * (array.dtype.name in ("int4", "uint4", "float4_e2m1fn"))
        wider = np.zeros((*array.shape[:-1], array.shape[-1] + extra), array.dtype)
        view = wider[..., : array.shape[-1]]
        view[...] = array
        return view.mT if transposed else view

    def quantize(self, keywords, kind, shapes, types, group, asymmetric):
        scales, points, (src, weights, dst) = keywords["scales"], keywords["zero_points"], types
        (*src_batch, m, k), (*weights_batch, _, n) = shapes["src"], shapes["weights"]
        spread = {"s8": 74, "u8": 100, "s4": 5, "u4": 6}
        src_size, weights_size = 1 / spread.get(src, 1), k**-0.5 / spread.get(weights, 1)
        per_row, grouped = (*src_batch, m, 1), (*weights_batch, k // (group or k), n)
        if kind in ("f32", "f16", "bf16"):
            if self.chance(0.08):
                scales[self.pick({"src": 1, "weights": 1})] = self.scales((), "f32", 1)
        elif kind in ("int8", "fp8"):
            if dst != "s32" and self.chance(0.85):
                scales["src"] = self.scales(self.pick({(): 3, per_row: 1}), "f32", src_size)
                scales["weights"] = self.scales(self.pick({(): 1, (n,): 2}), "f32", weights_size)
            if kind == "int8" and self.chance(0.5 if src == "u8" else 0.1):
                points["src"] = np.int32(self.random.randint(2, 127))
            if kind == "int8" and self.chance(0.8 if weights == "u8" else 0.06):
                points["weights"] = self.rng.integers(2, 128, self.pick({(): 3, (n,): 1}), np.int32)
        elif kind == "grouped fp8 or fp4":
            type_ = "e8m0" if group == 32 else "f32"
            scales["src"] = self.scales((*src_batch, m, k // group), type_, 1)
            blocks = (*grouped[:-1], n // 128) if group == 128 and n % 128 == 0 else grouped
            scales["weights"] = self.scales(blocks, type_, weights_size)
        else:
            type_ = self.pick({src if "f16" in src else "f16": 4, "f32": 1})
            shape = grouped if group else self.pick({(n,): 6, (): 1})
            scales["weights"] = self.scales(shape, type_, weights_size)
            if kind == "grouped integers":
                shape_of_src = self.pick({(*src_batch, m, k // group): 2, per_row: 1})
                scales["src"] = self.scales(shape_of_src, type_, src_size)
            elif weights[0] in "su":
                asymmetric = self.chance(0.85 if weights[0] == "u" else 0.1)
            if asymmetric:
                type_ = self.pick({weights: 1, weights[0] + "8": 1})
                values = self.values(shape, weights).astype(np.int16).astype(DType(type_).numpy)
                points["weights"] = 8 if self.chance(0.2) and weights == "u4" else values
        if DType(dst).bits == 8 and self.chance(0.8):
            scales["dst"] = self.scales((), "f32", 0.03)
            if src in INT8 and self.chance(0.5):
                points["dst"] = np.int32(self.random.randint(2, 100))

    def modes(self, keywords, kind, src):
        if kind == "f32" and self.chance(0.45):
            keywords["fpmath"] = self.pick({"tf32": 6, "bf16": 2, "f16": 1, "any": 1})
        elif kind == "quantized weights" and src != "f32" and self.chance(0.5):
            keywords["fpmath"] = src
        elif kind == "grouped integers" and self.chance(0.3):
            keywords["fpmath"] = "f16"
        if self.chance(0.05):
            keywords["deterministic"] = True
        if self.chance(0.03):
            keywords["accumulate"] = self.pick({"relaxed": 1, "any": 1, "f32": 1})

    def epilogue(self, keywords, shape, src, dst):
        wide = dst if "f16" in dst else src if "f16" in src else "f32"
        broadcasts = {shape: 5, shape[-1:]: 4, (*shape[:-1], 1): 1, (): 0.5, shape[-2:]: 1}
        if self.chance(0.35):
            type_ = self.pick({wide: 3, "f32": 1, "s32": src in INT8 and "f" not in dst})
            keywords["bias"] = self.values(self.pick({shape[-1:]: 9, shape: 1}), type_)
        ops = keywords["post_ops"] = []
        for _ in range(self.pick({0: 55, 1: 30, 2: 11, 3: 4})):
            kind = self.pick({"eltwise": 50, "binary": 28, "sum": 20, "prelu": 2})
            operand = self.values(self.pick(broadcasts), self.pick({wide: 3, "f32": 1}))
            if kind == "eltwise":
                ops.append(emugpu.Eltwise(*self.pick(ACTIVATIONS)))
            elif kind == "binary":
                ops.append(emugpu.Binary(self.pick(BINARIES), operand))
            elif kind == "prelu":
                ops.append(emugpu.PRelu(self.values(shape[-1:], "f32")))
            elif not any(isinstance(op, emugpu.Sum) for op in ops):
                ops.append(emugpu.Sum(self.pick({1.0: 4, 0.5: 0.5, 0.3: 0.5})))
