"""What one hardware thread executes.

oneDNN 2.3's kernels come with the instruction counts of their machine code, and an edited strategy
scales those of the nearest. On other GPUs the counts follow from the tile, and from how the
OpenCL kernels load, stage and store it.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from math import log2
from typing import Any, NamedTuple

from emugpu.backends.opencl import choice
from emugpu.devices.architecture import Architecture, architectures
from emugpu.devices.catalogue import KernelKey, Recipe, recipes_for
from emugpu.devices.strategy import Strategy, slm_bytes, stage_depth, tiles_of, uses_slm
from emugpu.planning.onednn2.selection import kernel_key
from emugpu.plans.launches import ceil_div, round_up
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType

_CELL_BYTES = {"f32": 4, "f16": 2, "int8": 1}
_VECTOR_BYTES = 16  # the most that a lane moves at once
_QUAD = 4
_LINE_BYTES = 128
_LINES_PER_CYCLE = 4
_READ_SLOTS = 2  # a read of local memory is issued, and later written back
_STRIP_TERMS = {"f32": 16, "f16": 8, "int8": 16}  # how far neighbouring lanes go along k
_USUAL_SPARE_REGISTERS = 72  # per lane, beside the sums, where the catalogue has no count
_MOST_LOOKAHEAD = 4


class Factor(NamedTuple):
    """How A or B lies in memory."""

    itemsize: float
    along_k: bool
    in_quads: bool  # four neighbours can be loaded at once
    in_words: bool  # every row starts on a multiple of 4 bytes


class Stage(NamedTuple):
    """One thread's trip through the main loop.

    The port is the subslice's path to its local memory and first cache.
    """

    math_cycles: float
    other_instructions: float
    port_cycles: float
    # Copying the next panel comes after the multiplying, and does not overlap with it.
    loads: float = 0
    copy_port_cycles: float = 0


class Kernel(NamedTuple):
    family: str
    depth: int  # terms of k in a stage
    whole: Stage
    edge: Stage  # for a partial tile
    register_bytes: int
    slm_bytes: int = 0
    tail_step: float | None = None  # a left-over term's cost in stages; None if k is padded
    barriers: int = 0  # per stage
    lookahead: int = 0  # stages between a load and its use
    run: int = 1  # neighbouring outputs that one lane holds
    packs: bool = False  # a launch of its own copies A and B first
    parts: int = 1  # work-groups that share a tile's k
    sharers: int = 1  # threads of a work-group that share it
    streams: bool = False  # stream-k spreads the last round over all subslices
    joins: bool = False  # a launch of its own finishes the sums
    startup_cycles: float = 0
    least_cycles: float = 0  # of the whole launch, by the library's own estimate


def kernel_of(plan: Plan) -> Kernel:
    gemm = plan.gemm
    key = kernel_key(plan.target.arch, gemm, plan.arithmetic.accumulator)
    a = _factor(gemm.a_type.bits / 8, key.transa, gemm.lda, gemm.k if key.transa else gemm.m)
    b = _factor(gemm.b_type.bits / 8, not key.transb, gemm.ldb, gemm.n if key.transb else gemm.k)
    if plan.problem.window is not None:
        b = b._replace(in_quads=False)
    return _kernel(key, choice.kernel_of(plan), tiles_of(plan.strategy), a, b)


def _factor(itemsize: float, along_k: bool, pitch: int, length: int) -> Factor:
    return Factor(
        itemsize, along_k, pitch % _QUAD == length % _QUAD == 0, pitch * itemsize % 4 == 0
    )


@lru_cache(maxsize=4096)
def _kernel(
    key: KernelKey, scheme: choice.ChainKernel, strategy: Strategy, a: Factor, b: Factor
) -> Kernel:
    arch, family = architectures()[key.arch], key.family
    if scheme == "reference":
        return _reference(arch, family, strategy)
    if counted := [each for each in recipes_for(key) if each.facts.get("loop_total")]:
        nearest = min(counted, key=lambda each: _distance(each.strategy, strategy))
        return _counted(arch, family, strategy, nearest, a.in_words and b.in_words)
    known = (x.facts for x in recipes_for(key) if not any(_distance(x.strategy, strategy)))
    facts: Mapping[str, Any] = next(known, {})

    lanes, depth = strategy.subgroup_size, stage_depth(strategy)
    sums = ceil_div(strategy.unroll_m * strategy.unroll_n, lanes * (2 if family == "f16" else 1))
    registers = round_up(facts.get("registers") or sums + _USUAL_SPARE_REGISTERS, 8)
    if scheme == "packed":
        stage, run = _packed_stage(arch, strategy), _QUAD
    elif scheme == "pipelined":
        stage, run = _pipelined_stage(arch, family, strategy, a, b)
    else:
        stage, run = _direct_stage(arch, family, strategy), 1
    is_direct = scheme == "direct"
    return Kernel(
        family,
        depth,
        stage,
        stage,
        register_bytes=min(arch.register_bytes, registers * 4 * lanes),
        slm_bytes=slm_bytes(strategy, _CELL_BYTES[family]),
        tail_step=1 / depth if is_direct else None,
        barriers=2 * uses_slm(strategy) if is_direct else 1,
        lookahead=0 if is_direct else min(_MOST_LOOKAHEAD, strategy.slm_buffers - 1),
        run=run,
        packs=scheme == "packed",
    )


def _math_cycles(arch: Architecture, family: str, strategy: Strategy, depth: int) -> float:
    return strategy.unroll_m * strategy.unroll_n * depth / arch.multiply_adds_per_cycle[family]


def _distance(stock: Strategy, strategy: Strategy) -> tuple[float, ...]:
    """How unlike two strategies' main loops are: in their tiles above all."""

    def apart(*names: str) -> float:
        ratios = (getattr(stock, name) / getattr(strategy, name) for name in names)
        return sum(abs(log2(ratio)) for ratio in ratios)

    staging = (stock.slm_a != strategy.slm_a) + (stock.slm_b != strategy.slm_b)
    return (
        apart("unroll_m", "unroll_n") + staging / 2,
        apart("wg_m", "wg_n", "subgroup_size"),
        abs(stage_depth(stock) - stage_depth(strategy)),
    )


