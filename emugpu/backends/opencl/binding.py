"""The order of a plan's operands in its kernels, and where each one lies in its buffer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType
from emugpu.problem.tensor import TensorDesc

INPUTS = ("weights", "src")
"""The names of A and B."""

OUTPUTS = ("dst", "mask")


class Placement(NamedTuple):
    """Where an array lies in its buffer. Leading dims of size 1 may be left out.

    The offset and the strides count bytes, or half bytes if the array is `packed` 4-bit data.
    """

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    packed: bool = False


class DeviceArray(NamedTuple):
    buffer: Any
    placement: Placement


class OperandStrides(NamedTuple):
    """A `Placement` in the kernels' indices. For A and B, i is the row and j is the k index."""

    offset: int
    i_step: int
    j_step: int
    batch_steps: tuple[int, ...]  # innermost first


Placements = Mapping[str, Placement]


def operand_types(plan: Plan) -> dict[str, DType]:
    """Each operand's type, in buffer order. "old" is the previous dst, if the plan reads it."""
    descs = plan.problem.operands()
    types = {name: descs[name].type for name in (*INPUTS, "dst")}
    if reads_old(plan):
        types["old"] = types["dst"]
    return types | {name: desc.type for name, desc in descs.items()}


def reads_old(plan: Plan) -> bool:
    steps = plan.arithmetic.steps_of_block(first=True, last=False)
    return any(step.operand == "dst" for step in steps) or any(
        level.onto == "dst" for level in plan.arithmetic.reduction.all_levels
    )


def strides_of(plan: Plan, name: str, placement: Placement) -> OperandStrides:
    rank = plan.problem.dst.ndim
    steps = broadcast_strides(placement)
    if name == "src" and plan.problem.window:
        steps = [*steps[:-4], 0]
    *batch, rows, columns = [0] * (rank - len(steps)) + steps
    if _indexed_like_src(plan, name):
        rows, columns = columns, rows
    return OperandStrides(placement.offset, columns, rows, tuple(reversed(batch)))


def varies_over_batch(plan: Plan, placements: Placements, name: str) -> bool:
    """Whether "src" or "weights", once dequantized, differs between batch entries."""
    staging = getattr(plan.arithmetic, name)
    used = filter(None, (name, staging.zero_point, staging.scale))
    return any(any(strides_of(plan, each, placements[each]).batch_steps) for each in used)


def groups_of(plan: Plan, name: str) -> tuple[int, ...]:
    """How many adjacent indices share one element: along i, j and each batch dim."""
    param, rank = plan.problem.attrs.params().get(name), plan.problem.dst.ndim
    *batch, rows, columns = (max(1, param.group(axis)) if param else 1 for axis in range(rank))
    return (
        *((rows, columns) if _indexed_like_src(plan, name) else (columns, rows)),
        *reversed(batch),
    )


def _indexed_like_src(plan: Plan, name: str) -> bool:
    """A src scale that the epilogue applies is indexed like dst, as all its operands are."""
    return name.startswith("src") and all(step.operand != name for step in plan.arithmetic.steps)


def broadcast_strides(placement: Placement) -> list[int]:
    """The strides, with 0 wherever the array broadcasts."""
    pairs = zip(placement.shape, placement.strides, strict=True)
    return [stride if size > 1 else 0 for size, stride in pairs]


def packed_placement(desc: TensorDesc, start: int) -> Placement:
    """The placement of a tensor that begins at byte `start`, with 4-bit elements in pairs."""
    if desc.type.bits == 4:
        return Placement(2 * start, desc.shape, desc.strides, packed=True)
    return Placement(start, desc.shape, tuple(step * desc.type.bits // 8 for step in desc.strides))


def described_placements(plan: Plan) -> dict[str, Placement]:
    """Each operand with the plan's own strides, at the start of a separate buffer."""
    descs = plan.problem.operands()
    if window := plan.problem.window:
        src = descs["src"]
        positions = window.output[0] * window.output[1] * window.output[2]
        taps = window.kernel[0] * window.kernel[1] * window.kernel[2]
        image = (src.shape[-2] // positions, src.shape[-1] // taps, *window.image)
        descs["src"] = TensorDesc((*src.shape[:-2], *image), src.type)
    placements = {}
    for name, desc in descs.items():
        if name in INPUTS and desc.type.bits == 4:
            placements[name] = packed_placement(desc, 0)
            continue
        strides = tuple(stride * desc.type.itemsize for stride in desc.strides)
        placements[name] = Placement(
            -extent(Placement(0, desc.shape, strides), 1).start, desc.shape, strides
        )
    return placements | {"old": placements["dst"]}


def extent(placement: Placement, itemsize: int) -> range:
    """The bytes of its buffer from an array's lowest element to its highest."""
    if 0 in placement.shape:
        return range(0)
    reach = [
        (size - 1) * step for size, step in zip(placement.shape, placement.strides, strict=True)
    ]
    low = placement.offset + sum(each for each in reach if each < 0)
    high = placement.offset + sum(each for each in reach if each > 0)
    return range(low // 2, high // 2 + 1) if placement.packed else range(low, high + itemsize)
