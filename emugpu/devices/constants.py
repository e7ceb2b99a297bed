"""The time model's constants, and the record of the calibration that fitted them."""

from __future__ import annotations

from dataclasses import MISSING, dataclass, field, fields
from typing import Any

from emugpu.devices.fields import as_number, as_text
from emugpu.errors import InvalidProblem
from emugpu.problem.post_ops import as_integer


def _between(low: float, high: float, default: Any = MISSING) -> Any:
    return field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True)
class Constants:
    """Cycles are those of the device's clock. docs/reference/devices.md explains each one."""

    launch_us: float = _between(0.01, 100_000)
    launch_gap_us: float = _between(0.01, 100_000)
    packing_us: float = _between(0.01, 100_000)
    f32_efficiency: float = _between(0.0001, 1)
    f16_efficiency: float = _between(0.0001, 1)
    int8_efficiency: float = _between(0.0001, 1)
    memory_efficiency: float = _between(0.001, 1)
    cache_read_bytes_per_cycle: float = _between(0.01, 1_000)
    cache_write_bytes_per_cycle: float = _between(0.01, 1_000)
    cache_latency_cycles: float = _between(1, 100_000)
    miss_latency_cycles: float = _between(1, 100_000)
    barrier_cycles: float = _between(1, 1e6)
    load_cycles: float = _between(0.01, 10_000)
    store_cycles: float = _between(0.01, 10_000)
    overlap: float = _between(1, 16)
    tf32_efficiency: float = _between(0.0001, 1, default=0.7)
    fp8_efficiency: float = _between(0.0001, 1, default=0.7)

    def __post_init__(self) -> None:
        for name, (low, high) in RANGES.items():
            self.__dict__[name] = as_number(getattr(self, name), f"constants.{name}", low, high)


RANGES: dict[str, tuple[float, float]] = {
    each.name: each.metadata["range"] for each in fields(Constants)
}


@dataclass(frozen=True)
class Calibration:
    """The errors are shares of the measured time, on problems that took no part in the fit.

    They hold for the `kinds` of launch that were timed, as `model/trust.py` names them.
    """

    hardware: str
    fitted_problems: int
    held_out_problems: int
    mean_error: float
    p90_error: float
    kinds: tuple[str, ...] = ("f16", "f32", "int8")

    def __post_init__(self) -> None:
        if not isinstance(self.kinds, list | tuple):
            raise InvalidProblem(f"calibration.kinds is {self.kinds!r}; expected a list of names")
        self.__dict__["kinds"] = tuple(as_text(each, "calibration.kinds") for each in self.kinds)
        as_text(self.hardware, "calibration.hardware")
        for name in ("fitted_problems", "held_out_problems"):
            self.__dict__[name] = as_integer(getattr(self, name), f"calibration.{name}", low=1)
        for name in ("mean_error", "p90_error"):
            self.__dict__[name] = as_number(getattr(self, name), f"calibration.{name}", 0, 1e12)
