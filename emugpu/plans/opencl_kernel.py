"""The OpenCL kernel that a plan names, and facts about it that planner and back end both use."""

from __future__ import annotations

from typing import Literal, NamedTuple

from emugpu.devices.strategy import Strategy
from emugpu.plans.arithmetic import Arithmetic
from emugpu.plans.dot import Dot
from emugpu.plans.reduction import Level
from emugpu.problem.dtypes import DType

KernelName = Literal["reference", "direct", "pipelined", "packed", "ordered", "wgmma", "streamed"]
"""The file in `backends/opencl/kernels/` that holds the kernel `gemm`."""


class TensorReduction(NamedTuple):
    """A reduction in the form that the tensor-core kernels can run.

    Work-groups share the partitions of `split_k`. Each sums its partition in `chunks`, whose sums
    are scaled or promoted to f32. With `adds_bias`, the bias is added to the first partition's sum
    before the combine step. With `in_turn`, one work-group sums all of a tile's partitions.
    """

    split_k: Level | None
    chunks: Level | None
    adds_bias: bool = False
    in_turn: bool = False

    def count_parts(self, k: int) -> int:
        return self.split_k.count_parts(k) if self.split_k else 1


class OpenClKernel(NamedTuple):
    name: KernelName
    uses_dpas: bool = False
    reduction: TensorReduction | None = None  # set for the tensor-core kernels
    fallback: tuple[Strategy, OpenClKernel] | None = None  # if the driver refuses patched PTX


def storage_type(dot: Dot, operand: str) -> DType:
    """The type in which a tensor-core kernel stores "src" or "weights" once they are converted."""
    assert dot.factors is not None
    return DType(dot.factors[operand == "weights"].replace("tf32", "f32"))


def element_bytes(dot: Dot) -> int:
    return storage_type(dot, "src").itemsize


def instruction_terms(dot: Dot) -> int:
    """The kernels' instructions take 32 bytes of k. Zeros fill them if `dot` has fewer terms."""
    return 32 // element_bytes(dot)


def group_tile(strategy: Strategy) -> tuple[int, int]:
    """The size of a work-group's tile, along m and along n."""
    return strategy.unroll_m * strategy.wg_m, strategy.unroll_n * strategy.wg_n


def dequantizes_weights(arithmetic: Arithmetic, weights: DType) -> bool:
    """Whether `streamed.cl` can dequantize such weights in registers as it multiplies."""
    format_ = storage_type(arithmetic.dot, "weights")
    is_half = format_ in (DType.F16, DType.BF16)
    return weights.bits <= 8 and is_half and arithmetic.weights.rounding in (format_, "f32")


def lanes_along_m(strategy: Strategy, accumulator: DType) -> int | None:
    """How `pipelined.cl` arranges a thread's lanes in a grid, so that each reads the least.

    Returns the grid's size along m, or None if the tile is too small to divide among the lanes.
    """
    lanes, least = strategy.subgroup_size, 4 // accumulator.itemsize
    if min(strategy.unroll_m, strategy.unroll_n) < 4:
        return None
    reads = {}
    for along_m in (lanes >> shift for shift in range(lanes.bit_length())):
        item = strategy.unroll_m // along_m, strategy.unroll_n * along_m // lanes
        if min(item) >= least:
            # Of two equal grids, the one with longer runs along m makes wider stores to dst.
            reads[along_m] = (sum(item), -min(item[0], 4))
    return min(reads, key=reads.__getitem__, default=None)
