"""How far a plan's bits are known to be the real GPU's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

EvidenceLevel = Literal["measured", "predicted", "published", "modelled", "assumed"]
_STRONGEST_FIRST = get_args(EvidenceLevel)


@dataclass(frozen=True)
class Evidence:
    """`level` is one of these, and `notes` has one line for each doubt.

    "measured" on that GPU, with no doubt open; "predicted", if the arithmetic is measured but the
    library's choice of kernel is a guess; "published" by others; "modelled" from the library's
    code; or "assumed".
    """

    level: EvidenceLevel = "assumed"
    notes: tuple[str, ...] = ()

    def weakened(self, level: EvidenceLevel, note: str) -> Evidence:
        """With one more note, and a level no stronger than `level`, nor than "predicted"."""
        levels: tuple[EvidenceLevel, ...] = (self.level, level, "predicted")
        return Evidence(max(levels, key=_STRONGEST_FIRST.index), (*self.notes, note))


@dataclass(frozen=True)
class Hazard:
    """An upstream defect. `fixed_in` is the `library`'s release that ended it, if one is known."""

    name: str
    description: str
    fixed_in: str | None = None
    library: str = "oneDNN"

    def __str__(self) -> str:
        fix = f"fixed in {self.library} {self.fixed_in}" if self.fixed_in else "no fix is known"
        return f"{self.name}: {self.description} ({fix})"
