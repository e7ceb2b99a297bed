from __future__ import annotations

from dataclasses import dataclass

from emugpu.devices.architecture import architectures
from emugpu.model.kernel import kernel_of
from emugpu.model.kinds import launch_kinds
from emugpu.planning.geometry import group_grid, threads_per_group
from emugpu.planning.launches import ceil_div
from emugpu.planning.plan import Plan
from emugpu.planning.selection import kernel_key


@dataclass(frozen=True)
class Prediction:
    seconds: float


def predict(plan: Plan) -> Prediction:
    return Prediction(predict_seconds(plan))


def predict_seconds(plan: Plan) -> float:
    device = plan.target
    arch = architectures()[device.arch]
    key = kernel_key(device.arch, plan.gemm, plan.arithmetic.accumulator)
    loop = kernel_of(key, plan.strategy).whole
    total = 0.0
    for launch, count in launch_kinds(plan):
        x, y, z = group_grid(launch)
        groups = ceil_div(x * y * z, ceil_div(device.eu_count, arch.eus_per_subslice))
        threads = ceil_div(groups * threads_per_group(plan.strategy, launch), arch.eus_per_subslice)
        cycles = threads * launch.size_k * (loop.math_cycles + loop.other_instructions)
        total += count * (cycles / device.clock_mhz + device.constants.launch_us) * 1e-6
    return total
