"""Configuring `kernels/wgmma.cl`, the kernel for Hopper's warp-group instructions."""

from __future__ import annotations

from emugpu.backends.opencl.binding import (
    INPUTS,
    Placements,
    operand_types,
    strides_of,
    varies_over_batch,
)
from emugpu.backends.opencl.ordered_table import level_words
from emugpu.backends.opencl.source import Defines, initializer
from emugpu.backends.opencl.split_k import partitions_of
from emugpu.backends.opencl.tensor_cores import (
    LARGE_LOCAL_BYTES,
    AlignedInput,
    TensorConfig,
    aligned_input,
    needs_no_conversion,
    ptx_format,
)
from emugpu.devices.dialect import Dialect
from emugpu.plans.arithmetic import Staging
from emugpu.plans.launches import round_up
from emugpu.plans.opencl_kernel import TensorReduction, element_bytes, group_tile, instruction_terms
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType

_LINE_BYTES = 128
_SECTOR_BYTES = 32
_MOST_STAGES = 32
_BARRIER_BYTES = 1024
_ROOM_BYTES = 8 * 16 * 80  # for `store_rows`
_GROUP_ROWS = 64  # the rows of src that one warp group multiplies
_ELEMENT_TYPES = {1: 0, 2: 1, 4: 2}  # TMA's element type for unsigned integers of each size
_ROUNDED_TO_TF32 = 11  # the element type that rounds f32 to tf32

# On an H100, copying a square's inputs loses at a side of 1000, and gains at 3000.
_LEAST_REALIGNING_ROWS, _LEAST_REALIGNED_BYTES = 2000, 2**23
_MOST_REALIGNED_BYTES = 2**30  # The copy is optional, and its buffer is kept.


