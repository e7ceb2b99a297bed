"""PyTorch's kernel for the sum or mean of `nll_loss`, which is one block of threads."""

from __future__ import annotations

import math

from emugpu.plans.row_order import RowOrder, halve
from emugpu.plans.row_plan import RowBuilder, RowPlan


def plan_nll_loss(type: str, batch: int, averages: bool) -> RowPlan:
    """The outputs are the loss and the count of rows that are not ignored.

    The inputs are contiguous: each row's value at its target, and a byte: 0 if it is ignored.
    """
    threads = min(max(2 ** round(math.log2(max(batch // 16, 1))), 32), 1024)
    order = RowOrder(threads, halve(threads))
    rows = RowBuilder((batch,), 1)
    picked, counts = rows.load(type, (batch,), (1,)), rows.load("u8", (batch,), (1,))
    loss = rows.reduce("sum", rows.apply("where", counts, rows.apply("neg", picked), 0), order)
    count = rows.reduce("sum", counts, order)
    rows.store(rows.apply("div", loss, count) if averages else loss, type, (), ())
    rows.store(count, type, (), ())
    return rows.plan()
