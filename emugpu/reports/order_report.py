"""Describing an order of summation that `emugpu probe` found on hardware."""

from __future__ import annotations

from emugpu.devices.orders import MeasuredOrder
from emugpu.planning.probed import dot_of, level_of
from emugpu.reports.arithmetic_report import dot_text, levels_text

_BIAS = {
    "last": "the bias is added to the sum",
    "after_rounding": "the bias is added after the sum is rounded",
    "first": "the sum starts from the bias",
}


def order_text(order: MeasuredOrder) -> str:
    parts = [f"operands rounded to {order.rounding}"] * (order.rounding != "f32")
    parts += [dot_text(dot_of(order)), levels_text(tuple(map(level_of, order.cuts)))]
    return "; ".join(parts + ([_BIAS[order.bias]] if order.bias in _BIAS else []))
