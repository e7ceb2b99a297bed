"""What a gemmstone kernel computes, in plain NumPy.

It starts from a case's columns (the problem, the row and its split), the catalogue's file and the
operands. It shares no code with emugpu.
"""

import csv
import math
from functools import reduce
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
from oracle.arithmetic import BF16, chain, f32, fma, store
from oracle.units import unit_chain

import emugpu

with (Path(emugpu.__file__).parent / "devices/data/gemmstone/catalogue.csv").open() as file:
    ROWS = [
        SimpleNamespace(**{name: int(x) if x.isdigit() else x or 0 for name, x in row.items()})
        for row in csv.DictReader(file)
    ]

TYPES = {
    **{"f32": np.float32, "f16": np.float16, "bf16": BF16, "s32": np.int32},
    **{"s8": np.int8, "u8": np.uint8, "s4": ml_dtypes.int4, "u4": ml_dtypes.uint4},
    **{"f8_e4m3": ml_dtypes.float8_e4m3fn, "f8_e5m2": ml_dtypes.float8_e5m2},
}
GPUS = {
    "iris-xe-96": ("xe_lp", 96),
    **{"arc-mtl-128": ("xe_hpg", 128), "arc-140t": ("xe_hpg", 128)},
    **{"arc-a380": ("xe_hpg", 128), "arc-a770": ("xe_hpg", 512)},
    **{"max-1100": ("xe_hpc", 448), "max-1550": ("xe_hpc", 512)},
    **{"arc-140v": ("xe2", 64), "arc-b580": ("xe2", 160), "arc-b390": ("xe3", 96)},
}


