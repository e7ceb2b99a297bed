"""What stored files of older formats mean in today's terms."""

from __future__ import annotations

from typing import Any

from emugpu.devices.orders import MeasuredOrder, as_order


def device_from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """In format 1, a Hopper GPU had oneDNN 2.3 unless it named a library."""
    if isinstance(orders := content.get("orders"), list):
        content = content | {"orders": _orders_from_format_1(orders)}
    library = {"library": "onednn-2.3"} if content.get("arch") == "hopper" else {}
    return library | content | {"format_version": 2}


def _orders_from_format_1(given: list[Any]) -> list[MeasuredOrder]:
    """Of several orders for one problem the last counted, and exact sums could name a rounding."""
    latest = {}
    for index, fields in enumerate(given):
        if isinstance(fields, dict) and fields.get("accumulator") == "s32":
            fields = fields | {"rounding": "f32"}
        order = as_order(fields, f"orders[{index}]")
        latest[order.key, order.layout] = order
    return list(latest.values())


def preset_from_format_1(name: str) -> str:
    """In timings of format 1, the Hopper presets had oneDNN 2.3 unless they named a library."""
    return f"{name}+onednn-2.3" if name in ("h100", "h200") else name
