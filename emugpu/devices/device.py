"""The description of one GPU."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass

from emugpu.devices.architecture import architectures
from emugpu.errors import InvalidProblem
from emugpu.problem.post_ops import as_integer


@dataclass(frozen=True, init=False)
class Device:
    """A GPU. `arch` and `hw_threads` decide the kernel, and so the bits; the rest, only time."""

    arch: str
    eu_count: int
    hw_threads: int
    name: str
    clock_mhz: float
    memory_gbs: float
    cache_kb: float

    def __init__(
        self,
        arch: str = "gen9",
        eu_count: int = 24,
        hw_threads: int | None = None,
        *,
        name: str | None = None,
        clock_mhz: float = 1150,
        memory_gbs: float = 42,
        cache_kb: float = 768,
    ) -> None:
        if not isinstance(arch, str) or arch not in architectures():
            raise InvalidProblem(f"arch is {arch!r}; expected one of {', '.join(architectures())}")
        eu_count = as_integer(eu_count, "eu_count", low=1, high=2**20)
        if hw_threads is None:
            hw_threads = eu_count * architectures()[arch].threads_per_eu
        if not isinstance(name, str | None):
            raise InvalidProblem(f"name is {name!r}; expected text")
        self.__dict__.update(
            arch=arch,
            eu_count=eu_count,
            hw_threads=as_integer(hw_threads, "hw_threads", low=1),
            name=name or f"{arch}-{eu_count}",
            clock_mhz=_positive(clock_mhz, "clock_mhz"),
            memory_gbs=_positive(memory_gbs, "memory_gbs"),
            cache_kb=_positive(cache_kb, "cache_kb"),
        )


def _positive(value: float, field: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 < value < math.inf:
        raise InvalidProblem(f"{field} is {value!r}; expected a positive number")
    return float(value)
