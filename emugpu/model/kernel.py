"""What one hardware thread executes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from emugpu.devices.architecture import Architecture, architectures
from emugpu.devices.catalogue import KernelKey, recipes_for
from emugpu.devices.strategy import TILED_ORDERS, Strategy, slm_bytes, stage_depth, uses_slm

_ITEMSIZE = {"f32": 4, "f16": 2, "int8": 1}


class Loop(NamedTuple):
    """Per thread and per step of k."""

    math_cycles: float
    other_instructions: float
    slm_bytes: float


class Kernel(NamedTuple):
    family: str
    whole: Loop
    edge: Loop
    depth: int  # steps of k between two waits for memory
    barriers: int  # in that many steps
    register_bytes: int
    slm_bytes: int


@lru_cache(maxsize=1024)
def kernel_of(key: KernelKey, strategy: Strategy) -> Kernel:
    arch = architectures()[key.arch]
    kernel = _estimated(arch, key.family, strategy)
    for recipe in recipes_for(key):
        if replace(recipe.strategy, block_k=strategy.block_k) == strategy:
            return _counted(kernel, recipe.facts) if "loop_mad" in recipe.facts else kernel
    return kernel


def _estimated(arch: Architecture, family: str, strategy: Strategy) -> Kernel:
    size = _ITEMSIZE[family]
    rows, columns = strategy.unroll_m, strategy.unroll_n
    rate = arch.multiply_adds_per_cycle[family]
    if strategy.loop_order not in TILED_ORDERS:
        rows = 1 if strategy.loop_order == "rows" else rows
        math = rows * columns * max(1, strategy.subgroup_size / rate)
        loop = Loop(math, 3 * (rows + columns), 0)
        return Kernel(family, loop, loop, strategy.unroll_k, 0, 128 * strategy.subgroup_size, 0)
    staged = (strategy.slm_a * rows + strategy.slm_b * columns) * size
    copied = (
        strategy.slm_a * rows / strategy.wg_n + strategy.slm_b * columns / strategy.wg_m
    ) * size
    other = ((rows + columns) * size + 4 * copied) / 128
    loop = Loop(rows * columns / rate, other, staged + copied)
    registers = rows * columns * (2 if family == "f16" else 4) + 56 * 4 * strategy.subgroup_size
    return Kernel(
        family,
        loop,
        loop,
        stage_depth(strategy),
        uses_slm(strategy) * (1 if strategy.slm_buffers > 1 else 2),
        registers,
        slm_bytes(strategy, size),
    )


def _counted(kernel: Kernel, facts: Mapping[str, Any]) -> Kernel:
    math = sum(facts[f"loop_{name}"] for name in ("mad", "dp4a", "int_mul", "int_add"))
    math /= facts["loop_k"]

    def loop(name: str) -> Loop:
        return kernel.whole._replace(
            other_instructions=facts[f"{name}_total"] / facts[f"{name}_k"] - math
        )

    return kernel._replace(whole=loop("loop"), edge=loop("edge_loop"))
