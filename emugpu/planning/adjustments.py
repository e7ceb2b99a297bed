"""Notes on where a plan departs from the strategy that the user gave."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict

from emugpu.devices.strategy import Strategy, sets_tiles, slm_bytes, tiles_of, uses_slm
from emugpu.plans.geometry import group_shape
from emugpu.plans.launches import TiledLaunches, ceil_div
from emugpu.plans.limits import loaded_bytes
from emugpu.plans.plan import Plan

_SUBGROUP_SIZES = {"intel": (1, 2, 4), "ptx": (1,)}
"""The sub-group sizes that a compiler offers, as multiples of the usual size, up to 32 lanes."""


def adjustments(plan: Plan) -> list[str]:
    """A line for each field that was changed, has no effect, or that the GPU would refuse."""
    asked = plan.requested
    if asked is None:
        return []
    found = list(_about_split_k(plan, asked))
    if sets_tiles(asked) and plan.strategy.kind != "tiled":
        found.append(f"the tiles are not used: {plan.impl} derives its own from the problem")
    elif sets_tiles(asked):
        found += [*_about_tiles(plan, asked), *_refused(plan, asked)]
    return found


def _about_split_k(plan: Plan, asked: Strategy) -> Iterator[str]:
    k, used = plan.gemm.k, plan.arithmetic.block_k
    if asked.block_k and min(asked.block_k, k) != min(used, k):
        yield f"block_k is {used}, not {asked.block_k}: it applies only to nocopy in f32 and f16"
    if asked.catalogue_id is not None and plan.strategy.catalogue_id is None:
        yield f"catalogue_id is not used: {plan.impl} has no such catalogue"
    if asked.split != "none" and asked.split != plan.strategy.split:
        yield f"split is {plan.strategy.split}, not {asked.split}: set split_k or catalogue_id"
    parts = asked.split_k or 1
    chunk = asked.split_chunk or ceil_div(max(min(used, k), 1), parts)
    if k > 0 and (filled := ceil_div(min(used, k), chunk)) < parts:
        yield f"split_k is in effect {filled}, not {parts}: the other partitions are empty"


def _about_tiles(plan: Plan, asked: Strategy) -> Iterator[str]:
    launches = plan.launches
    if not isinstance(launches, TiledLaunches) or not len(launches):
        return
    for name, size in (("block_m", plan.gemm.m), ("block_n", plan.gemm.n)):
        if getattr(launches, name) != getattr(asked, name) < size:
            yield f"{name} is {getattr(launches, name)}, rounded up to whole tiles"
    for name, used in zip(("wg_m", "wg_n"), group_shape(plan.strategy, launches[0]), strict=True):
        if used != getattr(asked, name):
            yield f"{name} is {used}, not {getattr(asked, name)}: there are no more tiles than that"
    if not uses_slm(asked):
        fields = asdict(tiles_of(asked))
        if idle := [name for name in ("slm_buffers", "slm_unroll_k") if fields[name]]:
            yield f"{' and '.join(idle)}: no effect, since neither slm_a nor slm_b is set"
    elif 0 < asked.slm_bytes < (need := slm_bytes(asked, loaded_bytes(plan.arithmetic.dot))):
        yield f"slm_bytes is {need}, not {asked.slm_bytes}: the panels need that much"


def _refused(plan: Plan, asked: Strategy) -> Iterator[str]:
    device = plan.device
    arch = device.architecture
    offered = [each * arch.subgroup_size for each in _SUBGROUP_SIZES.get(arch.dialect, ())]
    offered = [size for size in offered if size <= 32]
    if offered and asked.subgroup_size not in offered:
        sizes = " or ".join(map(str, offered))
        yield f"a real {device.name} takes subgroup_size {sizes}, not {asked.subgroup_size}"
    if arch.native_nocopy and device.arch != "gen9" and plan.impl == "nocopy":
        first = asked.wg_n if asked.loop_order == "nmk" else asked.wg_m
        if asked.fused_eus and first > 1 and first % 2:
            yield f"a real {device.name} runs fused EUs in pairs, so {first} threads will not do"
    elif asked.fused_eus and plan.impl == "nocopy":
        yield f"a real {device.name} has no fused EUs"
