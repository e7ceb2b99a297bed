"""The kernels that a language model runs, on any GPU. Each is tagged with its kind of layer."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from emugpu.errors import InvalidProblem
from emugpu.problem.attributes import Param
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem
from emugpu.problem.quantized import SCHEMES
from emugpu.problem.tensor import TensorDesc

ATTENTION, HEAD = "attention", "output head"

_INT4_GROUP = 128


class Product(NamedTuple):
    kind: str
    problem: Problem
    is_quantizable: bool  # whether B is a weight matrix that --quantize applies to


class AttentionCall(NamedTuple):
    """One call of a fused attention kernel."""

    multiply_adds: int
    moved_bytes: int


class MemoryBoundKernel(NamedTuple):
    """A memory-bound kernel, such as a norm. `is_dense` says that it can use vector loads."""

    kind: str
    moved_bytes: int
    is_dense: bool


@dataclass
class Pass:
    """One forward pass. Each counter says how often an identical kernel runs."""

    products: Counter[Product] = field(default_factory=Counter)
    attention: Counter[AttentionCall] = field(default_factory=Counter)
    streams: Counter[MemoryBoundKernel] = field(default_factory=Counter)
    largest_operands: int = 0  # the most bytes that one operator reads and writes, weights aside


@dataclass(frozen=True)
class Quantization:
    """Weights in one of `emugpu.quantize`'s schemes. Activations keep their type."""

    scheme: str
    group: int | None = None

    def __post_init__(self) -> None:
        if self.scheme not in SCHEMES:
            raise InvalidProblem(
                f"unknown scheme {self.scheme!r}; expected one of {', '.join(SCHEMES)}"
            )

    def applied_to(self, problem: Problem) -> Problem:
        scheme, (*batch, k, n) = SCHEMES[self.scheme], problem.weights.shape
        group = self.group or scheme.group or (_INT4_GROUP if scheme.type.bits == 4 else k)
        groups = (*[1] * len(batch), group, 1) if group < k else ()

        def param(type_: DType) -> Param:
            return Param(TensorDesc((*batch, -(-k // group), n), type_), None, groups)

        attrs = replace(
            problem.attrs,
            weights_scale=param(scheme.scale_type or problem.src.type),
            weights_zero_point=param(scheme.type) if scheme.has_zero_points else None,
        )
        by_rows = "acb" if batch else "ba"
        weights = TensorDesc(problem.weights.shape, scheme.type, tag=by_rows)
        return replace(problem, weights=weights, attrs=attrs)

    def bytes_of(self, shape: tuple[int, ...], type_: DType) -> int:
        """The bytes of a quantized K by N weight matrix, with its scales and zero points."""
        src, dst = (TensorDesc((*shape[:-2], 1, size), type_) for size in shape[-2:])
        operands = self.applied_to(Problem(src, TensorDesc(shape, type_), dst)).operands()
        held = (desc for name, desc in operands.items() if name.startswith("weights"))
        return sum(desc.type.bytes_of(math.prod(desc.shape)) for desc in held)

    def __str__(self) -> str:
        return self.scheme + (f" in groups of {self.group}" if self.group else "")


@dataclass(frozen=True)
class Workload:
    """A model's prefill and decoding passes.

    `decode` is the step halfway through the generated tokens. `cache_bytes` is the size of the KV
    cache after the last token.
    """

    name: str
    type: DType
    batch: int
    prompt: int
    generate: int
    prefill: Pass
    decode: Pass
    parameters: int
    quantizable: Counter[tuple[int, ...]]  # the K by N shapes of the weights to quantize
    cache_bytes: int
    notes: tuple[str, ...] = ()

    def weight_bytes(self, quantization: Quantization | None) -> int:
        quantized = self.quantizable if quantization else {}
        plain = self.parameters - sum(math.prod(shape) * n for shape, n in quantized.items())
        return self.type.bytes_of(plain) + sum(
            quantization.bytes_of(shape, self.type) * n
            for shape, n in quantized.items()
            if quantization
        )
