"""The split-K that cuBLAS chooses by default, and how sure that is."""

from __future__ import annotations

import csv
import math
from functools import cache
from typing import NamedTuple

from emugpu.devices.architecture import DATA
from emugpu.devices.device import Device
from emugpu.devices.orders import is_dense, key_of, layout_of
from emugpu.planning.cublas.arithmetic import InputFormats
from emugpu.planning.cublas.classifier import FAMILIES, GemmShape, chances, surveyed_parts
from emugpu.planning.scaling import has_varying_params
from emugpu.plans.launches import ceil_div, round_up
from emugpu.problem.dtypes import FP8
from emugpu.problem.gemm_desc import GemmDesc
from emugpu.problem.problem import Problem
from emugpu.problem.tensor import TensorDesc

_LONGEST_K = 2**15


class SplitChoice(NamedTuple):
    """k index h goes to partition `(h // chunk) % parts`. `doubt` says why that may be wrong."""

    parts: int
    chunk: int | None
    why: str
    doubt: str | None = None
    is_recorded: bool = False  # for exactly this problem


def default_split(problem: Problem, device: Device, formats: InputFormats) -> SplitChoice:
    """The recorded split-K if there is one, or else that of the rules or the classifier."""
    key, card = key_of(problem), device.survey
    if formats.src == "int8":
        return SplitChoice(1, None, "integer sums are exact in any order")
    if problem.has_runtime_dims:
        why = "the split-K is chosen when the sizes are known"
        return SplitChoice(1, None, why, "cuBLAS's kernel depends on sizes that are not known yet")
    if card == "h100" and (recorded := _recorded_split(problem, formats)):
        return recorded
    if card is None or formats.src in ("tf32", "f32") or not is_aligned(problem):
        return SplitChoice(
            1, None, "no split-K", "cuBLAS may split k here; `emugpu probe` finds out"
        )
    if key.batch > 1:
        return SplitChoice(1, None, "no split-K, as for every batched product that was recorded")

    layout = layout_of(problem)
    family = "fp8" if formats.src in FP8 else f"{formats.src} kk" if layout == "kk" else layout
    shape = GemmShape(FAMILIES.index(family), key.m, min(key.k, _LONGEST_K), key.n, key.has_bias)
    if not key.m * key.n or shape.most_parts == 1:
        return SplitChoice(
            1, None, "no split-K, as for every product of such sizes that was recorded"
        )
    if formats.src in FP8 and has_varying_params(problem):
        return SplitChoice(
            1, None, "no split-K", "few products with such scales were recorded; none split"
        )
    as_surveyed = key.src == key.dst == ("bf16" if layout != "kk" else formats.src)
    as_surveyed &= key.k == shape.k and key.accumulate != "f16" and not problem.attrs.post_ops
    if as_surveyed and (parts := surveyed_parts(shape, card)):
        chunk = round_up(ceil_div(key.k, parts), shape.depth)
        return SplitChoice(parts, chunk, f"measured on an {card.upper()}")
    likely = chances(shape, card)
    parts = int(likely.argmax())
    why = f"a classifier trained on cuBLAS's choices on an {card.upper()} predicts "
    why += "no split-K" if parts == 1 else f"split-K into {parts} partitions"
    doubt = f"the chance that this plan's split-K is right is about {min(likely[parts], 0.99):.0%}"
    if key.k > _LONGEST_K:
        doubt = f"no k above {_LONGEST_K} was recorded"
    doubt = f"cuBLAS may split k here, and {doubt}"
    return SplitChoice(parts, round_up(ceil_div(key.k, parts), shape.depth), why, doubt)


def is_aligned(problem: Problem) -> bool:
    """Whether every row of src, the weights and dst is a multiple of 16 bytes."""
    gemm, src, weights, dst = GemmDesc(problem), problem.src, problem.weights, problem.dst
    # Quantized weights are converted into a dense copy, and a convolution's rows are gathered.
    of_inputs = [gemm.n if gemm.transb else gemm.k, gemm.k if gemm.transa else gemm.m]
    of_dst = [gemm.m]
    if problem.window is None:
        of_inputs += (gemm.ldb, *_batch_strides(src))
        of_dst += (gemm.ldc, *_batch_strides(dst))
        if weights.type == src.type:
            of_inputs += (gemm.lda, *_batch_strides(weights))
    return not (
        math.gcd(*of_inputs) * src.type.bits % 128 or math.gcd(*of_dst) * dst.type.bits % 128
    )


def _batch_strides(desc: TensorDesc) -> list[int]:
    return [desc.strides[dim] for dim in range(desc.ndim - 2) if desc.shape[dim] > 1]


def _recorded_split(problem: Problem, formats: InputFormats) -> SplitChoice | None:
    key = key_of(problem)
    usual_dst = "f32" if formats.src in FP8 else key.src
    plain = key.src == key.weights and key.dst == usual_dst and key.batch == 1
    if not plain or layout_of(problem) != "kk" or key.accumulate == "f16" or problem.attrs.post_ops:
        return None
    if not is_dense(problem) or problem.window or has_varying_params(problem):
        return None
    fast = formats.src in FP8 and key.accumulate != "strict"
    return _recorded().get((formats.src, key.m, key.k, key.n, key.has_bias, fast))


@cache
def _recorded() -> dict[tuple[object, ...], SplitChoice]:
    coarse = "this order was matched only at the precision of a 16-bit result"
    with (DATA / "cublas" / "h100_orders.csv").open(encoding="utf-8") as file:
        _, *rows = csv.reader(file)
    return {
        (row[0], *map(int, row[1:6])): SplitChoice(
            int(row[6]), int(row[7]), "measured on an H100", coarse if row[8] == "1" else None, True
        )
        for row in rows
    }
