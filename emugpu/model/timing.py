"""The time of one launch.

The groups that share a subslice run as a round. Each unit of the GPU sets a least time for a
round, and so does the chain of waits that one group goes through. The round takes a little
longer than the longest of these, since they never overlap perfectly.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from emugpu.devices.architecture import architectures
from emugpu.devices.device import Device
from emugpu.model.work import Work

RESOURCES = ("arithmetic", "local memory", "cache bandwidth", "memory bandwidth", "latency")


class Round(NamedTuple):
    """In cycles."""

    loop: float
    ends: float  # before and after the loop
    math: float
    issue: float
    bounds: tuple[float, ...]  # one for each of RESOURCES


def multiply_adds_per_cycle(device: Device, family: str) -> int:
    return device.eu_count * architectures()[device.arch].multiply_adds_per_cycle[family]


def launch_seconds(work: Work, device: Device) -> float:
    rounds = (n * round_seconds(work, device, groups) for groups, n in work.placement.rounds())
    return overhead_seconds(work, device) + sum(rounds)


def round_seconds(work: Work, device: Device, groups: int) -> float:
    cycles = time_round(work, device, groups)
    return (cycles.loop + cycles.ends) / (device.clock_mhz * 1e6)


def overhead_seconds(work: Work, device: Device) -> float:
    return device.constants.launch_us * 1e-6


def time_round(work: Work, device: Device, groups: int) -> Round:
    constants, kernel, placement, stage = device.constants, work.kernel, work.placement, work.stage
    efficiency: float = getattr(constants, f"{kernel.family}_efficiency")
    threads = groups * work.busy_threads
    per_eu = math.ceil(threads / placement.eus)

    def overlapped(*cycles: float) -> float:
        longest = max(cycles)
        shares = sum((each / longest) ** constants.overlap for each in cycles) if longest else 0
        return float(longest * shares ** (1 / constants.overlap))

    # A subslice has its own path to the cache, but shares the memory bus with all that are busy.
    busiest = math.ceil(placement.groups / placement.subslices)
    cache = groups / placement.groups / constants.cache_bytes_per_cycle
    bus = device.memory_gbs * 1e3 / device.clock_mhz * constants.memory_efficiency
    memory = groups / busiest / bus
    traffic = work.traffic

    busy = max(stage.math, stage.issue) / efficiency
    alone, wait = busy * constants.lone_thread_slowdown, constants.load_latency_cycles
    path = overlapped(alone, wait / kernel.lookahead) if kernel.lookahead else alone + wait
    loop = (
        work.stages * per_eu * busy,
        work.stages * threads * stage.port,
        traffic.factor_bytes * cache,
        traffic.missed_factor_bytes * memory,
        work.stages * (path + kernel.barriers * constants.barrier_cycles),
    )
    store = work.outputs * (constants.store_cycles + work.step_instructions)
    ends = (
        per_eu * store,
        0,
        traffic.output_bytes * cache,
        traffic.missed_output_bytes * memory,
        2 * wait + store,
    )
    return Round(
        overlapped(*loop),
        overlapped(*ends),
        work.stages * per_eu * stage.math,
        work.stages * per_eu * max(stage.math, stage.issue),
        tuple(x + y for x, y in zip(loop, ends, strict=True)),
    )
