"""What one hardware thread executes in its main loop.

oneDNN's kernels come with the instruction counts of their machine code. For any other strategy
the counts follow from the tile, and from how the OpenCL kernels load and stage it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from emugpu.devices.architecture import Architecture, architectures
from emugpu.devices.catalogue import KernelKey, recipes_for
from emugpu.devices.strategy import TILED_ORDERS, Strategy, slm_bytes, stage_depth, uses_slm
from emugpu.planning.plan import Plan
from emugpu.planning.selection import kernel_key

CELL_BYTES = {"f32": 4, "f16": 2, "int8": 1}
_LINE_BYTES = 128
_SECTOR_BYTES = 32
_WIDEST_LOAD = 16  # bytes per lane
_LOOP_INSTRUCTIONS = 12  # counters, addresses and the branch


class Factor(NamedTuple):
    """How A or B lies in memory."""

    itemsize: int
    along_k: bool
    in_quads: bool  # four neighbours can be loaded at once
    in_words: bool  # every row starts on a multiple of 4 bytes


class Stage(NamedTuple):
    """One thread's cycles on each unit, for one trip of the main loop."""

    math: float
    issue: float
    port: float  # the subslice's path to local memory and its first cache


class Kernel(NamedTuple):
    family: str
    depth: int  # terms of k in a stage
    whole: Stage
    edge: Stage  # for a partial tile
    tail_step: float | None  # a left-over term's cost in stages; None if k is padded
    barriers: int  # per stage
    lookahead: int  # stages between a load and its use
    register_bytes: int
    slm_bytes: int
    packs: bool = False  # a launch of its own copies A and B first


def kernel_of(plan: Plan) -> Kernel:
    gemm = plan.gemm
    key = kernel_key(plan.target.arch, gemm, plan.arithmetic.accumulator)
    a = _factor(gemm.a_type.itemsize, key.transa, gemm.lda, gemm.k if key.transa else gemm.m)
    b = _factor(gemm.b_type.itemsize, not key.transb, gemm.ldb, gemm.n if key.transb else gemm.k)
    return _kernel(key, plan.strategy, a, b)


def _factor(itemsize: int, along_k: bool, pitch: int, run: int) -> Factor:
    return Factor(itemsize, along_k, pitch % 4 == run % 4 == 0, pitch * itemsize % 4 == 0)


@lru_cache(maxsize=4096)
def _kernel(key: KernelKey, strategy: Strategy, a: Factor, b: Factor) -> Kernel:
    arch = architectures()[key.arch]
    if strategy.loop_order not in TILED_ORDERS:
        return _reference(arch, key.family, strategy)
    facts: Mapping[str, Any] = {}
    for recipe in recipes_for(key):
        if replace(recipe.strategy, block_k=strategy.block_k) == strategy:
            facts = recipe.facts
    if facts.get("loop_total"):
        return _counted(arch, key.family, strategy, facts, a.in_words and b.in_words)
    return _tiled(arch, key.family, strategy, a, b)


def _counted(
    arch: Architecture, family: str, strategy: Strategy, facts: Mapping[str, Any], aligned: bool
) -> Kernel:
    depth = facts["loop_k"]
    multiplies = sum(facts[f"loop_{name}"] for name in ("mad", "dp4a", "int_mul", "int_add"))
    math = strategy.unroll_m * strategy.unroll_n * depth / arch.multiply_adds_per_cycle[family]
    # A multiply on a narrow tile leaves lanes empty, but still takes its cycle.
    math = max(math, multiplies)
    rows = strategy.slm_a * strategy.unroll_m + strategy.slm_b * strategy.unroll_n
    moved = facts["loop_global_reply_bytes"] + rows * depth * CELL_BYTES[family]

    def stage(loop: str) -> Stage:
        others = facts[f"{loop}_total"] * depth / facts[f"{loop}_k"] - multiplies
        return Stage(math, math + max(0, others), moved / arch.slm_bytes_per_cycle)

    if aligned or not facts["unaligned_loop_total"]:
        whole, edge = stage("loop"), stage("edge_loop")
    else:
        whole = edge = stage("unaligned_loop")
    return Kernel(
        family,
        depth,
        whole,
        edge,
        tail_step=max(1 / depth, stage("ktail").issue / whole.issue / depth),
        barriers=2 * uses_slm(strategy),
        lookahead=1,
        register_bytes=arch.register_bytes,
        slm_bytes=strategy.slm_bytes,
    )


def _reference(arch: Architecture, family: str, strategy: Strategy) -> Kernel:
    """Each lane has a tile of its own, and gathers every term of it."""
    rows = 1 if strategy.loop_order == "rows" else strategy.unroll_m
    lanes, depth = strategy.subgroup_size, strategy.unroll_k
    loads = (rows + strategy.unroll_n) * depth
    math = rows * strategy.unroll_n * depth * max(1, lanes / arch.multiply_adds_per_cycle[family])
    stage = Stage(math, math + 3 * loads + 3, loads * (1 + lanes) / 2)
    return Kernel(family, depth, stage, stage, 1 / depth, 0, 0, 128 * lanes, 0)


def _tiled(arch: Architecture, family: str, strategy: Strategy, a: Factor, b: Factor) -> Kernel:
    lanes, depth, cell = strategy.subgroup_size, stage_depth(strategy), CELL_BYTES[family]
    rows, columns = strategy.unroll_m, strategy.unroll_n
    math = rows * columns * depth / arch.multiply_adds_per_cycle[family]
    packs = family == "int8" and strategy.slm_buffers > 1
    issue, port = math / (4 if packs else 1) + _LOOP_INSTRUCTIONS, 0.0
    if packs:
        reads = (rows + columns) * depth / (lanes * _WIDEST_LOAD)
        port += reads * lanes * _WIDEST_LOAD / arch.slm_bytes_per_cycle
    else:
        # The lanes form a grid over the tile, and each reads its own rows and columns.
        reads = 2 * (rows * columns / lanes) ** 0.5 * depth * cell / _WIDEST_LOAD
        port += reads * lanes * _WIDEST_LOAD / 2 / arch.slm_bytes_per_cycle
    issue += reads
    for factor, width, staged, sharers in (
        (a, rows, strategy.slm_a, strategy.wg_n),
        (b, columns, strategy.slm_b, strategy.wg_m),
    ):
        cells = width * depth / (sharers if staged else 1)
        piece = _WIDEST_LOAD if packs else 4 if factor.in_quads else 1
        strided = factor.along_k and not packs
        loads = cells / (lanes * piece)
        stores = staged * (cells / lanes if strided else loads)
        lines = cells * factor.itemsize / (_SECTOR_BYTES if strided else _LINE_BYTES)
        issue += 3 * loads + stores
        port += max(loads, lines) + max(stores, staged * cells * cell / arch.slm_bytes_per_cycle)
    stage = Stage(math, issue, port)
    sums = rows * columns * (2 if family == "f16" else 4)
    buffered = strategy.slm_buffers > 1
    return Kernel(
        family,
        depth,
        stage,
        stage,
        tail_step=None if buffered else 1 / depth,
        barriers=uses_slm(strategy) * (1 if buffered else 2),
        lookahead=max(0, strategy.slm_buffers - 1),
        register_bytes=min(arch.register_bytes, sums + 64 * 4 * lanes),
        slm_bytes=slm_bytes(strategy, cell),
        packs=packs,
    )
