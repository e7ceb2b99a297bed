"""What the two kernels for NVIDIA's tensor cores share; see `kernels/tensor.cl`."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from emugpu.backends.opencl.binding import (
    FACTORS,
    Placements,
    layout_of,
    operand_types,
    varies_by_entry,
)
from emugpu.backends.opencl.cuts import Parts
from emugpu.backends.opencl.numbers import pack_numbers
from emugpu.backends.opencl.schedule import Command, Schedule, whole_spans
from emugpu.backends.opencl.source import (
    ROUNDINGS,
    Defines,
    assemble,
    by_operand,
    epilogue_defines,
    numbered,
)
from emugpu.backends.opencl.table import MAX_SCALES, staging_words
from emugpu.devices.dialect import Dialect
from emugpu.plans.arithmetic import Staging
from emugpu.plans.launches import ceil_div, round_up
from emugpu.plans.opencl_kernel import storage_type
from emugpu.plans.plan import Plan

STRAND_BYTES = 16
LARGE_LOCAL_BYTES = 226 * 1024
"""What a patched program may have. The driver keeps 1 KB of Hopper's 227."""
PTX_FORMATS = {"f16": "f16", "bf16": "bf16", "tf32": "tf32", "f8_e4m3": "e4m3", "f8_e5m2": "e5m2"}

_LINE_BYTES = 128
_ALIGNMENT = 256
_REPACK_ROWS, _REPACK_ITEMS = 32, 256


class Stored(NamedTuple):
    """A factor that lies in lines of whole strands. The last four fields are its `place`."""

    along_k: bool
    start: int
    pitch: int
    entry_step: int
    entries: int


class Shape(NamedTuple):
    """How a kernel takes a plan. `factors` has None for one that must be repacked."""

    file: str
    defines: Defines
    factors: Sequence[Stored | None]
    parts: Parts
    items: int
    most_groups: int | None = None  # if work-groups stay, and take tiles in turn
    directives: tuple[str, ...] | None = None  # if the program must be patched


def format_of(plan: Plan, factor: str) -> str:
    assert plan.arithmetic.dot.factors is not None
    return plan.arithmetic.dot.factors[factor == "weights"]


def is_verbatim(plan: Plan, factor: str) -> bool:
    """Whether the stored elements are the factors."""
    staging, stored = getattr(plan.arithmetic, factor), getattr(plan.problem, factor).type
    return bool(staging == Staging() and stored == storage_type(plan.arithmetic.dot, factor))


def steady_terms(plan: Plan, factor: str) -> int:
    """Runs of this many terms share the zero point and the scale of their staging; 0 if all do."""
    staging = getattr(plan.arithmetic, factor)
    names = filter(None, (staging.zero_point, staging.scale))
    return math.gcd(*(plan.problem.attrs.group_along_k(name) for name in names))


