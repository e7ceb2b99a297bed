"""How a kernel divides C among hardware threads."""

from __future__ import annotations

from dataclasses import InitVar, dataclass, fields, replace
from functools import wraps
from operator import attrgetter
from typing import Annotated, Any

from emugpu.devices.fields import Between, check_fields
from emugpu.errors import InvalidProblem

_Positive = Annotated[int, Between(1, 2**63 - 1)]
_NonNegative = Annotated[int, Between(0, 2**63 - 1)]
_SPLIT_K_FIELDS = ("split_k", "split_chunk", "catalogue_id", "split")


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """A kernel's tiles, work-groups and split-K, in oneDNN's column-major terms: m is dst's N.

    In a kernel of `kind` "tiled" each hardware thread computes one tile, and launch dimension 0
    runs along the first letter of `loop_order`. In a "rows" kernel each work-item computes a row
    of dst, and in a "strided" kernel the work-items take small tiles in a grid-stride loop.

    Four fields affect the result's bits. None leaves a field to the device's library:

    - `block_k`, for nocopy in f32 and f16, is the k extent of one launch; 0 means all of k.
    - `split_k` is the number of split-K partitions, whose sums are added in order; 1 means none.
    - With `split_chunk`, k index h goes to partition `(h // split_chunk) % split_k`. Without it
      the partitions are contiguous.
    - `catalogue_id` picks a kernel from oneDNN 3.13's catalogue.

    A strategy that gives `split_k` or `catalogue_id`, and no tile field, keeps the library's
    tiles. Planning fills in `split`, the kind of split-K: within a work-group ("local"), across
    work-groups ("global"), or stream-K ("stream").
    """

    unroll_m: _Positive = 32
    unroll_n: _Positive = 16
    unroll_k: _Positive = 16
    subgroup_size: _Positive = 8
    wg_m: _Positive = 2
    wg_n: _Positive = 8
    block_m: _Positive = 4096
    block_n: _Positive = 4096
    block_k: _NonNegative | None = None
    loop_order: Annotated[str, ("mnk", "nmk")] = "mnk"
    fused_eus: bool = False
    fixed_wg: bool = False
    slm_a: bool = False
    slm_b: bool = False
    slm_buffers: _NonNegative = 0
    slm_bytes: _NonNegative = 0
    slm_unroll_k: _NonNegative = 0
    kind: Annotated[str, ("tiled", "rows", "strided")] = "tiled"
    split_k: _Positive | None = None
    split_chunk: _Positive | None = None
    catalogue_id: _NonNegative | None = None
    split: Annotated[str, ("none", "local", "global", "stream")] = "none"
    _tiles_given: InitVar[bool] = False  # an argument, so that `dataclasses.replace` passes it on

    def __post_init__(self, tiles_given: bool) -> None:
        check_fields(Strategy, vars(self))
        if self.split_chunk is not None and self.split_k is None:
            raise InvalidProblem("split_chunk is given without split_k, the number of partitions")
        vars(self)["_tiles_given"] = tiles_given or _tiles(self) != _DEFAULT_TILES

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Strategy):
            return NotImplemented
        return _values(self) == _values(other) and sets_tiles(self) == sets_tiles(other)


def _recording_given_tiles(init: Any) -> Any:
    """Wrap the constructor, so that a tile field counts as given even with its default value."""

    @wraps(init)
    def recording(self: Strategy, **given: Any) -> None:
        given.setdefault("_tiles_given", not _TILE_FIELDS.isdisjoint(given))
        init(self, **given)

    return recording


_FIELDS = [each.name for each in fields(Strategy)]
_TILE_FIELDS = set(_FIELDS) - {*_SPLIT_K_FIELDS, "block_k"}
_values, _tiles = attrgetter(*_FIELDS), attrgetter(*_TILE_FIELDS)
_DEFAULT_TILES = _tiles(Strategy)
Strategy.__init__ = _recording_given_tiles(Strategy.__init__)  # type: ignore[method-assign]
_DEFAULT = Strategy()


def split_k_fields(strategy: Strategy) -> dict[str, Any]:
    """The split-K fields, which a plan keeps when its tiles are replaced."""
    return {name: getattr(strategy, name) for name in _SPLIT_K_FIELDS}


def tiles_of(strategy: Strategy) -> Strategy:
    """The strategy without any field that affects the bits."""
    return replace(strategy, block_k=None, **split_k_fields(_DEFAULT))


def sets_tiles(strategy: Strategy) -> bool:
    """False if the strategy gives only split-K or a catalogue entry, and leaves the tiles open."""
    asks_order = strategy.split_k is not None or strategy.catalogue_id is not None
    return not asks_order or vars(strategy)["_tiles_given"]


def uses_slm(strategy: Strategy) -> bool:
    return strategy.slm_a or strategy.slm_b


def panel_depth(strategy: Strategy) -> int:
    """The k extent of one panel in local memory."""
    return strategy.slm_unroll_k or strategy.unroll_k


def slm_bytes(strategy: Strategy, itemsize: int) -> int:
    """Local memory per work-group: the bytes of the k panels, or `slm_bytes` if that is more."""
    width = (
        strategy.slm_a * strategy.wg_m * strategy.unroll_m
        + strategy.slm_b * strategy.wg_n * strategy.unroll_n
    )
    panels = width * panel_depth(strategy) * itemsize * max(1, strategy.slm_buffers)
    return max(panels, strategy.slm_bytes)
