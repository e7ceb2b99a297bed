"""The defines that fit a sequential kernel to a plan's strategy and its operands' layouts."""

from __future__ import annotations

import math

from emugpu.backends.opencl.binding import (
    INPUTS,
    OperandStrides,
    Placements,
    operand_types,
    strides_of,
)
from emugpu.backends.opencl.packed import PACK_ROWS, PACK_VECS
from emugpu.backends.opencl.source import Defines, strategy_defines
from emugpu.devices.dialect import Dialect
from emugpu.devices.strategy import panel_depth, uses_slm
from emugpu.plans.launches import ceil_div, round_up
from emugpu.plans.opencl_kernel import KernelName, lanes_along_m
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType
from emugpu.problem.gemm_desc import is_transposed

# A work-item with more outputs than this cannot keep them in any device's registers.
_LARGEST_UNROLLED_TILE = 256


def tiling_defines(plan: Plan, dialect: Dialect, kernel: KernelName) -> Defines:
    strategy = plan.strategy
    defines = strategy_defines(strategy)
    defines |= {"M_FIRST": strategy.loop_order == "mnk", "DEPTH": panel_depth(strategy)}
    defines |= _TILINGS[kernel](plan, dialect)
    outputs = int(defines["ITEM_M"]) * int(defines["ITEM_N"])
    return defines | {"UNROLL_TILES": dialect.gpu and outputs <= _LARGEST_UNROLLED_TILE}


def _reference(plan: Plan, dialect: Dialect) -> Defines:
    defines: Defines = dict.fromkeys(("ITEM_M", "ITEM_N", "RUN_M", "STEP_M", "SLICE_N"), 1)
    defines |= {"COLUMN_STEP": 1, "BY_ROWS": plan.strategy.kind == "rows"}
    if defines["BY_ROWS"]:
        # Its strategy holds the problem's sizes, which must not reach the source.
        return defines | {"UNROLL_M": 1, "WG_N": 1}
    return defines | {"M_FIRST": not is_transposed(plan.problem.dst)}


def _direct(plan: Plan, dialect: Dialect) -> Defines:
    strategy = plan.strategy
    lanes = strategy.subgroup_size
    along_m = strategy.unroll_m % lanes == 0 or strategy.unroll_n % lanes != 0
    lanes_m, lanes_n = (lanes, 1) if along_m else (1, lanes)
    item_n = ceil_div(strategy.unroll_n, lanes_n)
    slice_n = math.gcd(item_n, 2)
    return {
        "LANES_M": lanes_m,
        "ITEM_M": ceil_div(strategy.unroll_m, lanes_m),
        "ITEM_N": item_n,
        "RUN_M": 1,
        "STEP_M": lanes_m,
        "SLICE_N": slice_n,
        "EACH_SLICE(X)": " ".join(f"X({column})" for column in range(0, item_n, slice_n)),
        "COLUMN_STEP": lanes_n,
        "SLM_A": strategy.slm_a,
        "SLM_B": strategy.slm_b,
        "SUB_GROUPS": lanes in dialect.sub_group_sizes,
        "BURST": 2 if dialect.gpu else 1,
        # Without panels the depth only sets how often the loop tests for the end of k.
        "DEPTH": panel_depth(strategy) if uses_slm(strategy) else 1024,
    }


def _pipelined(plan: Plan, dialect: Dialect) -> Defines:
    strategy, accumulator = plan.strategy, plan.arithmetic.accumulator
    lanes_m = lanes_along_m(strategy, accumulator)
    assert lanes_m is not None
    lanes_n = strategy.subgroup_size // lanes_m
    item_m, item_n = strategy.unroll_m // lanes_m, strategy.unroll_n // lanes_n
    run_m, run_n = (min(size, 16 // accumulator.itemsize) for size in (item_m, item_n))
    return {
        "LANES_M": lanes_m,
        "ITEM_M": item_m,
        "ITEM_N": item_n,
        "RUN_M": run_m,
        "STEP_M": lanes_m * run_m,
        "SLICE_N": run_n,
        "STEP_N": lanes_n * run_n,
        "COLUMN_STEP": 1,
    }


def _packed(plan: Plan, dialect: Dialect) -> Defines:
    strategy = plan.strategy
    return {
        "ITEM_M": strategy.unroll_m // 4,
        "ITEM_N": strategy.unroll_n // 8,
        "RUN_M": 4,
        "STEP_M": 16,
        "SLICE_N": 2,
        "COLUMN_STEP": 8,
        "BUFFERS_DEEP": strategy.slm_buffers,
        "PANELS_IN_FLIGHT": f'"{strategy.slm_buffers - 2}"',
        "PACK_ROWS": PACK_ROWS,
        "PACK_VECS": PACK_VECS,
    }


_TILINGS = {"reference": _reference, "direct": _direct, "pipelined": _pipelined, "packed": _packed}


def accumulator_kind(plan: Plan, kernel: KernelName) -> str:
    """The accumulator's type, or "DOT4" for 4-byte dot products with zero points subtracted last.

    A convolution's padding is 0 after the zero point is subtracted, which no byte may represent.
    """
    arithmetic = plan.arithmetic
    is_padded = plan.problem.window is not None and arithmetic.src.zero_point is not None
    keeps_bytes = arithmetic.accumulator == DType.S32 and not is_padded
    return "DOT4" if keeps_bytes and kernel in ("direct", "packed") else arithmetic.accumulator.name


def access_defines(
    plan: Plan, dialect: Dialect, placements: Placements, kernel: KernelName, run_m: int
) -> Defines:
    """Which dim of A and of B is contiguous, and which operands move four elements at a time.

    A CPU gains too little from either to be worth compiling a program for each layout.
    """
    gemm, strategy = plan.gemm, plan.strategy
    types = operand_types(plan)
    all_strides = {name: strides_of(plan, name, placements[name]) for name in types}
    whole_m = _multiples_of_4(gemm.m, round_up(strategy.block_m, strategy.unroll_m))
    whole_n = _multiples_of_4(gemm.n, round_up(strategy.block_n, strategy.unroll_n))
    whole_k = _multiples_of_4(gemm.k, plan.arithmetic.block_k)

    defines: Defines = {}
    for side, name, whole_rows in zip("AB", INPUTS, (whole_m, whole_n), strict=True):
        strides, size = all_strides[name], types[name].itemsize
        tuned = dialect.gpu and kernel in ("direct", "pipelined")
        tuned = tuned and not (name == "src" and plan.problem.window)
        along_k = tuned and strides.j_step == size
        if along_k:
            strides = strides._replace(i_step=strides.j_step, j_step=strides.i_step)
        vec4 = (whole_k if along_k else whole_rows) and _allows_vec4(strides, size)
        defines[f"{side}_ALONG_K"] = along_k
        defines[f"{side}_VEC4"] = tuned and kernel == "pipelined" and vec4
    aligned = all(
        _allows_vec4(all_strides[name], gemm.c_type.itemsize)
        for name in ("dst", "old")
        if name in types
    )
    return defines | {"C_VEC4": dialect.gpu and run_m % 4 == 0 and whole_m and aligned}


def _multiples_of_4(*sizes: int) -> bool:
    return all(size % 4 == 0 for size in sizes)


def _allows_vec4(strides: OperandStrides, size: int) -> bool:
    starts = (strides.offset, strides.j_step, *strides.batch_steps)
    return strides.i_step == size and all(start % (4 * size) == 0 for start in starts)
