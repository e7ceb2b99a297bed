"""How well it is known that a plan's bits are the real GPU's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

EvidenceLevel = Literal["measured", "predicted", "published", "modelled", "assumed"]
Doubt = tuple[EvidenceLevel, str]
"""The level to which a doubt lowers the evidence, and its note."""

_STRONGEST_FIRST = get_args(EvidenceLevel)


@dataclass(frozen=True)
class Evidence:
    """`notes` has one line for each doubt, and `level` is one of these:

    - "measured" on that GPU, with no doubt open;
    - "predicted": the arithmetic is measured, but the library's choice of kernel is a guess;
    - "published": others measured it;
    - "modelled" from the library's code;
    - "assumed".
    """

    level: EvidenceLevel = "assumed"
    notes: tuple[str, ...] = ()

    def weakened(self, level: EvidenceLevel, note: str) -> Evidence:
        """Add a doubt. The new level is the weakest of the old one, `level` and "predicted"."""
        levels: tuple[EvidenceLevel, ...] = (self.level, level, "predicted")
        return Evidence(max(levels, key=_STRONGEST_FIRST.index), (*self.notes, note))


@dataclass(frozen=True)
class Hazard:
    """A defect of the real `library`. `fixed_in` is the release that fixed it, if one is known."""

    name: str
    description: str
    fixed_in: str | None = None
    library: str = "oneDNN"

    def __str__(self) -> str:
        fix = f"fixed in {self.library} {self.fixed_in}" if self.fixed_in else "no fix is known"
        return f"{self.name}: {self.description} ({fix})"
