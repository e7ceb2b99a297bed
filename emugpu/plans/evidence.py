"""How far a plan's bits are known to be the real GPU's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Evidence:
    """`level` is "measured" on that GPU, "published" by others, "modelled" from the library's
    code, or "assumed". `notes` has one line for each thing that is not measured."""

    level: Literal["measured", "published", "modelled", "assumed"] = "assumed"
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Hazard:
    """An upstream defect. `fixed_in` is the oneDNN release that ended it, if one is known."""

    name: str
    description: str
    fixed_in: str | None = None

    def __str__(self) -> str:
        fix = f"fixed in oneDNN {self.fixed_in}" if self.fixed_in else "no fix is known"
        return f"{self.name}: {self.description} ({fix})"
