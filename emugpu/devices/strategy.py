"""How a kernel divides C among hardware threads."""

from __future__ import annotations

from dataclasses import InitVar, dataclass, fields, replace
from functools import wraps
from operator import attrgetter
from typing import Any

from emugpu.errors import InvalidProblem
from emugpu.problem.post_ops import as_integer

_CHOICES = {
    "kind": ("tiled", "rows", "strided"),
    "loop_order": ("mnk", "nmk"),
    "split": ("none", "local", "global", "stream"),
}
_MAY_BE_ZERO = ("block_k", "slm_buffers", "slm_bytes", "slm_unroll_k", "catalogue_id")
_SPLIT_K_FIELDS = ("split_k", "split_chunk", "catalogue_id", "split")


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """Tiles, work-groups and the split of k, in oneDNN's column-major terms: m is the result's N.

    In a kernel of `kind` "tiled" each hardware thread has one tile, and launch dimension 0 runs
    along the first letter of `loop_order`. In one of kind "rows" each work-item has a row of dst,
    and in a "strided" one it takes small tiles in turn with the others.

    Four fields affect the bits, and None leaves each to the device:

    - `block_k`, for nocopy in f32 and f16, is the terms of one launch; 0 means all of k.
    - `split_k` cuts k into that many parts, whose sums are added in order; 1 is a single chain.
    - With `split_chunk`, term h goes to part `(h // split_chunk) % split_k`. Without it the parts
      are contiguous.
    - `catalogue_id` picks a row of oneDNN 3.13's catalogue.

    A strategy that gives `split_k` or `catalogue_id`, and no tile field, keeps the device's
    tiles. `split` is filled in by planning: it says who shares k.
    """

    unroll_m: int = 32
    unroll_n: int = 16
    unroll_k: int = 16
    subgroup_size: int = 8
    wg_m: int = 2
    wg_n: int = 8
    block_m: int = 4096
    block_n: int = 4096
    block_k: int | None = None
    loop_order: str = "mnk"
    fused_eus: bool = False
    fixed_wg: bool = False
    slm_a: bool = False
    slm_b: bool = False
    slm_buffers: int = 0
    slm_bytes: int = 0
    slm_unroll_k: int = 0
    kind: str = "tiled"
    split_k: int | None = None
    split_chunk: int | None = None
    catalogue_id: int | None = None
    split: str = "none"
    _tiles_given: InitVar[bool] = False  # an argument, so that `dataclasses.replace` passes it on

    def __post_init__(self, tiles_given: bool) -> None:
        for name, type_ in _TYPES.items():
            value = self.__dict__[name]
            if type_ == "str":
                if value not in _CHOICES[name]:
                    known = " or ".join(map(repr, _CHOICES[name]))
                    raise InvalidProblem(f"{name} is {value!r}; expected {known}")
            elif type_ == "bool":
                if type(value) is not bool:
                    self.__dict__[name] = bool(as_integer(value, name, low=0, high=1))
            elif not (type(value) is int and 0 < value < 2**63) and (
                value is not None or type_ == "int"
            ):
                low = 0 if name in _MAY_BE_ZERO else 1
                self.__dict__[name] = as_integer(value, name, low=low, high=2**63 - 1)
        if self.split_chunk is not None and self.split_k is None:
            raise InvalidProblem("split_chunk is given without split_k, the number of parts")
        self.__dict__["_tiles_given"] = tiles_given or any(
            self.__dict__[name] != usual for name, usual in _USUAL_TILES.items()
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Strategy):
            return NotImplemented
        return _values(self) == _values(other) and sets_tiles(self) == sets_tiles(other)


def _noting_given_tiles(init: Any) -> Any:
    """Wrap the constructor, so that a tile field counts as given even with its default value."""

    @wraps(init)
    def noting(self: Strategy, **given: Any) -> None:
        given.setdefault("_tiles_given", not _USUAL_TILES.keys().isdisjoint(given))
        init(self, **given)

    return noting


_TYPES = {each.name: each.type for each in fields(Strategy)}
_USUAL_TILES = {
    x.name: x.default for x in fields(Strategy) if x.name not in (*_SPLIT_K_FIELDS, "block_k")
}
_values = attrgetter(*_TYPES)
Strategy.__init__ = _noting_given_tiles(Strategy.__init__)  # type: ignore[method-assign]
_DEFAULT = Strategy()


def split_k_fields(strategy: Strategy) -> dict[str, Any]:
    """The fields that say how k is split, which stay when a plan gets other tiles."""
    return {name: getattr(strategy, name) for name in _SPLIT_K_FIELDS}


def tiles_of(strategy: Strategy) -> Strategy:
    """The strategy without any field that affects the bits."""
    return replace(strategy, block_k=None, **split_k_fields(_DEFAULT))


def sets_tiles(strategy: Strategy) -> bool:
    """False if it gives only a split-K or a catalogue entry, and so keeps the usual tiles."""
    asks_order = strategy.split_k is not None or strategy.catalogue_id is not None
    return not asks_order or vars(strategy)["_tiles_given"]


def uses_slm(strategy: Strategy) -> bool:
    return strategy.slm_a or strategy.slm_b


def panel_depth(strategy: Strategy) -> int:
    """The k extent of one panel in local memory."""
    return strategy.slm_unroll_k or strategy.unroll_k


def slm_bytes(strategy: Strategy, itemsize: int) -> int:
    """Local memory per work-group: what the panels need, or more if the strategy asks."""
    width = (
        strategy.slm_a * strategy.wg_m * strategy.unroll_m
        + strategy.slm_b * strategy.wg_n * strategy.unroll_n
    )
    panels = width * panel_depth(strategy) * itemsize * max(1, strategy.slm_buffers)
    return max(panels, strategy.slm_bytes)
