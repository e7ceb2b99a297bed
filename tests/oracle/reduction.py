"""The sums that a `Staging`, a `Dot` and `Level`s describe, read from their definitions."""

from dataclasses import replace
from functools import reduce

import ml_dtypes
import numpy as np

from .arithmetic import chain, f32, fma, store
from .units import unit_chain

TYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16, "s32": np.int32}


def rounded(x, format_):
    if format_ in ("tf32", "tf32_away"):
        bits = x.view(np.uint32)
        on_a_tie = 1 if format_ == "tf32_away" else bits >> 13 & 1
        nearest = ((bits + 0xFFF + on_a_tie) & 0xFFFFE000).view(np.float32)
        return np.where(np.isnan(x), x, nearest)
    return f32(x.astype(TYPES[format_]))


def staged(values, staging, params, in_integers):
    """`params` holds each scale and zero point, spread to its tensor's shape."""
    if in_integers:
        return values.astype(np.int64) - params.get(staging.zero_point, np.int8(0)).astype(np.int64)
    x = rounded(f32(values) - f32(params.get(staging.zero_point, 0)), staging.difference_rounding)
    if staging.scale is not None:
        x = x * rounded(f32(params[staging.scale]), staging.scale_rounding)
    return rounded(x, staging.rounding)


def summed(src, weights, dot, levels, params, old, start=0, first_tile=1):
    """The finished sums of staged matrices, as f32 or s32.

    `old` is what dst held. The chain that has the first term begins at `start`. `params` has
    the scales, and the bias if a level starts from it.
    """

    def sum_of(terms, levels):
        if not levels:
            begin = start if 0 in terms[:1] else 0
            if short := len(terms) % first_tile:
                begin = _chain(src[:, terms[:short]], weights[terms[:short]], dot, begin)
            rest = terms[short:]
            return _chain(src[:, rest], weights[rest], dot, begin), str(dot.accumulator)
        level, parts = levels[0], _parts(terms, levels[0])
        onto = "nothing" if level.onto == "bias" and 0 not in terms[:1] else level.onto
        sums = [(part, *sum_of(part, levels[1:])) for part in parts]
        if level.buffers > 1 or level.last_leads or level.inner_buffers:
            leading = [[sums.pop()]] if level.last_leads else []
            buffers = leading + [sums[first :: level.buffers] for first in range(level.buffers)]
            sums = [gathered(buffer, level, level.inner_buffers) for buffer in buffers if buffer]
            level = replace(level, scales=(), stored_as=None)
        return added(sums, level, onto)

    def gathered(sums, level, counts):
        if counts:
            buffers = [sums[first :: counts[0]] for first in range(counts[0])]
            sums = [gathered(buffer, level, counts[1:]) for buffer in buffers if buffer]
            level = replace(level, scales=(), stored_as=None)
        return [], *added(sums, level, "nothing")

    def added(sums, level, onto):
        total = None
        for part, t, type_ in sums:
            type_, first = str(level.type or type_), part[:1] if len(part) else [0]
            scales = [
                f32(params[x][:, first] if x == "src_scale" else params[x][first])
                for x in level.scales
            ]
            if total is None and onto != "nothing":
                initial = {**params, "dst": old, "zero": np.zeros_like(t)}[onto]
                total = _as_sum(np.broadcast_to(initial, t.shape), type_)
                if level.beta != 1:  # The first addition is a fused multiply-add.
                    t = reduce(np.multiply, scales, f32(t))
                    t = rounded(t, level.stored_as) if level.stored_as else t
                    total = rounded(fma(total, np.float32(level.beta), t, np.float32), type_)
                    continue
            total = _join(total, t, scales, level, type_)
        return total, type_

    with np.errstate(all="ignore"):
        return sum_of(np.arange(src.shape[1]), levels)[0]


def _chain(src, weights, dot, start):
    start = np.broadcast_to(start, (len(src), weights.shape[1]))
    if dot.kind == "integer":
        return (src @ weights + start).astype(np.int32)
    if dot.kind == "fma":
        return f32(chain(src, weights, f32(start), TYPES[dot.accumulator]))
    return unit_chain(src, weights, start, dot.adder, dot.factors, dot.accumulator == "f16")


def _parts(terms, level):
    if level.cuts is not None:
        return np.split(terms, [cut for cut in level.cuts if cut < len(terms)])
    chunk = (
        level.chunk or -(-max(-(-len(terms) // level.parts), 1) // level.multiple) * level.multiple
    )
    if level.remainder is not None:
        unroll, step, least = level.remainder
        whole = len(terms) // unroll * unroll if len(terms) >= least else 0
        cuts = [*range(0, whole, chunk), *range(whole, len(terms), step)]
        return np.split(terms, cuts[1:])
    count = level.parts or max(-(-len(terms) // chunk), 1)
    return [terms[np.arange(len(terms)) // chunk % count == part] for part in range(count)]


def _as_sum(x, type_):
    if type_ != "s32":
        return rounded(f32(x), type_)
    return x if x.dtype == np.int32 else store(x, np.dtype(np.int32))


def _join(total, t, scales, level, type_):
    if type_ != "s32" or scales or level.stored_as:
        t = f32(t)
    is_fused = level.fused and scales and total is not None
    for scale in scales[:-1] if is_fused else scales:
        t = t * scale
    if is_fused:
        return rounded(fma(t, scales[-1], total, np.float32), type_)
    if level.stored_as:
        t = rounded(t, level.stored_as)
    if total is None:
        return _as_sum(t, type_)
    return total + _as_sum(t, type_) if type_ == "s32" else rounded(total + t, type_)
