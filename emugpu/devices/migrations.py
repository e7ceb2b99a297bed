"""What stored files of older formats mean in today's terms."""

from __future__ import annotations

from typing import Any

from emugpu.devices.architecture import ONEDNN_2


def device_from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """In format 1, a Hopper GPU had oneDNN 2.3 unless it named a library."""
    library = {"library": ONEDNN_2} if content.get("arch") == "hopper" else {}
    return library | content | {"format_version": 2}


def preset_from_format_1(name: str) -> str:
    """In timings of format 1, the Hopper presets had oneDNN 2.3 unless they named a library."""
    return f"{name}+{ONEDNN_2}" if name in ("h100", "h200") else name
