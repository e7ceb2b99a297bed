"""Finds the last steps of a row plan that its store can do on the way, with the same bits."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from emugpu.plans.row_plan import Apply, Constant, Step

_ZERO, _ONE, _MINUS_ZERO = Constant(0), Constant(0x3F800000), Constant(0x80000000)


class Scaled(NamedTuple):
    """fma((x - shift) * scale, weight, bias), or a division by `scale`, over these registers."""

    divides: bool
    sources: tuple[int, ...]


def find_scaled(steps: list[Step], result: int, uniform: Collection[int]) -> Scaled | None:
    """`uniform` registers do not change along a row. `steps` gains the constants that are needed.

    Those leave every value as it is, even -0: x - 0, x * 1 and x + -0 are all x.
    """

    def sources_of(register: int, name: str) -> tuple[int, ...] | None:
        step = steps[register]
        is_match = isinstance(step, Apply) and step.name == name and register not in uniform
        return step.sources if isinstance(step, Apply) and is_match else None

    parts: dict[str, int] = {}
    x, divides = result, False
    if sources := sources_of(x, "fma"):
        x, parts["weight"], parts["bias"] = sources
    elif sources := sources_of(x, "mul"):
        x, parts["weight"] = sources
    elif sources := sources_of(x, "add"):
        x, parts["bias"] = sources
    if (sources := sources_of(x, "mul") or sources_of(x, "div")) and sources[1] in uniform:
        divides = sources_of(x, "div") is not None
        x, parts["scale"] = sources
    if (sources := sources_of(x, "sub")) and sources[1] in uniform:
        x, parts["shift"] = sources
    if not parts:
        return None
    identities = {"shift": _ZERO, "scale": _ONE, "weight": _ONE, "bias": _MINUS_ZERO}
    for name, identity in identities.items():
        if name not in parts:
            parts[name] = len(steps)
            steps.append(identity)
    return Scaled(divides, (x, *(parts[name] for name in identities)))
