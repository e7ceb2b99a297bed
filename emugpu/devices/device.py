"""The description of one GPU."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from emugpu.devices.architecture import Architecture, architectures
from emugpu.devices.constants import RANGES, Calibration, Constants
from emugpu.devices.fields import as_fields, as_number, as_text
from emugpu.devices.orders import MeasuredOrder, as_orders
from emugpu.devices.units import UNITS
from emugpu.errors import InvalidProblem
from emugpu.problem.post_ops import as_integer

SURVEYS = ("h100", "h200")
_RATINGS = {"clock_mhz": (1, 1e5), "memory_gbs": (0.01, 1e6), "cache_kb": (1, 1e9)}
_FIGURES = ("eu_count", "hw_threads", "memory_gb", *_RATINGS, *RANGES)
_ORIGINS = ("measured", "fitted", "assumed")


@dataclass(frozen=True, init=False, repr=False)
class Device:
    """A GPU, and the `library` whose products it computes.

    `clock_mhz`, `memory_gbs`, `cache_kb` and `constants` change only the time; the other fields
    can change the bits. `unit` names the matrix unit, or is "none". `orders` are the orders of
    summation that `emugpu.probe` found, each for one problem. `memory_gb` is the size of the GPU's
    own memory in units of 2**30 bytes, or None if it shares the CPU's or the size is unknown.
    `survey` names the card whose recorded splits of k cuBLAS is taken to follow.

    A figure that is left out takes the architecture's usual value. `provenance` says of each
    figure whether it was measured, fitted or assumed; one without an entry is assumed.
    """

    arch: str
    eu_count: int
    hw_threads: int
    name: str
    clock_mhz: float
    memory_gbs: float
    cache_kb: float
    constants: Constants
    calibration: Calibration | None
    provenance: Mapping[str, str] = field(compare=False)
    library: str
    unit: str
    integrated: bool
    orders: tuple[MeasuredOrder, ...]
    memory_gb: float | None
    survey: str | None

    def __init__(
        self,
        arch: str = "gen9",
        eu_count: int = 24,
        hw_threads: int | None = None,
        *,
        name: str | None = None,
        clock_mhz: float | None = None,
        memory_gbs: float | None = None,
        cache_kb: float | None = None,
        constants: Constants | Mapping[str, float] | None = None,
        calibration: Calibration | Mapping[str, Any] | None = None,
        provenance: Mapping[str, str] | None = None,
        library: str | None = None,
        unit: str | None = None,
        integrated: bool | None = None,
        orders: Iterable[MeasuredOrder | Mapping[str, Any]] = (),
        memory_gb: float | None = None,
        survey: str | None = None,
    ) -> None:
        if not isinstance(arch, str) or arch not in architectures():
            raise InvalidProblem(f"arch is {arch!r}; expected one of {', '.join(architectures())}")
        usual = architectures()[arch].defaults
        eu_count = as_integer(eu_count, "eu_count", low=1, high=2**20)
        if hw_threads is None:
            hw_threads = eu_count * architectures()[arch].threads_per_eu
        for rating, value in zip(_RATINGS, (clock_mhz, memory_gbs, cache_kb), strict=True):
            value = usual[rating] if value is None else value
            self.__dict__[rating] = as_number(value, rating, *_RATINGS[rating])
        self.__dict__.update(
            arch=arch,
            eu_count=eu_count,
            hw_threads=as_integer(hw_threads, "hw_threads", low=1),
            name=as_text("" if name is None else name, "name") or f"{arch}-{eu_count}",
            constants=_constants({} if constants is None else constants, usual),
            calibration=_calibration(calibration),
            provenance=_provenance({} if provenance is None else provenance),
            library=_library(library, arch),
            unit=_unit(architectures()[arch].unit if unit is None else unit),
            integrated=architectures()[arch].integrated
            if integrated is None
            else bool(as_integer(integrated, "integrated", low=0, high=1)),
            orders=as_orders(orders),
            survey=_survey(survey),
            memory_gb=None if memory_gb is None else as_number(memory_gb, "memory_gb", 0.01, 1e6),
        )

    @property
    def architecture(self) -> Architecture:
        return architectures()[self.arch]

    @cached_property
    def _hash(self) -> int:
        # Of numbers alone, whose hashes survive pickling into another process.
        return hash((self.eu_count, self.hw_threads, self.clock_mhz, self.constants))

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        named = ", ".join(f"{name}={getattr(self, name)!r}" for name in ("name", *_RATINGS))
        if self.library != self.architecture.libraries[0]:
            named += f", library={self.library!r}"
        return f"Device({self.arch!r}, {self.eu_count}, {self.hw_threads}, {named})"


def _library(given: object, arch: str) -> str:
    offered = architectures()[arch].libraries
    if given is None:
        return offered[0]
    known = sorted({name for each in architectures().values() for name in each.libraries})
    if not isinstance(given, str) or given not in known:
        raise InvalidProblem(f"unknown library {given!r}; expected one of {', '.join(known)}")
    if given not in offered:
        raise InvalidProblem(f"{given} does not run on {arch}; expected {' or '.join(offered)}")
    return given


def _survey(given: object) -> str | None:
    if given is not None and given not in SURVEYS:
        raise InvalidProblem(f"survey is {given!r}; expected one of {', '.join(SURVEYS)}")
    return None if given is None else str(given)


def _unit(given: object) -> str:
    if not isinstance(given, str) or given not in ("none", *UNITS):
        raise InvalidProblem(f"unit is {given!r}; expected none or one of {', '.join(UNITS)}")
    return given


def _constants(given: object, usual: Mapping[str, float]) -> Constants:
    if isinstance(given, Constants):
        return given
    defaults = {name: usual[name] for name in RANGES if name in usual}
    return Constants(**defaults | as_fields(given, "constants", RANGES))


def _calibration(given: object) -> Calibration | None:
    if given is None or isinstance(given, Calibration):
        return given
    names = [each.name for each in fields(Calibration)]
    return Calibration(**as_fields(given, "calibration", names, required=names[:-1]))


def _provenance(given: object) -> dict[str, str]:
    notes = as_fields(given, "provenance", _FIGURES)
    for name, note in notes.items():
        if as_text(note, f"provenance.{name}").partition(":")[0] not in _ORIGINS:
            raise InvalidProblem(
                f"provenance.{name} is {note!r}; expected measured, fitted or assumed, "
                "then a colon before any note"
            )
    return notes
