"""The kernel for Hopper's warp-group instructions; see `kernels/wgmma.cl`."""

from __future__ import annotations

from emugpu.backends.opencl.binding import FACTORS, Placements, layout_of, operand_types
from emugpu.backends.opencl.cuts import parts_of
from emugpu.backends.opencl.source import Defines
from emugpu.backends.opencl.table import level_words
from emugpu.backends.opencl.tensor import (
    LARGE_LOCAL_BYTES,
    PTX_FORMATS,
    Shape,
    Stored,
    format_of,
    initialiser,
    is_verbatim,
    stored_form,
)
from emugpu.devices.dialect import Dialect
from emugpu.plans.arithmetic import Staging
from emugpu.plans.opencl_kernel import TensorReduction, storage_type
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType

LINE_BYTES = 128
MOST_STAGES = 32
_BARRIER_BYTES = 1024
_GROUP_ROWS = 64  # of src, for four warps
_ELEMENT_TYPES = {1: 0, 2: 1, 4: 2}  # PTX's numbers for unsigned integers of so many bytes
_ROUNDED_TO_TF32 = 11


def shape_of(
    plan: Plan, dialect: Dialect, placements: Placements, reduction: TensorReduction
) -> Shape:
    gemm, strategy, size = (
        plan.gemm,
        plan.strategy,
        storage_type(plan.arithmetic.dot, "src").itemsize,
    )
    parts = parts_of(plan.arithmetic, gemm.k, reduction.split_k, LINE_BYTES // size)
    _, src = factors = [
        None if parts.terms is not None else _in_place(plan, placements, name) for name in FACTORS
    ]
    tile_n = src_rows = 16 * strategy.wg_n
    if tile_n == _GROUP_ROWS and (src is None or src.along_k):
        src_rows = min(tile_n, max(8, 1 << (gemm.n - 1).bit_length()))
    stage, unread = (src_rows + strategy.unroll_m) * LINE_BYTES, (tile_n - src_rows) * LINE_BYTES
    stages = strategy.slm_buffers * (tile_n + strategy.unroll_m) * LINE_BYTES // stage
    stages = min(stages, MOST_STAGES, (LARGE_LOCAL_BYTES - _BARRIER_BYTES - unread) // stage)

    defines: Defines = {"ITEM_M": 8, "RUN_M": 2, "STEP_M": 8, "SLICE_N": 2, "COLUMN_STEP": 8}
    defines |= _instruction(plan, factors) | _chunk_defines(plan, reduction)
    defines |= {
        "STAGES": stages,
        "SRC_ROWS": src_rows,
        "LOCAL_BYTES": f'"{_BARRIER_BYTES + stages * stage + unread}"',
        "C_RUNS": _stores_in_runs(plan, placements),
    }
    for side, name, stored in zip("AB", FACTORS, factors, strict=True):
        rounds = stored is not None and not is_verbatim(plan, name)
        defines[f"{side}_ELEMENT"] = f'"{_ROUNDED_TO_TF32 if rounds else _ELEMENT_TYPES[size]}"'
    # Three groups of four warps start with 168 registers each, and then trade them.
    directives = (".minnctapersm 1", *[".maxnreg 168"] * (strategy.wg_n == 8))
    items = 128 + 32 * strategy.wg_n
    return Shape("wgmma", defines, factors, parts, items, dialect.compute_units, directives)


def _in_place(plan: Plan, placements: Placements, factor: str) -> Stored | None:
    """The accelerator rounds f32 to tf32 as it loads. Only 16-bit factors may lie across k."""
    type_, staging = getattr(plan.problem, factor).type, getattr(plan.arithmetic, factor)
    rounds = type_ == DType.F32 and staging == Staging(rounding="tf32")
    stored = stored_form(plan, placements, factor)
    if stored is None or not (rounds or is_verbatim(plan, factor)):
        return None
    whole_boxes = factor == "src" or plan.strategy.unroll_m % 64 == 0
    return stored if stored.along_k or (type_.bits == 16 and whole_boxes) else None


def _instruction(plan: Plan, factors: list[Stored | None]) -> Defines:
    width, terms = plan.strategy.unroll_m, plan.arithmetic.dot.terms
    sums = width // 2
    formats = ".".join(PTX_FORMATS[format_of(plan, name)] for name in ("src", "weights"))
    across = [f", {int(x is not None and not x.along_k)}" for x in reversed(factors)]
    text = (
        f"{{.reg .pred p; setp.ne.u32 p, %{sums + 2}, 0; "
        f"wgmma.mma_async.sync.aligned.m64n{width}k{terms}.f32.{formats} "
        f"{{{', '.join(f'%{e}' for e in range(sums))}}}, %{sums}, %{sums + 1}, p, 1, 1"
        f"{''.join(across) if terms == 16 else ''};}}"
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
        "CHUNK_LEVEL": initialiser(words),
    }


def _stores_in_runs(plan: Plan, placements: Placements) -> bool:
    """Whether dst takes eight 16-bit outputs, or two of 32 bits, in one aligned store."""
    size, layout = plan.gemm.c_type.itemsize, layout_of(plan, "dst", placements["dst"])
    starts = (layout.offset, layout.j_step, *layout.batch_steps, plan.gemm.m * size)
    return size > 1 and layout.i_step == size and all(x % (32 // size) == 0 for x in starts)