def stored_form(plan: Plan, placements: Placements, factor: str) -> Stored | None:
    """None if the factor's layout rules out copying it in strands."""
    type_, placement = getattr(plan.problem, factor).type, placements[factor]
    if (factor == "src" and plan.problem.window) or (type_.bits == 4 and not placement.packed):
        return None
    layout, per_byte = layout_of(plan, factor, placement), 1 + placement.packed
    rows = plan.gemm.m if factor == "weights" else plan.gemm.n
    along_k = layout.j_step == type_.itemsize
    if not along_k and layout.i_step != type_.itemsize:
        return None
    pitch, lines = (layout.i_step, rows) if along_k else (layout.j_step, plan.gemm.k)
    unit = STRAND_BYTES * per_byte
    pitch = pitch if lines > 1 else unit
    if pitch <= 0 or any(x < 0 or x % unit for x in (layout.offset, pitch, *layout.batch_steps)):
        return None
    step = math.gcd(*layout.batch_steps) or unit
    pairs = zip(plan.problem.dst.shape[-3::-1], layout.batch_steps, strict=True)
    entries = 1 + sum((size - 1) * each for size, each in pairs) // step
    if entries >= 2**31 or max(pitch, step) >= 2**40:
        return None
    return Stored(along_k, layout.offset // per_byte, pitch // per_byte, step // per_byte, entries)


def tensor_schedule(plan: Plan, dialect: Dialect, placements: Placements, shape: Shape) -> Schedule:
    gemm, strategy, parts = plan.gemm, plan.strategy, shape.parts
    tile_m, tile_n = strategy.unroll_m * strategy.wg_m, strategy.unroll_n * strategy.wg_n
    tiles = ceil_div(gemm.m, tile_m) * ceil_div(gemm.n, tile_n) * gemm.batch
    count, terms = len(parts.ranges), gemm.k if parts.terms is None else len(parts.terms)
    groups = min(tiles * count, shape.most_groups or tiles * count)

    # The scratch buffer holds each work-group's tensor maps, the repacked factors and the parts.
    size = _ALIGNMENT * groups if shape.most_groups else 0
    pitch = round_up(terms * storage_type(plan.arithmetic.dot, "src").itemsize, _LINE_BYTES)
    places, repacking, repacked_entries = [], 0, 1
    for name, rows, stored in zip(FACTORS, (gemm.m, gemm.n), shape.factors, strict=True):
        if stored is None:
            entries = gemm.batch if varies_by_entry(plan, placements, name) else 1
            stored = Stored(True, size, pitch, rows * pitch, entries)
            size += round_up(entries * rows * pitch, _ALIGNMENT)
            repacking += ceil_div(rows, _REPACK_ROWS) * pitch // _LINE_BYTES
            repacked_entries = max(repacked_entries, entries)
        places.append(struct.pack("4q", *stored[1:]))
    values = (*places, struct.pack("4i", gemm.batch, count, terms, size // _ALIGNMENT))
    split_tiles = tiles if count > 1 else 0
    size += 4 * split_tiles * count * tile_m * tile_n
    counters = np.zeros(split_tiles * strategy.wg_m * strategy.wg_n)
    words: list[Any] = [
        np.ravel(parts.ranges),
        [] if parts.terms is None else parts.terms,
        counters,
    ]

    def commands() -> Iterator[Command]:
        spans = whole_spans(plan)
        if repacking:
            gws = repacking * _REPACK_ITEMS, 1, repacked_entries
            yield Command("repack", spans, gws, (_REPACK_ITEMS, 1, 1), values)
        yield Command("gemm", spans, (groups * shape.items, 1, 1), (shape.items, 1, 1), values)

    files = ("operands", "staging", "epilogue", "tensor", shape.file)
    last = (None, None, "long4", "long4", "int4")
    source = assemble(plan, dialect, _defines(plan, placements, shape), files, last)
    return Schedule(
        source._replace(directives=shape.directives),
        pack_numbers(plan, placements),
        len(operand_types(plan)),
        commands,
        size,
        np.concatenate(words).astype(np.int32).tobytes(),
    )


def initialiser(words: Sequence[int]) -> str:
    return f"{{{', '.join(map(str, words))}}}"


def _defines(plan: Plan, placements: Placements, shape: Shape) -> Defines:
    strategy, names, levels = (
        plan.strategy,
        list(operand_types(plan)),
        plan.arithmetic.reduction.levels,
    )
    defines = epilogue_defines(plan, unroll_tiles=True) | numbered("ROUND", ROUNDINGS)
    defines |= {
        "IS_PACKED(operand)": by_operand([int(placements[name].packed) for name in FACTORS]),
        "MAX_SCALES": MAX_SCALES,
        "UNROLL_TILES": True,
        "C_QUADS": False,
        "TERM_BYTES": storage_type(plan.arithmetic.dot, "src").itemsize,
        "UNROLL_M": strategy.unroll_m,
        "UNROLL_N": strategy.unroll_n,
        "WG_M": strategy.wg_m,
        "WG_N": strategy.wg_n,
        "SUMS": strategy.unroll_m * strategy.unroll_n // 32,
        "SPLIT": len(shape.parts.ranges) > 1,
        "GATHERS": shape.parts.terms is not None,
        "PARTS_EMPTY": "0u" if levels and levels[0].onto == "zero" else "EMU_SIGN",
    }
    for side, name, stored in zip("AB", FACTORS, shape.factors, strict=True):
        defines |= {
            f"{side}_IN_PLACE": stored is not None,
            f"{side}_ALONG_K": stored is None or stored.along_k,
            f"{side}_FORMAT": f"TYPE_{storage_type(plan.arithmetic.dot, name)}",
            f"{side}_VERBATIM": is_verbatim(plan, name),
            f"{side}_STEADY": shape.parts.terms is None and steady_terms(plan, name) % 16 == 0,
            f"{side}_STAGING": initialiser(staging_words(getattr(plan.arithmetic, name), names)),
        }
    return defines | shape.defines