def up(size, multiple):
    return -(-size // multiple) * multiple


def through(x, type_):
    return f32(np.asarray(x).astype(type_))


class Kernel:
    def __init__(self, case):
        self.case = case = SimpleNamespace(**case)
        self.row = row = ROWS[case.id]
        self.hw, self.eus = GPUS[case.device]
        self.integer = case.src in ("s8", "u8")
        self.grouped_scale = 0 < case.scale_group < case.k
        self.group = max(x * (0 < x < case.k) for x in (case.scale_group, case.zp_group))
        self.align = math.lcm(row.k_align, self.group or 1)
        self.scaled = bool(case.scale_group) and not self.grouped_scale
        self.binary = self.scaled or case.bias or case.post_op == "add"
        decompresses = case.src in ("f32", "f16", "bf16") and case.weights not in ("f32", case.src)
        self.sums = {"strict": "s32" if self.integer else "f32", "f16": "f16"}.get(case.acc_mode)
        if case.acc_mode == "any" and not self.binary:
            self.sums = row.acc_type
        self.sums = "f32" if decompresses else self.sums or "f32"

    def format(self):
        """The type that reaches the multiplier."""
        if not self.row.systolic:
            return "f32"
        if self.case.src == "f32":
            return "tf32" if self.row.a_type == "tf32" else "bf16"
        return "bf16" if self.case.src == "bf16" else "f16"

    def staged(self, src, weights, zero, scale):
        if self.integer:
            return src.astype(np.int64), weights.astype(np.int64)
        src, weights, format_ = f32(src), f32(weights) - f32(zero), self.format()
        scale = f32(scale if self.grouped_scale else 1)
        if format_ == "f16" and self.case.weights.startswith("f8"):  # the scale keeps its range
            digits, exponents = np.frexp(scale)
            return src, through(weights * np.ldexp(through(digits, "f2"), exponents), np.float16)
        if format_ == "f16":
            return src, through(weights * through(scale, np.float16), np.float16)
        if format_ == "bf16":
            return through(src, BF16), through(through(weights, BF16) * scale, BF16)
        return src, weights * scale

    def add(self, parts, type_=None):
        type_ = TYPES[type_ or self.sums]
        return reduce(lambda x, y: (x + y).astype(type_), (each.astype(type_) for each in parts))

    def thread(self, a, b):
        row, zero = self.row, np.zeros((len(a), b.shape[1]), TYPES[self.sums])
        if self.integer and self.sums == "s32":
            return (a @ b).astype(np.int32)
        if self.integer:
            period = row.k_op * row.k_chain
            runs = (a[:, at : at + period] @ b[at : at + period] for at in range(0, len(b), period))
            return self.add([zero, *runs])
        if row.systolic:
            format_ = self.format()
            dpas = SimpleNamespace(
                **{"terms": row.k_op, "fraction_bits": 28, "cut": "floor", "entry": "late"},
                **{"final": "nearest", "result_bits": 23, "least_exponent": -300},
                flushes=self.hw in ("xe_hpg", "xe_hpc") and format_ != "f16",
            )
            return unit_chain(np.ascontiguousarray(a), b.copy(), 0, dpas, (format_, format_))
        if row.dot_length == 8:
            c = [chain(a[:, lane::8], b[lane::8], zero) for lane in range(8)]
            return ((c[0] + c[4]) + (c[2] + c[6])) + ((c[1] + c[5]) + (c[3] + c[7]))
        return chain(a, b, zero)

    def work_group(self, a, b):
        case, places = self.case, np.arange(len(b))
        if case.wg_k == 1:
            return self.thread(a, b)
        run = up(-(-len(b) // case.wg_k), self.align) if case.split == "stream" else case.k0
        owners = places // case.k_chunk % case.wg_k if self.row.interleave else places // run
        return self.add(self.thread(a[:, owners == j], b[owners == j]) for j in range(case.wg_k))

    def cuts(self, i, j):
        """Where the k of dst[i, j] is cut among work-groups."""
        case, row = self.case, self.row
        if case.split == "global":
            return list(range(case.wg_k * case.k0, case.k, case.wg_k * case.k0))
        if case.split != "stream":
            return []
        (m, n), (i, j) = ((case.m, 1), (i, j)) if case.swapped else ((case.n, case.m), (j, i))
        wide, high = row.unroll_m * row.wg_m, row.unroll_n * row.wg_n
        gm, gn = -(-m // wide), -(-n // high)
        if row.c_interleave:
            phases = 64 // np.dtype(TYPES[case.dst]).itemsize
            gm, gn = gm + bool(m % 16) * -(-(wide + phases - 1) // wide), up(gn, phases)
        room = self.eus * ((896 if self.hw == "xe_lp" else 1024) // row.grf)
        room //= row.wg_m * row.wg_n
        short_m, short_n, letter = gm * gm <= 2 * room, gn * gn <= 2 * room, row.walk[0]
        if gm * gn > room and short_m != short_n:
            letter = "m" if short_m else "n"
        i, j = i // wide, j // high
        tile = (i + gm * j if letter == "m" else j + gn * i) - (gm * gn - case.stream_tiles)
        if tile < 0:
            return []
        k0, pad = case.k0, min(2 * case.k0, up(32, self.align))
        span = up(case.k - case.stream_slabs * k0, self.align) + pad
        marks = [v for v in range(1, span) if ((case.stream_tiles - tile) * span - v) % k0 == 0]
        marks += [span + slab * k0 for slab in range(case.stream_slabs)]
        return [v - pad for v in marks if 0 < v - pad < case.k]

    def steps(self, x, given, *, scaled=False, summed=False):
        """The stored result. The atomic sums may have taken in the scale and the old dst."""
        case = self.case
        adds_old, multiplies = case.post_op == "sum" and not summed, self.scaled and not scaled
        if not (multiplies or case.bias or case.post_op in ("relu", "add")):
            narrow = {"s32": "f" not in case.dst, "f16": case.dst != "f32"}
            if adds_old and narrow.get(self.sums):
                x, adds_old = self.add([x, f32(given.old) if self.integer else given.old]), 0
            if x.dtype == np.int32 and case.dst == "s32" and not adds_old:
                return x
        x = f32(x) * f32(given.scale[0]) if multiplies else f32(x)
        x = x + f32(given.bias) if case.bias else x
        x = fma(f32(given.old), 1, x, np.float32) if adds_old else x
        x = x + given.addend if case.post_op == "add" else x
        x = np.where(x > 0, x, 0) if case.post_op == "relu" else x
        x = x.astype(np.float16) if case.dst.startswith("f8") else x
        return store(x, np.dtype(TYPES[case.dst]))

    def result(self, given, cuts):
        """For outputs whose k is cut alike. Atomic sums are taken in ascending order."""
        case, row = self.case, self.row
        a, b = self.staged(given.src, given.weights, given.zero, given.scale)
        has_sum = case.post_op == "sum"
        listed = bool(self.scaled or case.bias), case.post_op in ("relu", "add")
        has_blocks = self.hw == "xe_lp" and case.split == "none" and case.dst in ("f32", "f16")
        if has_blocks and not any(listed) and case.k > row.block_k:
            return self.in_blocks(a, b, given.old if has_sum else None)
        parts = [self.work_group(a[:, i:j], b[i:j]) for i, j in pairwise([0, *cuts, case.k])]
        if not cuts:
            return self.steps(parts[0], given)
        narrower = np.dtype(TYPES[case.dst]).itemsize < np.dtype(TYPES[self.sums]).itemsize
        if not row.k_global and (narrower or (has_sum and listed[0])):
            return self.steps(self.add(parts), given)
        if row.k_global and self.scaled:
            parts = [f32(each) * f32(given.scale[0]) for each in parts]
        parts = [store(each, np.dtype(TYPES[case.dst])) for each in parts]
        total = self.add([given.old] * has_sum + parts, case.dst)
        return self.steps(total, given, scaled=bool(row.k_global), summed=True)

    def in_blocks(self, a, b, stored):
        case, length = self.case, self.row.block_k
        in_f16 = self.sums == "f16" and not (case.dst == "f32" and stored is not None)
        for at in range(0, case.k, length):
            x = self.thread(a[:, at : at + length], b[at : at + length])
            if stored is not None:
                x = fma(f32(stored), 1, f32(x), np.float16 if in_f16 else np.float32)
            stored = x.astype(TYPES[case.dst])
        return stored


def outputs(case, src, weights, options, rows, columns):
    """dst[rows][:, columns] of the last batch entry, for the arguments of `emugpu.matmul`."""
    kernel, expected = Kernel(case), np.zeros((len(rows), len(columns)), TYPES[case["dst"]])
    alike = {}
    for place in np.ndindex(expected.shape):
        alike.setdefault(tuple(kernel.cuts(rows[place[0]], columns[place[1]])), []).append(place)

    def last(array, height, default=0):
        """Its values at `columns`, repeated to `height` rows."""
        matrix = np.atleast_2d(default if array is None else array)
        matrix = matrix.reshape(-1, *matrix.shape[-2:])[-1]
        matrix = np.broadcast_to(matrix, (len(matrix), case["n"]))[:, columns]
        return np.repeat(matrix, height // len(matrix), axis=0)

    post_op = options.get("post_ops", [None])[0]
    given = SimpleNamespace(
        src=src.reshape(-1, *src.shape[-2:])[-1][rows],
        weights=last(weights, case["k"]),
        zero=last(options.get("zero_points", {}).get("weights"), case["k"]),
        scale=last(options.get("scales", {}).get("weights"), case["k"], 1),
        bias=last(options.get("bias"), 1),
        addend=last(getattr(post_op, "operand", None), 1),
        old=last(options.get("out"), case["m"])[rows],
    )
    with np.errstate(all="ignore"):
        for cuts, places in alike.items():
            at = tuple(np.transpose(places))
            expected[at] = kernel.result(given, cuts)[at]
    return expected
