"""Plans `cumsum`, whose kernel depends on the dimension and on the number of rows."""

from __future__ import annotations

import math

from emugpu.plans.line_plans import ScanPlan, Sklansky, WarpScans, lines_along
from emugpu.plans.row_order import WARP
from emugpu.problem.strided import Strided

_CUB_WARPS = 4
_CUB_RUNS = {"f32": 15, "f16": 30, "bf16": 30}
_TILES_THAT_REPEAT = 3  # Up to here, every order of the tiles' totals gives the same sum.


def plan_cumsum(output: Strided, values: Strided, dim: int) -> ScanPlan:
    lines = lines_along(dim, output.shape, output.strides, values.strides)
    rows = math.prod(each.size for each in lines.others)
    if rows == 1:
        return ScanPlan(output.type, lines, WarpScans(_CUB_WARPS, _CUB_RUNS[output.type]))
    if dim not in (-1, len(output.shape) - 1):
        return ScanPlan(output.type, lines, Sklansky(1))
    balance = 9 + (lines.along.size - 1).bit_length() - (rows - 1).bit_length()
    # PyTorch's arithmetic is unsigned, so a negative balance counts as a huge one.
    threads = 512 if balance < 0 else 1 << min(max(balance // 2, 4), 9)
    return ScanPlan(output.type, lines, Sklansky(2 * threads))


def why_it_varies(plan: ScanPlan) -> str | None:
    if isinstance(plan.order, Sklansky):
        return None
    longest = _TILES_THAT_REPEAT * plan.order.warps * WARP * plan.order.run
    if plan.lines.along.size <= longest:
        return None
    return f"a single row of more than {longest} is summed in an order that depends on timing"
