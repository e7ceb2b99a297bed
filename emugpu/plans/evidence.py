"""How far a plan's bits are known to be the real GPU's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

EvidenceLevel = Literal["measured", "published", "modelled", "assumed"]


@dataclass(frozen=True)
class Evidence:
    """`level` is "measured" on that GPU, "published" by others, "modelled" from the library's
    code, or "assumed". `notes` has one line for each thing that is not measured."""

    level: EvidenceLevel = "assumed"
    notes: tuple[str, ...] = ()

    def weakened(self, level: EvidenceLevel, note: str) -> Evidence:
        """With one more note, and a level no stronger than `level`."""
        weaker = max(self.level, level, key=get_args(EvidenceLevel).index)
        return Evidence(weaker, (*self.notes, note))


@dataclass(frozen=True)
class Hazard:
    """An upstream defect. `fixed_in` is the oneDNN release that ended it, if one is known."""

    name: str
    description: str
    fixed_in: str | None = None

    def __str__(self) -> str:
        fix = f"fixed in oneDNN {self.fixed_in}" if self.fixed_in else "no fix is known"
        return f"{self.name}: {self.description} ({fix})"
