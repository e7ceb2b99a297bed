"""Short names for the strategies of a catalogue, as commands and timings files spell them."""

from __future__ import annotations

from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy, stage_depth
from emugpu.errors import InvalidProblem
from emugpu.planners.retarget import legal_strategies
from emugpu.plans.plan import Plan
from emugpu.plans.tiling import with_tiles


def strategy_name(strategy: Strategy) -> str:
    """A thread's tile and the depth of a stage, then the threads of a work-group."""
    tile = f"{strategy.unroll_m}x{strategy.unroll_n}x{stage_depth(strategy)}"
    return f"{tile}-{strategy.wg_m}x{strategy.wg_n}"


def with_named_tiles(plan: Plan, name: str, target: Device) -> Plan:
    legal = {strategy_name(strategy): strategy for strategy in legal_strategies(plan, target)}
    if name not in legal:
        raise InvalidProblem(
            f"{target.name} has no strategy {name!r} for this type and layout; "
            f"expected one of {', '.join(legal)}"
        )
    return with_tiles(plan, legal[name], target, "chosen by name")
