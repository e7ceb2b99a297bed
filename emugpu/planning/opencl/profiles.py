"""What one hardware thread executes in the OpenCL kernels `direct`, `pipelined` and `packed`."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from emugpu.devices.architecture import Architecture, architectures
from emugpu.devices.catalogue import KernelKey, stock_kernels_for
from emugpu.devices.strategy import Strategy, panel_depth, slm_bytes, uses_slm
from emugpu.model.profile import KernelProfile, LoopIteration
from emugpu.planning.opencl.kernels import sequential_kernel
from emugpu.planning.time_model import CACHE_LINES_PER_CYCLE
from emugpu.plans.launches import ceil_div, round_up
from emugpu.plans.opencl_kernel import KernelName, lanes_along_m
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType

ELEMENT_BYTES = {"f32": 4, "f16": 2, "int8": 1}

_VECTOR_BYTES = 16  # the most that a lane moves at once
_LINE_BYTES = 128
_READ_SLOTS = 2  # a read of local memory is issued, and later written back
_LANES_ALONG_K = {"f32": 16, "f16": 8, "int8": 16}  # k elements that neighbouring lanes load
_USUAL_SPARE_REGISTERS = 72  # per lane, beside the accumulators, if the catalogue has no count
_MOST_LOOKAHEAD = 4


class OperandAccess(NamedTuple):
    """How a kernel can load A or B."""

    itemsize: float
    along_k: bool  # whether k is the contiguous dim
    is_vectorised: bool  # whether four neighbours can be loaded at once


def opencl_profile(plan: Plan, key: KernelKey, tiles: Strategy) -> KernelProfile:
    gemm = plan.gemm
    length_a, length_b = gemm.k if key.transa else gemm.m, gemm.n if key.transb else gemm.k
    b_in_fours = gemm.ldb % 4 == length_b % 4 == 0 and plan.problem.window is None
    a = OperandAccess(gemm.a_type.bits / 8, key.transa, gemm.lda % 4 == length_a % 4 == 0)
    b = OperandAccess(gemm.b_type.bits / 8, not key.transb, b_in_fours)
    return _profile(key, sequential_kernel(plan), tiles, a, b)


@lru_cache(maxsize=4096)
def _profile(
    key: KernelKey, kernel: KernelName, strategy: Strategy, a: OperandAccess, b: OperandAccess
) -> KernelProfile:
    arch, family = architectures()[key.arch], key.family
    lanes, depth = strategy.subgroup_size, panel_depth(strategy)
    stock = (x for x in stock_kernels_for(key) if _tile_sizes(x.strategy) == _tile_sizes(strategy))
    counted = next((entry.facts.get("registers") for entry in stock), None)
    sums = ceil_div(strategy.unroll_m * strategy.unroll_n, lanes * (2 if family == "f16" else 1))
    registers = round_up(counted or sums + _USUAL_SPARE_REGISTERS, 8)
    if kernel == "packed":
        iteration, run = _packed_iteration(arch, strategy), 4
    elif kernel == "pipelined":
        iteration, run = _pipelined_iteration(arch, family, strategy, a, b)
    else:
        iteration, run = _direct_iteration(arch, family, strategy), 1
    is_direct = kernel == "direct"
    return KernelProfile(
        family,
        depth,
        iteration,
        iteration,
        register_bytes=min(arch.register_bytes, registers * 4 * lanes),
        slm_bytes=slm_bytes(strategy, ELEMENT_BYTES[family]),
        tail_step=1 / depth if is_direct else None,
        barriers=2 * uses_slm(strategy) if is_direct else 1,
        lookahead=0 if is_direct else min(_MOST_LOOKAHEAD, strategy.slm_buffers - 1),
        run=run,
        packs=kernel == "packed",
        swizzles_tiles=False,
        loops_over_epilogue=arch.dialect != "intel",
    )


def _tile_sizes(strategy: Strategy) -> tuple[int, ...]:
    names = ("unroll_m", "unroll_n", "wg_m", "wg_n", "subgroup_size", "slm_a", "slm_b")
    return panel_depth(strategy), *(getattr(strategy, name) for name in names)


def math_cycles(arch: Architecture, family: str, strategy: Strategy, depth: int) -> float:
    return strategy.unroll_m * strategy.unroll_n * depth / arch.multiply_adds_per_cycle[family]


def _direct_iteration(arch: Architecture, family: str, strategy: Strategy) -> LoopIteration:
    """Lanes lie along m. Each loads its own rows of A and all of the tile's B, a word at a time."""
    lanes, depth = strategy.subgroup_size, panel_depth(strategy)
    words = depth / (4 if family == "int8" else 1)
    # This kernel never uses matrix units: at best a lane takes one word an instruction.
    least = ceil_div(strategy.unroll_m, lanes) * strategy.unroll_n * words
    math = math_cycles(arch, family, strategy, depth)
    reads_a, reads_b = ceil_div(strategy.unroll_m, lanes) * words, strategy.unroll_n * words
    copies_a = strategy.unroll_m * words / (strategy.wg_n * lanes)
    copies_b = strategy.unroll_n * words / (strategy.wg_m * lanes)
    loads = (copies_a if strategy.slm_a else reads_a) + (copies_b if strategy.slm_b else reads_b)
    local_reads = strategy.slm_a * reads_a + strategy.slm_b * reads_b
    widened = max(0, least * min(1, lanes / arch.multiply_adds_per_cycle["f32"]) - math)
    return LoopIteration(math, widened + local_reads, local_reads, loads, loads)


