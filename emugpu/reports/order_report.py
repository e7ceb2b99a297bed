"""Describing an order of summation that `emugpu probe` found on hardware."""

from __future__ import annotations

from emugpu.devices.orders import MeasuredOrder
from emugpu.planning.probed import dot_of, level_of
from emugpu.reports.arithmetic_report import dot_text, levels_text

_BIAS = {
    "last": "the bias is added to the sum",
    "after_rounding": "the bias is added after the sum is rounded",
    "first": "the sum starts from the bias",
    "in_first_partition": "the bias is added to the first partition's sum, before that is stored",
    "after_first_partition": "the bias is added between the first two partitions",
}


def order_text(order: MeasuredOrder) -> str:
    parts = [f"operands rounded to {order.rounding}"] * (order.rounding != "f32")
    parts += [dot_text(dot_of(order)), levels_text(tuple(map(level_of, order.cuts)))]
    if order.first_tile > 1:
        parts[-1] += f" in tiles of {order.first_tile}, with the short tile first"
    return "; ".join(parts + ([_BIAS[order.bias]] if order.bias in _BIAS else []))