def _loaded(strategy: Strategy) -> float:
    """The elements that a thread loads from global memory for one term."""
    of_a = strategy.unroll_m / (strategy.wg_n if strategy.slm_a else 1)
    return of_a + strategy.unroll_n / (strategy.wg_m if strategy.slm_b else 1)


def _counted(
    arch: Architecture, family: str, strategy: Strategy, recipe: Recipe, aligned: bool
) -> Kernel:
    """From the machine code of `recipe`, with its counts scaled to the strategy's tile."""
    facts, stock = recipe.facts, recipe.strategy
    depth = facts["loop_k"]
    counted = sum(facts[f"loop_{name}"] for name in ("mad", "dp4a", "int_mul", "int_add"))
    # A row of a tile takes whole instructions, and all else in the loop serves the tile's edges.
    rows, stock_rows = (ceil_div(x.unroll_m, stock.subgroup_size) for x in (strategy, stock))
    multiplies = counted * rows * strategy.unroll_n / (stock_rows * stock.unroll_n)
    edges = (strategy.unroll_m + strategy.unroll_n) / (stock.unroll_m + stock.unroll_n)
    # A multiply on a narrow tile leaves lanes empty, but still takes its cycle.
    math = max(_math_cycles(arch, family, strategy, depth), multiplies)
    staged = strategy.slm_a * strategy.unroll_m + strategy.slm_b * strategy.unroll_n
    moved = facts["loop_global_reply_bytes"] * _loaded(strategy) / _loaded(stock)
    moved += staged * depth * _CELL_BYTES[family]

    def stage(loop: str) -> Stage:
        others = facts[f"{loop}_total"] * depth / facts[f"{loop}_k"] - counted
        return Stage(math, max(0, others) * edges, moved / arch.slm_bytes_per_cycle)

    if aligned or not facts["unaligned_loop_total"]:
        whole, edge = stage("loop"), stage("edge_loop")
    else:
        whole = edge = stage("unaligned_loop")
    slower = (math + stage("ktail").other_instructions) / (math + whole.other_instructions)
    return Kernel(
        family,
        depth,
        whole,
        edge,
        register_bytes=arch.register_bytes,
        slm_bytes=slm_bytes(strategy, _CELL_BYTES[family]),
        tail_step=max(1, slower) / depth,
        barriers=2 * uses_slm(strategy),
        lookahead=1,
        run=_QUAD if facts["c_access"] == "block" else 1,
    )


