"""The multiply-accumulate instruction that a kernel's inner loop runs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from emugpu.devices.units import LEAST_NORMAL_EXPONENT, UNITS, Adder
from emugpu.problem.dtypes import DType


@dataclass(frozen=True)
class Dot:
    """One instruction, which adds the next products to an accumulator of type `accumulator`.

    An "fma" adds one product and rounds once; with an f16 accumulator its inputs are f16. An
    "integer" instruction is exact, and wraps at 32 bits. A "matrix" instruction adds `adder.terms`
    products at once, and the last one of an accumulation is padded with zeros. `factors` names its
    formats for src and for the weights, and `Staging` must produce values that those can hold. For
    tf32 any f32 value will do, since the unit ignores the low bits.

    `wider_factors` lets the inputs be any f32 values, which no real GPU allows. An "fma" then uses
    all of their bits. A matrix unit reads 11 bits of each, and its formats only limit their
    exponents.

    A block-scaled instruction takes scales of the type `scales` along with its inputs, so `Staging`
    does not apply them. It sums each `exact_run` products exactly, and then scales that sum.
    """

    kind: Literal["fma", "integer", "matrix"]
    accumulator: DType
    factors: tuple[str, str] | None = None
    adder: Adder | None = None
    wider_factors: bool = False
    scales: DType | None = None
    exact_run: int = 0

    @property
    def terms(self) -> int:
        """How many products are added before anything is rounded."""
        return 1 if self.adder is None else self.adder.terms

    def unit_fields(self) -> dict[str, int]:
        """The fields of `emu_unit` in `numerics/unit.h`, in order. Its `a` is src."""
        assert self.adder is not None
        assert self.factors is not None
        return {
            "terms": self.adder.terms,
            "fraction_bits": self.adder.fraction_bits,
            "floors": int(self.adder.cut == "floor"),
            "adds_late": int(self.adder.entry == "late"),
            "rounds_nearest": int(self.adder.final == "nearest"),
            "result_bits": self.adder.result_bits,
            "least_exponent": self.adder.least_exponent,
            "flushes": int(self.adder.flushes),
            "sums_f16": int(self.accumulator == DType.F16),
            "least_a": LEAST_NORMAL_EXPONENT[self.factors[0]],
            "least_b": LEAST_NORMAL_EXPONENT[self.factors[1]],
            "exact_run": self.exact_run,
            "least_scale": 0 if self.scales is None else int(self.scales.limits.minexp),
        }


def vector_dot(accumulator: DType) -> Dot:
    """Fused multiply-adds in f32 or f16, or exact integer products for s32."""
    return Dot("fma" if accumulator.is_float else "integer", accumulator)


def matrix_dot(unit: str, src: str, weights: str, accumulator: DType = DType.F32) -> Dot | None:
    """The instruction of `unit` for inputs of these formats, or None if it has none.

    src and the weights must have the same format, except that the two fp8 formats can be mixed.
    """
    adder = UNITS[unit].get((src, accumulator))
    if adder is None or (src != weights and {src, weights} != {"f8_e4m3", "f8_e5m2"}):
        return None
    return Dot("matrix", accumulator, (str(src), str(weights)), adder)
