"""PyTorch's kernels for lists of tensors, where they differ from those for one tensor."""

from __future__ import annotations

from emugpu.planning.aten.elementwise import Operand, Value, step
from emugpu.plans.row_order import Join, RowOrder, by_warps
from emugpu.plans.row_plan import RowBuilder, RowPlan
from emugpu.problem.strided import Strided

CHUNK = 65536  # the elements that one block of threads takes
_THREADS = 512
_SUMS_PER_THREAD = 4


def div(x: Value, number: float) -> Value:
    return step("div", x, number)


def power(x: Operand, y: Operand) -> Value:
    return step("pow", x, y)


def plan_chunk_sums(x: Strided, count: int, order: int, chunks: int, length: int) -> RowPlan:
    """The first kernel of a norm of order 1 or 2, for `chunks` of the `count` elements of x."""
    is_aligned = count % _SUMS_PER_THREAD == x.offset % _SUMS_PER_THREAD == 0
    own_sums = Join(_SUMS_PER_THREAD, 1 if is_aligned else _THREADS)
    sums = RowOrder(_SUMS_PER_THREAD * _THREADS, (own_sums, *by_warps(_THREADS)))
    rows = RowBuilder((chunks, length), 1)
    values = rows.load(x.type, (chunks, length), (CHUNK, 1))
    total = rows.reduce("sum_abs" if order == 1 else "sum_squares", values, sums)
    rows.store(total, "f32", (chunks, 1), (1, 1))
    return rows.plan()


def plan_norm_of_chunks(type: str, order: int, chunks: int) -> RowPlan:
    """The second kernel, which adds up the first one's sums."""
    rows = RowBuilder((chunks,), 1)
    sums = rows.load("f32", (chunks,), (1,))
    total = rows.reduce("sum", sums, RowOrder(_THREADS, by_warps(_THREADS)))
    rows.store(total if order == 1 else rows.apply("sqrt", total), type, (), ())
    return rows.plan()