def _pipelined_iteration(
    arch: Architecture, family: str, strategy: Strategy, a: OperandAccess, b: OperandAccess
) -> tuple[LoopIteration, int]:
    lanes, depth, size = strategy.subgroup_size, panel_depth(strategy), ELEMENT_BYTES[family]
    lanes_m = lanes_along_m(strategy, DType.F16 if family == "f16" else DType.F32) or 1
    own_m, own_n = strategy.unroll_m // lanes_m, strategy.unroll_n * lanes_m // lanes
    reads = port = loads = copy_port = 0.0
    for access, own, width, sharers in (
        (a, own_m, strategy.unroll_m, strategy.wg_n),
        (b, own_n, strategy.unroll_n, strategy.wg_m),
    ):
        vectors = depth * ceil_div(own * size, _VECTOR_BYTES)
        reads += vectors
        # Pairs of lanes read the same elements, which halves the bytes.
        port += vectors * max(
            1, min(own * size, _VECTOR_BYTES) * lanes / 2 / arch.slm_bytes_per_cycle
        )

        elements, per_load = width * depth / sharers, 4 if access.is_vectorised else 1
        vector_loads = elements / (lanes * per_load)
        loads += vector_loads
        if access.along_k:
            # The store transposes: one element at a time, and two lanes conflict in each bank.
            neighbours, stores = min(_LANES_ALONG_K[family], depth), 2 * elements / lanes
        else:
            neighbours = min(strategy.wg_m * strategy.wg_n // sharers * width, lanes * per_load)
            stores = vector_loads
        lines = max(vector_loads, elements / min(neighbours, _LINE_BYTES / access.itemsize))
        copy_port += lines / CACHE_LINES_PER_CYCLE + max(
            stores, elements * size / arch.slm_bytes_per_cycle
        )
    math = math_cycles(arch, family, strategy, depth)
    iteration = LoopIteration(math, _READ_SLOTS * reads, port, loads, copy_port)
    return iteration, min(own_m, _VECTOR_BYTES // size)


def _packed_iteration(arch: Architecture, strategy: Strategy) -> LoopIteration:
    """Copies are asynchronous, and the few other instructions issue while the matrix unit works."""
    depth = panel_depth(strategy)
    read = (strategy.unroll_m + strategy.unroll_n) * depth
    return LoopIteration(
        math_cycles(arch, "int8", strategy, depth), 0, read / arch.slm_bytes_per_cycle
    )
