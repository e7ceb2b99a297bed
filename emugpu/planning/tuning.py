"""Ranking a plan's stock tiles, and searching near them for tiles that the model finds faster."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

from emugpu.devices.strategy import Strategy, tiles_of
from emugpu.errors import Unsupported
from emugpu.planning.dispatch import dispatch
from emugpu.planning.libraries import library_of
from emugpu.planning.opencl.tiles import opencl_tiles
from emugpu.planning.prediction import predict_seconds
from emugpu.planning.retarget import ranked_tiles
from emugpu.planning.tiling import with_tiles
from emugpu.plans.limits import exceeded_limit
from emugpu.plans.plan import Plan

FOUND = "found by the search"

_SIZES = ("unroll_m", "unroll_n", "wg_m", "wg_n")
_STARTS, _MOST_MOVES, _LEAST_GAIN = 3, 8, 0.01


def stock_tiles(plan: Plan) -> list[Plan]:
    """The plan's arithmetic on each strategy that its target comes with, the fastest first."""
    target = plan.target
    if library_of(target).has_stand_in_kernels:
        if strategies := opencl_tiles(plan, target):  # ranked by measured times
            return [with_tiles(plan, each, target, "emugpu's own") for each in strategies]
        return ranked_tiles(plan, target)
    if plan.strategy.kind != "tiled":
        raise Unsupported(f"{plan.impl} has no tiles to tune on {target.name}")
    ids = library_of(target).catalogue_ids(plan) if target == plan.device else []
    others = (
        dispatch(plan.problem, plan.device, strategy=Strategy(catalogue_id=entry))
        for entry in ids
        if entry != plan.strategy.catalogue_id
    )
    same_bits = [each for each in others if each.arithmetic == plan.arithmetic]
    return sorted([plan, *same_bits], key=predict_seconds)


def with_found_tiles(stock: list[Plan]) -> list[Plan]:
    """`stock`, and any faster tiles that a local search from its best finds, the fastest first."""
    first = stock[0]
    if library_of(first.target).has_stand_in_kernels and opencl_tiles(first, first.target):
        return stock
    # The model knows nothing of spilled registers, so no tile grows past the stock ones.
    largest = max(each.strategy.unroll_m * each.strategy.unroll_n for each in stock)
    found = {_sizes(each.strategy): each for each in stock}
    for plan in stock[:_STARTS]:
        best = _descend(plan, largest)
        found.setdefault(_sizes(best.strategy), best)
    return sorted(dict.fromkeys([*stock, *found.values()]), key=predict_seconds)


def _descend(plan: Plan, largest: int) -> Plan:
    """Move to the fastest neighbouring tiles for as long as the predicted time falls."""
    for _ in range(_MOST_MOVES):
        near = (
            _edited(plan, each)
            for each in _neighbours(plan.strategy)
            if each.unroll_m * each.unroll_n <= largest
            and exceeded_limit(each, plan.target, plan.arithmetic.dot) is None
        )
        best = min(near, key=predict_seconds, default=plan)
        if predict_seconds(best) > (1 - _LEAST_GAIN) * predict_seconds(plan):
            break
        plan = best
    return plan


def _neighbours(strategy: Strategy) -> Iterator[Strategy]:
    """The strategy with one size doubled, another halved, or both."""
    least = {"unroll_m": strategy.subgroup_size, "unroll_n": 4}
    pairs = strategy.fused_eus * 2
    least["wg_n" if strategy.loop_order == "nmk" else "wg_m"] = pairs or 1
    for doubled, halved in permutations((*_SIZES, ""), 2):
        changes = {doubled: 2 * getattr(strategy, doubled)} if doubled else {}
        if halved and getattr(strategy, halved) % (2 * least.get(halved, 1)):
            continue
        changes |= {halved: getattr(strategy, halved) // 2} if halved else {}
        yield replace(strategy, slm_bytes=0, **changes)


def _edited(plan: Plan, strategy: Strategy) -> Plan:
    return replace(with_tiles(plan, tiles_of(strategy), plan.target, FOUND), forced=True)


def _sizes(strategy: Strategy) -> tuple[int, ...]:
    return tuple(getattr(strategy, name) for name in _SIZES)
