"""The warning that a predicted time is that of a slow reference kernel."""

from __future__ import annotations

from emugpu.devices.files import presets
from emugpu.planning.libraries import library_of
from emugpu.plans.plan import Plan


def slow_because(plan: Plan) -> str | None:
    """Why the plan runs a reference kernel, and how to avoid that; None if it runs a fast one."""
    if plan.strategy.kind == "tiled":
        return None
    slow = f"the slow reference kernel {plan.impl} runs"
    if not plan.obstacles:
        return f"{slow}, since it was asked for; leave out impl"
    fast, obstacles = plan.obstacles[0]
    reasons = "; ".join(obstacle.reason for obstacle in obstacles)
    remedies = "; ".join(dict.fromkeys(obstacle.remedy for obstacle in obstacles))
    successor = library_of(plan.device).successor
    if successor and (today := f"{plan.device.name}+{successor}") in presets():
        remedies += f"; or see what a current oneDNN does, with the device {today}"
    return f"{slow}, since {fast} declines: {reasons}. Remedy: {remedies}"
