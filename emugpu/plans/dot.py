"""The instruction from which a chain of products is made."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from emugpu.devices.units import LEAST_NORMAL_EXPONENT, UNITS, Adder
from emugpu.problem.dtypes import DType


@dataclass(frozen=True)
class Dot:
    """One instruction, which adds the next products to a running sum of type `accumulator`.

    "fma" adds one product and rounds once. "integer" is exact, and wraps at 32 bits. "matrix" adds
    `adder.terms` products, and fills a chain's last instruction with zeros; `factors` then names
    the formats of src and of the weights, and staging must leave values that they can hold. f32
    values will do for tf32: the unit ignores their low bits. An "fma" into f16 takes f16 values.

    With `wider_factors` any f32 values will do, and no GPU has the instruction. An "fma" takes
    them whole. A matrix unit reads 11 bits of each, and its formats only bound their exponents.

    A block-scaled instruction takes `scales` of that type beside the factors, so staging does not
    multiply them in. It sums each `exact_run` of products exactly, before it scales them.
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
        """The fields of `emu_unit` in `numerics/unit.h`, in order, with src as its a."""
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
    """The instruction of one of `UNITS` for factors of these formats; None if it has none.

    Only the two fp8 formats mix.
    """
    adder = UNITS[unit].get((src, accumulator))
    if adder is None or (src != weights and {src, weights} != {"f8_e4m3", "f8_e5m2"}):
        return None
    return Dot("matrix", accumulator, (str(src), str(weights)), adder)
