"""Why an implementation declines a problem."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Obstacle:
    reason: str
    remedy: str  # what the user could change


def join_reasons(obstacles: Sequence[Obstacle]) -> str:
    return "; ".join(obstacle.reason for obstacle in obstacles)