def configure(
    plan: Plan, dialect: Dialect, placements: Placements, reduction: TensorReduction
) -> TensorConfig:
    gemm, strategy, size = plan.gemm, plan.strategy, element_bytes(plan.arithmetic.dot)
    splits = partitions_of(plan.arithmetic, gemm.k, reduction.split_k, _LINE_BYTES // size)
    _, src = inputs = [
        None if splits.gathered.size else _in_place(plan, placements, name) for name in INPUTS
    ]
    wide_stores = _allows_wide_stores(plan, placements)
    has_rows = strides_of(plan, "dst", placements["dst"]).i_step == gemm.c_type.itemsize == 2
    room = _ROOM_BYTES if has_rows and not wide_stores else 0

    defines: Defines = {"ITEM_M": 8, "RUN_M": 2, "STEP_M": 8, "SLICE_N": 2, "COLUMN_STEP": 8}
    defines |= _instruction(plan, inputs) | _chunk_defines(plan, reduction)
    defines |= _ring_defines(plan, src, room)
    defines |= {"ROOM_BYTES": room, "C_WIDE_STORES": wide_stores, "IN_TURN": reduction.in_turn}
    realigned = []
    for side, name, aligned in zip("AB", INPUTS, inputs, strict=True):
        rounds = aligned is not None and not needs_no_conversion(plan, name)
        defines[f"{side}_ELEMENT"] = f'"{_ROUNDED_TO_TF32 if rounds else _ELEMENT_TYPES[size]}"'
        if aligned is not None and _gains_by_realigning(plan, placements, name, aligned):
            realigned.append(name)
    return TensorConfig(
        "wgmma",
        defines,
        inputs,
        splits,
        items=128 + 32 * max(4, strategy.wg_n),
        most_groups=dialect.compute_units,
        # Three warp groups start with 168 registers each, and `setmaxnreg` then rebalances them.
        directives=(".minnctapersm 1", *[".maxnreg 168"] * (strategy.wg_n == 8)),
        realigned=realigned,
        in_turn=reduction.in_turn,
    )


def _ring_defines(plan: Plan, src: AlignedInput | None, room: int) -> Defines:
    tile_m, tile_n = group_tile(plan.strategy)
    multiplied = src_rows = max(tile_n, _GROUP_ROWS)
    if multiplied == _GROUP_ROWS and (src is None or src.along_k):
        src_rows = min(tile_n, max(8, 1 << (plan.gemm.n - 1).bit_length()))
    stage = (src_rows + tile_m) * _LINE_BYTES
    overhang = (multiplied - src_rows) * _LINE_BYTES  # multiplied but never loaded
    others = _BARRIER_BYTES + room + overhang
    stages = max(2, plan.strategy.slm_buffers * (tile_n + tile_m) * _LINE_BYTES // stage)
    stages = min(stages, _MOST_STAGES, (LARGE_LOCAL_BYTES - others) // stage)
    return {"STAGES": stages, "SRC_ROWS": src_rows, "LOCAL_BYTES": f'"{others + stages * stage}"'}


def _gains_by_realigning(
    plan: Plan, placements: Placements, name: str, aligned: AlignedInput
) -> bool:
    """TMA is slow on lines that start in the middle of a sector. A copy pays if the input is large
    and many tiles read it. The copy takes whole vecs."""
    gemm, size = plan.gemm, element_bytes(plan.arithmetic.dot)
    rows, other_rows = (gemm.m, gemm.n) if name == "weights" else (gemm.n, gemm.m)
    lines, line_bytes = (rows, size * gemm.k) if aligned.along_k else (gemm.k, size * rows)
    entries = gemm.batch if varies_over_batch(plan, placements, name) else 1
    return (
        (aligned.start | aligned.pitch) % _SECTOR_BYTES != 0
        and line_bytes % 16 == 0
        and other_rows >= _LEAST_REALIGNING_ROWS
        and lines * line_bytes >= _LEAST_REALIGNED_BYTES
        and entries * lines * round_up(line_bytes, _LINE_BYTES) <= _MOST_REALIGNED_BYTES
    )


def _in_place(plan: Plan, placements: Placements, name: str) -> AlignedInput | None:
    """TMA can round f32 to tf32 as it loads. Only 16-bit inputs may be strided along k."""
    type_, staging = getattr(plan.problem, name).type, getattr(plan.arithmetic, name)
    rounds = type_ == DType.F32 and staging == Staging(rounding="tf32")
    aligned = aligned_input(plan, placements, name)
    if aligned is None or not (rounds or needs_no_conversion(plan, name)):
        return None
    whole_boxes = name == "src" or plan.strategy.unroll_m % 64 == 0
    return aligned if aligned.along_k or (type_.bits == 16 and whole_boxes) else None


def _instruction(plan: Plan, inputs: list[AlignedInput | None]) -> Defines:
    width, terms = plan.strategy.unroll_m, instruction_terms(plan.arithmetic.dot)
    sums = width // 2
    formats = ".".join(ptx_format(plan, name) for name in ("src", "weights"))
    transposes = [f", {int(x is not None and not x.along_k)}" for x in reversed(inputs)]
    text = (
        f"{{.reg .pred p; setp.ne.u32 p, %{sums + 2}, 0; "
        f"wgmma.mma_async.sync.aligned.m64n{width}k{terms}.f32.{formats} "
        f"{{{', '.join(f'%{e}' for e in range(sums))}}}, %{sums}, %{sums + 1}, p, 1, 1"
        f"{''.join(transposes) if terms == 16 else ''};}}"
    )
    return {
        "INSTRUCTION": f'"{text}"',
        "EACH_SUM": ", ".join(f'"+f"(sums[{e}])' for e in range(sums)),
    }


def _chunk_defines(plan: Plan, reduction: TensorReduction) -> Defines:
    if reduction.chunks is None:
        return {"CHUNK": 0}
    words = level_words(reduction.chunks, DType.F32, DType.F32, list(operand_types(plan)), 0)
    return {
        "CHUNK": reduction.chunks.chunk or 0,
        "CHUNK_SCALES": len(reduction.chunks.scales),
        "CHUNK_LEVEL": initializer(words),
    }


def _allows_wide_stores(plan: Plan, placements: Placements) -> bool:
    """Whether dst takes eight 16-bit outputs, or two of 32 bits, in one aligned store."""
    size, strides = plan.gemm.c_type.itemsize, strides_of(plan, "dst", placements["dst"])
    starts = (strides.offset, strides.j_step, *strides.batch_steps, plan.gemm.m * size)
    return size > 1 and strides.i_step == size and all(x % (32 // size) == 0 for x in starts)