def _reference(arch: Architecture, family: str, strategy: Strategy) -> Kernel:
    """Each lane has a tile of its own. It shares one factor with the others, and gathers one."""
    rows = 1 if strategy.kind == "rows" else strategy.unroll_m
    lanes, depth = strategy.subgroup_size, strategy.unroll_k
    loads = (rows + strategy.unroll_n) * depth
    math = rows * strategy.unroll_n * depth * max(1, lanes / arch.multiply_adds_per_cycle[family])
    stage = Stage(math, 0, loads * (1 + lanes / _LINES_PER_CYCLE) / 2, loads)
    return Kernel(family, depth, stage, stage, register_bytes=128 * lanes, tail_step=1 / depth)


def _direct_stage(arch: Architecture, family: str, strategy: Strategy) -> Stage:
    """Lanes lie along m, and each loads all of B's rows and its own of A's, a word at a time."""
    lanes, depth = strategy.subgroup_size, stage_depth(strategy)
    words = depth / (4 if family == "int8" else 1)
    # This kernel never uses matrix units: at best a lane takes one word an instruction.
    least = ceil_div(strategy.unroll_m, lanes) * strategy.unroll_n * words
    math = _math_cycles(arch, family, strategy, depth)
    reads_a, reads_b = ceil_div(strategy.unroll_m, lanes) * words, strategy.unroll_n * words
    copies_a = strategy.unroll_m * words / (strategy.wg_n * lanes)
    copies_b = strategy.unroll_n * words / (strategy.wg_m * lanes)
    loads = (copies_a if strategy.slm_a else reads_a) + (copies_b if strategy.slm_b else reads_b)
    local_reads = strategy.slm_a * reads_a + strategy.slm_b * reads_b
    widened = max(0, least * min(1, lanes / arch.multiply_adds_per_cycle["f32"]) - math)
    return Stage(math, widened + local_reads, local_reads, loads, loads)


def _pipelined_stage(
    arch: Architecture, family: str, strategy: Strategy, a: Factor, b: Factor
) -> tuple[Stage, int]:
    lanes, depth, cell = strategy.subgroup_size, stage_depth(strategy), _CELL_BYTES[family]
    lanes_m = choice.lanes_along_m(strategy, DType.F16 if family == "f16" else DType.F32) or 1
    own_m, own_n = strategy.unroll_m // lanes_m, strategy.unroll_n * lanes_m // lanes
    reads = port = loads = copy_port = 0.0
    for factor, own, width, sharers in (
        (a, own_m, strategy.unroll_m, strategy.wg_n),
        (b, own_n, strategy.unroll_n, strategy.wg_m),
    ):
        vectors = depth * ceil_div(own * cell, _VECTOR_BYTES)
        reads += vectors
        # Pairs of lanes read the same cells, which halves the bytes.
        port += vectors * max(
            1, min(own * cell, _VECTOR_BYTES) * lanes / 2 / arch.slm_bytes_per_cycle
        )

        cells, piece = width * depth / sharers, _QUAD if factor.in_quads else 1
        pieces = cells / (lanes * piece)
        loads += pieces
        if factor.along_k:
            # The store transposes: one cell at a time, and two lanes meet in each bank.
            neighbours, stores = min(_STRIP_TERMS[family], depth), 2 * cells / lanes
        else:
            neighbours, stores = (
                min(strategy.wg_m * strategy.wg_n // sharers * width, lanes * piece),
                pieces,
            )
        lines = max(pieces, cells / min(neighbours, _LINE_BYTES / factor.itemsize))
        copy_port += lines / _LINES_PER_CYCLE + max(stores, cells * cell / arch.slm_bytes_per_cycle)
    math = _math_cycles(arch, family, strategy, depth)
    stage = Stage(math, _READ_SLOTS * reads, port, loads, copy_port)
    return stage, min(own_m, _VECTOR_BYTES // cell)


def _packed_stage(arch: Architecture, strategy: Strategy) -> Stage:
    """Copies are asynchronous, and the few other instructions issue while the matrix unit works."""
    depth = stage_depth(strategy)
    read = (strategy.unroll_m + strategy.unroll_n) * depth
    return Stage(_math_cycles(arch, "int8", strategy, depth), 0, read / arch.slm_bytes_per_cycle)
