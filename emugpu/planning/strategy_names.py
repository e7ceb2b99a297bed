"""The text form of strategies, as commands and timings files use it."""

from __future__ import annotations

from dataclasses import asdict, fields, replace

from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy, panel_depth, split_k_fields, tiles_of
from emugpu.errors import InvalidProblem
from emugpu.planning.stock_tiles import legal_strategies
from emugpu.planning.tiling import with_tiles
from emugpu.plans.plan import Plan

_FIELDS = [each.name for each in fields(Strategy)]
_WORDS = {"true": True, "false": False, "none": None}


def tile_name(strategy: Strategy) -> str:
    """Such as 32x16x8-2x8: a thread's tile and k panel, then a work-group's threads."""
    tile = f"{strategy.unroll_m}x{strategy.unroll_n}x{panel_depth(strategy)}"
    return f"{tile}-{strategy.wg_m}x{strategy.wg_n}"


def strategy_name(strategy: Strategy, plan: Plan | None = None) -> str:
    """A name that is unique among the strategies for one problem and device.

    It is the tile's name, or `row-N` for kernel N of oneDNN 3.13's catalogue. If the `plan` that
    runs the strategy is given, the name also lists each field that differs from the stock strategy.
    """
    split = {name: getattr(strategy, name) for name in ("split_k", "split_chunk")}
    changes = {name: value for name, value in split.items() if value is not None}
    name = tile_name(strategy)
    if strategy.catalogue_id is not None and (plan is None or not plan.forced):
        return ",".join([f"row-{strategy.catalogue_id}", *_spelt(changes)])
    if plan is not None and plan.forced and strategy.kind == "tiled":
        stock = [each for each in legal_strategies(plan, plan.target) if tile_name(each) == name]
        edits = asdict(tiles_of(strategy)).items() - asdict(tiles_of(_base(name, stock))).items()
        changes = {
            field: value for field in _FIELDS for key, value in edits if key == field
        } | changes
        changes |= (
            {"catalogue_id": strategy.catalogue_id} if strategy.catalogue_id is not None else {}
        )
    return ",".join([name, *_spelt(changes)])


def read_strategy(text: str, plan: Plan) -> Strategy:
    """Parse a strategy: a name, fields as `name=value,...`, or both.

    Without a name, the fields are changes to `plan`'s own strategy.
    """
    first, *rest = (part.strip() for part in text.split(","))
    changes = dict(map(_field, rest if "=" not in first else [first, *rest]))
    if first.startswith("row-"):
        changes = dict([_field(f"catalogue_id={first.removeprefix('row-')}")]) | changes
    if "=" not in first and not first.startswith("row-"):
        base = _named(first, plan, plan.target, bool(changes))
    elif changes.keys() <= split_k_fields(plan.strategy).keys() or plan.strategy.kind != "tiled":
        return Strategy(**changes)  # type: ignore[arg-type]
    else:
        base = tiles_of(plan.strategy)
    return replace(base, **changes)  # type: ignore[arg-type]


def with_named_tiles(plan: Plan, name: str, target: Device) -> Plan:
    """The plan's arithmetic on the tiles that `name` stands for on `target`."""
    strategy = read_strategy(name, replace(plan, target=target))
    return with_tiles(plan, strategy, target, "chosen by name")


def _named(name: str, plan: Plan, target: Device, edited: bool) -> Strategy:
    legal = {tile_name(each): each for each in legal_strategies(plan, target)}
    if plan.strategy.kind == "tiled" and target == plan.device:
        legal.setdefault(tile_name(plan.strategy), plan.strategy)
    if name in legal or (edited and _sizes(name)):
        return tiles_of(_base(name, [legal[name]] if name in legal else []))
    raise InvalidProblem(
        f"{target.name} has no strategy {name!r} for this type and layout; "
        f"expected {'one of ' * bool(legal)}{', '.join([*legal, 'or fields as name=value,...'])}"
    )


def _base(name: str, stock: list[Strategy]) -> Strategy:
    """The stock strategy of that name, or else the default one with that tile."""
    return stock[0] if stock else Strategy(**_sizes(name))  # type: ignore[arg-type]


def _sizes(name: str) -> dict[str, int]:
    numbers = name.replace("-", "x").split("x")
    if len(numbers) != 5 or not all(each.isdecimal() and len(each) < 19 for each in numbers):
        return {}
    return dict(
        zip(("unroll_m", "unroll_n", "unroll_k", "wg_m", "wg_n"), map(int, numbers), strict=True)
    )


def _spelt(changes: dict[str, object]) -> list[str]:
    return [f"{name}={str(value).lower()}" for name, value in changes.items()]


def _field(text: str) -> tuple[str, object]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals or name not in _FIELDS:
        raise InvalidProblem(
            f"the strategy has {text!r}; expected name=value, with one of {', '.join(_FIELDS)}"
        )
    if name in ("kind", "loop_order", "split"):
        return name, value
    return name, int(value) if value.isdecimal() and len(value) < 19 else _WORDS.get(
        value.lower(), value
    )
