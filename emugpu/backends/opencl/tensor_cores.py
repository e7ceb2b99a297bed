"""The schedule that `wgmma` and `streamed` share; see `kernels/tensor_cores.cl`."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from emugpu.backends.opencl.binding import (
    INPUTS,
    Placements,
    operand_types,
    strides_of,
    varies_over_batch,
)
from emugpu.backends.opencl.call_info import pack_call_info
from emugpu.backends.opencl.ordered_table import MAX_SCALES, staging_words
from emugpu.backends.opencl.schedule import Command, Schedule, whole_spans
from emugpu.backends.opencl.source import (
    ROUNDINGS,
    Defines,
    assemble,
    by_operand,
    epilogue_defines,
    initializer,
    numbered,
    operand_number,
    strategy_defines,
)
from emugpu.backends.opencl.split_k import Partitions
from emugpu.devices.dialect import Dialect
from emugpu.plans.arithmetic import Staging
from emugpu.plans.launches import ceil_div, round_up
from emugpu.plans.opencl_kernel import element_bytes, group_tile, storage_type
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Level

LARGE_LOCAL_BYTES = 226 * 1024
"""The local memory that a patched program may use. The driver keeps 1 KB of Hopper's 227."""

_VEC_BYTES = 16
_LINE_BYTES = 128
_ALIGNMENT = 256
_MAP_BYTES = 2048
_REALIGNED_BYTES = 1024 * _VEC_BYTES  # by one work-group
_REPACK_ROWS, _REPACK_ITEMS = 32, 256


class AlignedInput(NamedTuple):
    """An input whose lines are 16-byte aligned. The last four fields are the kernel's `desc`."""

    along_k: bool
    start: int
    pitch: int
    entry_step: int
    entries: int


class TensorConfig(NamedTuple):
    """How a tensor-core kernel runs a plan. `inputs` has None for one that must be repacked."""

    file: str
    defines: Defines
    inputs: Sequence[AlignedInput | None]
    splits: Partitions
    items: int  # work-items in a work-group
    most_groups: int | None = None  # set if the kernel is persistent
    directives: tuple[str, ...] | None = None  # set if the program's PTX must be patched
    realigned: Sequence[str] = ()  # the inputs that are first copied, to a pitch of whole lines
    in_turn: bool = False  # whether one work-group sums all the partitions of a tile


def ptx_format(plan: Plan, name: str) -> str:
    assert plan.arithmetic.dot.factors is not None
    return plan.arithmetic.dot.factors[name == "weights"].removeprefix("f8_")


def needs_no_conversion(plan: Plan, name: str) -> bool:
    """Whether the tensor cores can take the input's elements with no conversion."""
    staging, type_ = getattr(plan.arithmetic, name), getattr(plan.problem, name).type
    return bool(staging == Staging() and type_ == storage_type(plan.arithmetic.dot, name))


def scale_group_size(plan: Plan, name: str) -> int:
    """How many elements along k share a zero point and a scale; 0 if all of them do."""
    staging = getattr(plan.arithmetic, name)
    params = filter(None, (staging.zero_point, staging.scale))
    return math.gcd(*map(plan.problem.attrs.group_along_k, params))


