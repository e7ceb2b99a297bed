"""Predicting a language model's time on a device.

Each matmul takes the predicted time of its plan. Attention and the memory-bound kernels get rougher
estimates, whose constants come from an H100: see `benchmarks/measure_decoders.py`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from emugpu.api.execution import own_plan
from emugpu.api.options import resolve_options
from emugpu.devices.device import Device
from emugpu.model.timing import streaming_seconds
from emugpu.planning.prediction import predict
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem
from emugpu.problem.tensor import TensorDesc
from emugpu.reports.slow_kernels import slow_because
from emugpu.tools.decoder.workload import ATTENTION, Pass, Quantization, Workload

LAUNCHES = "launch overhead"
SHARED_MEMORY_GB = 16

_MEMORY, _ARITHMETIC, _SLOW = "memory bandwidth", "arithmetic", "a slow reference kernel"
_STRIDED_EFFICIENCY = 0.5  # of the bandwidth, in a kernel that computes each element's address
_ATTENTION_EFFICIENCY = 0.75  # of the rate of a large square product
_ATTENTION_LAUNCHES = 3  # an attention kernel's overhead, in launches of a small kernel


class LayerTime(NamedTuple):
    """The time that one kind of layer spends bound by one resource."""

    kind: str
    is_estimated: bool
    limit: str
    seconds: float


@dataclass(frozen=True)
class PassTime:
    layers: tuple[LayerTime, ...]
    kernels: int

    @property
    def seconds(self) -> float:
        return sum(layer.seconds for layer in self.layers)

    @property
    def limit(self) -> str:
        """The resource that decides the largest share of the time."""
        shares = {x.limit: 0.0 for x in self.layers}
        for layer in self.layers:
            shares[layer.limit] += layer.seconds
        return max(shares, key=shares.__getitem__)

    def by_kind(self) -> dict[tuple[str, bool], PassTime]:
        """The time of each kind of layer: matmuls, then the estimates, then launch overhead."""
        kinds = {(x.kind, x.is_estimated): None for x in self.layers}
        return {
            kind: PassTime(tuple(x for x in self.layers if x[:2] == kind), 0)
            for kind in sorted(kinds, key=lambda kind: (kind[0] == LAUNCHES, kind[1], kind[0]))
        }


@dataclass(frozen=True)
class ModelEstimate:
    """A model's times and memory, in bytes, on one device. `decode` is a step of one token."""

    device: Device
    prefill: PassTime
    decode: PassTime
    tokens_per_second: float
    weights: int
    cache: int
    activations: int
    memory: int
    is_calibrated: bool
    notes: tuple[str, ...]

    @property
    def needed(self) -> int:
        return self.weights + self.cache + self.activations

    @property
    def fits(self) -> bool:
        return self.needed <= self.memory


def estimate(
    work: Workload, device: Device, quantization: Quantization | None, memory_gb: float | None
) -> ModelEstimate:
    timer = _Timer(work, device, quantization)
    prefill, decode = timer.time_of(work.prefill), timer.time_of(work.decode)
    notes = list(dict.fromkeys(filter(None, map(slow_because, timer.plans))))
    if (memory_gb or device.memory_gb) is None:
        notes.append(
            f"it shares the host's memory, assumed to be {SHARED_MEMORY_GB} GiB; see --memory-gb"
        )
    if quantization is not None:
        notes.append("the times assume a kernel that dequantizes the weights as it reads them")
    return ModelEstimate(
        device,
        prefill,
        decode,
        work.batch / decode.seconds,
        work.weight_bytes(quantization),
        work.cache_bytes,
        work.prefill.largest_operands,
        round((memory_gb or device.memory_gb or SHARED_MEMORY_GB) * 2**30),
        timer.is_calibrated,
        tuple(notes),
    )


class _Timer:
    def __init__(self, work: Workload, device: Device, quantization: Quantization | None) -> None:
        self._device, self._quantization = device, quantization
        self._options = resolve_options({}, device, "emulator")
        self._is_cold = work.weight_bytes(quantization) > 1024 * device.cache_kb
        self._gap = device.constants.launch_gap_us * 1e-6
        self._attention_rate = _ATTENTION_EFFICIENCY * self._fast_rate(work.type)
        self.plans: list[Plan] = []
        self.is_calibrated = True

    def _fast_rate(self, type_: DType) -> float:
        """Multiply-adds per second in a large matmul of this type, or of f32 if that is faster."""
        squares = (TensorDesc((4096, 4096), each) for each in (type_, DType.F32))
        return max(
            4096**3 / predict(own_plan(Problem(x, x, x), self._options)).seconds for x in squares
        )

    def time_of(self, work: Pass) -> PassTime:
        kernels = work.products.total() + work.attention.total() + work.streams.total()
        totals: Counter[tuple[str, bool, str]] = Counter()
        for layer in (*self._products(work), *self._estimates(work)):
            totals[layer[:3]] += layer.seconds  # type: ignore[assignment]
        return PassTime(tuple(LayerTime(*key, seconds) for key, seconds in totals.items()), kernels)

    def _products(self, work: Pass) -> Iterator[LayerTime]:
        for (kind, problem, is_quantizable), count in work.products.items():
            if is_quantizable and self._quantization is not None:
                problem = self._quantization.applied_to(problem)
            plan = own_plan(problem, self._options)
            prediction = predict(plan, cold=self._is_cold)
            self.plans.append(plan)
            self.is_calibrated &= prediction.calibrated
            launches = prediction.breakdown["launches"]
            seconds, limit = prediction.seconds - launches, prediction.limit
            limit = _SLOW if slow_because(plan) else "latency" if limit == "launches" else limit
            yield LayerTime(kind, False, limit, count * seconds)
            yield LayerTime(LAUNCHES, True, "launches", count * launches)

    def _estimates(self, work: Pass) -> Iterator[LayerTime]:
        for (multiply_adds, moved), count in work.attention.items():
            times = {
                _ARITHMETIC: multiply_adds / self._attention_rate,
                _MEMORY: streaming_seconds(self._device, moved),
            }
            yield LayerTime(
                ATTENTION, True, max(times, key=times.__getitem__), count * sum(times.values())
            )
            yield LayerTime(LAUNCHES, True, "launches", count * _ATTENTION_LAUNCHES * self._gap)
        for (kind, moved, is_dense), count in work.streams.items():
            seconds = streaming_seconds(self._device, moved) / (
                1 if is_dense else _STRIDED_EFFICIENCY
            )
            yield LayerTime(kind, True, _MEMORY, count * seconds)
            yield LayerTime(LAUNCHES, True, "launches", count * self._gap)
