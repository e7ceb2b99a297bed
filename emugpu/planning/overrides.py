"""A user's `Strategy`, separated into the choices that it takes away from the library."""

from __future__ import annotations

from typing import NamedTuple

from emugpu.devices.strategy import Strategy, sets_tiles


class SplitK(NamedTuple):
    """k index h goes to partition `(h // chunk) % parts`. Without `chunk` they are contiguous."""

    parts: int
    chunk: int | None = None


class Overrides(NamedTuple):
    """Each field is None if the library chooses. Only `tiles` leaves the bits unchanged."""

    tiles: Strategy | None = None
    split_k: SplitK | None = None
    block_k: int | None = None
    catalogue_id: int | None = None


def overrides_of(strategy: Strategy | None) -> Overrides:
    if strategy is None:
        return Overrides()
    split_k = None if strategy.split_k is None else SplitK(strategy.split_k, strategy.split_chunk)
    tiles = strategy if sets_tiles(strategy) else None
    return Overrides(tiles, split_k, strategy.block_k, strategy.catalogue_id)