def aligned_input(plan: Plan, placements: Placements, name: str) -> AlignedInput | None:
    """The input where it lies, or None if its layout rules out aligned 16-byte copies."""
    type_, placement = getattr(plan.problem, name).type, placements[name]
    if (name == "src" and plan.problem.window) or (type_.bits == 4 and not placement.packed):
        return None
    strides, per_byte = strides_of(plan, name, placement), 1 + placement.packed
    rows = plan.gemm.m if name == "weights" else plan.gemm.n
    along_k = strides.j_step == type_.itemsize
    if not along_k and strides.i_step != type_.itemsize:
        return None
    pitch, lines = (strides.i_step, rows) if along_k else (strides.j_step, plan.gemm.k)
    unit = _VEC_BYTES * per_byte
    pitch = pitch if lines > 1 else unit
    if pitch <= 0 or any(x < 0 or x % unit for x in (strides.offset, pitch, *strides.batch_steps)):
        return None
    step = math.gcd(*strides.batch_steps) or unit
    pairs = zip(plan.problem.dst.shape[-3::-1], strides.batch_steps, strict=True)
    entries = 1 + sum((size - 1) * each for size, each in pairs) // step
    if entries >= 2**31 or max(pitch, step) >= 2**40:
        return None
    start = strides.offset // per_byte
    return AlignedInput(along_k, start, pitch // per_byte, step // per_byte, entries)


def tensor_schedule(
    plan: Plan, dialect: Dialect, placements: Placements, config: TensorConfig
) -> Schedule:
    gemm, strategy, splits = plan.gemm, plan.strategy, config.splits
    tile_m, tile_n = group_tile(strategy)
    tiles = ceil_div(gemm.m, tile_m) * ceil_div(gemm.n, tile_n) * gemm.batch
    count, packed_k = len(splits.ranges), splits.gathered.size or gemm.k
    tasks = tiles if config.in_turn else tiles * count
    groups = min(tasks, config.most_groups or tasks)

    # The scratch buffer holds the repacked inputs and the partial sums.
    size = 0
    element = element_bytes(plan.arithmetic.dot)
    descs, repacking, repacked_entries = [], 0, 1
    for name, rows, aligned in zip(INPUTS, (gemm.m, gemm.n), config.inputs, strict=True):
        if aligned is None or name in config.realigned:
            entries = gemm.batch if varies_over_batch(plan, placements, name) else 1
            along_k = aligned is None or aligned.along_k
            lines, length = (rows, packed_k) if along_k else (packed_k, rows)
            pitch = round_up(length * element, _LINE_BYTES)
            if aligned is None:
                repacking += ceil_div(rows, _REPACK_ROWS) * pitch // _LINE_BYTES
            else:
                repacking += ceil_div(lines * length * element, _REALIGNED_BYTES)
            aligned = AlignedInput(along_k, size, pitch, lines * pitch, entries)
            size += round_up(entries * lines * pitch, _ALIGNMENT)
            repacked_entries = max(repacked_entries, entries)
        descs.append(struct.pack("4q", *aligned[1:]))
    values = (*descs, struct.pack("4i", gemm.batch, count, packed_k, size // _ALIGNMENT))
    split_tiles = tiles if tasks > tiles else 0
    size += 4 * split_tiles * count * tile_m * tile_n
    counters = np.zeros(split_tiles * strategy.wg_m * strategy.wg_n)
    words = np.concatenate([np.ravel(splits.ranges), splits.gathered, counters]).astype(np.int32)
    table = bytes(_MAP_BYTES) + words.tobytes()

    def commands() -> Iterator[Command]:
        spans = whole_spans(plan)
        if repacking:
            gws = repacking * _REPACK_ITEMS, 1, repacked_entries
            yield Command("repack", spans, gws, (_REPACK_ITEMS, 1, 1), values)
        yield Command("gemm", spans, (groups * config.items, 1, 1), (config.items, 1, 1), values)

    files = ("operands", "dequantize", "epilogue", "tensor_cores", config.file)
    last = (None, None, "long4", "long4", "int4")
    source = assemble(plan, dialect, _defines(plan, placements, config), files, last)
    source = source._replace(directives=config.directives)
    return Schedule(source, pack_call_info(plan, placements), commands, size, table)


def _defines(plan: Plan, placements: Placements, config: TensorConfig) -> Defines:
    strategy, names = plan.strategy, list(operand_types(plan))
    gathers = config.splits.gathered.size > 0
    defines = epilogue_defines(plan, unroll_tiles=True) | numbered("ROUND", ROUNDINGS)
    defines |= strategy_defines(strategy) | {
        "IS_PACKED(operand)": by_operand([int(placements[name].packed) for name in INPUTS]),
        "MAP_BYTES": _MAP_BYTES,
        "MAX_SCALES": MAX_SCALES,
        "UNROLL_TILES": True,
        "C_VEC4": False,
        "ELEM_BYTES": element_bytes(plan.arithmetic.dot),
        "SUMS": strategy.unroll_m * strategy.unroll_n // 32,
        "SPLIT": len(config.splits.ranges) > 1,
        "GATHERS": gathers,
    }
    defines |= _combine_defines(plan, names)
    for side, name, aligned in zip("AB", INPUTS, config.inputs, strict=True):
        defines |= {
            f"{side}_IN_PLACE": aligned is not None and name not in config.realigned,
            f"{side}_REALIGNED": name in config.realigned,
            f"{side}_ALONG_K": aligned is None or aligned.along_k,
            f"{side}_FORMAT": f"TYPE_{storage_type(plan.arithmetic.dot, name)}",
            f"{side}_AS_STORED": needs_no_conversion(plan, name),
            f"{side}_ONE_GROUP": not gathers and scale_group_size(plan, name) % 16 == 0,
            f"{side}_STAGING": initializer(staging_words(getattr(plan.arithmetic, name), names)),
        }
    return defines | config.defines


def _combine_defines(plan: Plan, names: Sequence[str]) -> Defines:
    reduction = plan.kernel and plan.kernel.reduction
    assert reduction is not None
    level = reduction.split_k or Level()
    return {
        "SPLIT_INITIAL": "0u" if level.onto == "zero" else "EMU_SIGN",
        "SPLIT_BIAS": operand_number(names, "bias" if reduction.adds_bias else None),
        "PARTIAL_ROUNDING": f"ROUND_{level.stored_as or 'f32'}",
        "TOTAL_ROUNDING": f"ROUND_{level.type or 'f32'}",
    }
