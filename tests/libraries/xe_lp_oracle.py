"""What a gemmstone kernel computes on Xe-LP, which has no virtual GPU, in plain NumPy.

It starts from a case's columns (the problem and its split) and shares no code with emugpu.
"""

from functools import reduce

import numpy as np
from oracle.arithmetic import BF16, chain, f32, fma, store


def result(case, entry, src, weights, old):
    """`src @ weights`, added to `old` unless that is None. Atomic sums are in ascending order."""
    dst = np.dtype({"f32": "f4", "f16": "f2", "bf16": BF16, "s32": "i4"}[case["dst"]])
    sums, k = _accumulator(case, entry), case["k"]
    a, b = (x.astype(np.int64 if sums == np.int32 else np.float32) for x in (src, weights))

    def thread(places):
        if sums == np.int32:
            return (a[:, places] @ b[places]).astype(sums)
        return chain(a[:, places], b[places], np.zeros((len(a), b.shape[1]), sums))

    def work_group(places):
        owners = (places - places[0]) // (case["k_chunk"] or case["k0"] or k) % case["wg_k"]
        return _added([thread(places[owners == each]) for each in range(case["wg_k"])], sums)

    def runs(length):
        return [np.arange(at, min(at + length, k)) for at in range(0, k, length)]

    if case["split"] == "global":
        parts = [store(work_group(each), dst) for each in runs(case["wg_k"] * case["k0"])]
        return _added([old] * (old is not None) + parts, dst)
    in_blocks = case["split"] == "none" and case["dst"] in ("f32", "f16")
    in_f16 = sums == np.float16 and (case["dst"] != "f32" or old is None)
    for places in runs(entry.block_k if in_blocks else k):
        x = work_group(places)
        if old is not None and sums == np.int32:
            x = _added([x, old], sums)
        elif old is not None:
            x = fma(f32(old), 1, f32(x), np.float16 if in_f16 else np.float32)
        old = x if x.dtype == dst else store(f32(x), dst)
    return old


def _accumulator(case, entry):
    if case["src"] in ("s8", "u8"):
        return np.int32
    name = {"f16": "f16", "any": entry.acc_type}.get(case["acc_mode"])
    return np.float16 if name == "f16" else np.float32


def _added(parts, type_):
    return reduce(lambda x, y: (x + y).astype(type_), (each.astype(type_) for each in parts))
