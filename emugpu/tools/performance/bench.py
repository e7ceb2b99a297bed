"""A plan's kernel time on random data that stays on the device."""

from __future__ import annotations

import statistics
from typing import Any

import numpy as np

from emugpu.backends.opencl.binding import (
    INPUTS,
    OUTPUTS,
    described_placements,
    extent,
    operand_types,
)
from emugpu.backends.opencl.dispatch import schedule_of
from emugpu.backends.opencl.memory import upload
from emugpu.backends.opencl.program import Program
from emugpu.backends.opencl.session import Session
from emugpu.backends.opencl.source import Source, delay_source
from emugpu.planning.opencl.kernels import with_kernel
from emugpu.plans.plan import Plan
from emugpu.problem.dtypes import DType
from emugpu.problem.packed import Packed

# Drawing more numbers than this takes longer than timing them, so a long buffer repeats them.
_DRAWN = 2**20 + 7
_DELAY_STEPS_PER_LAUNCH = 40_000  # about 0.1 ms
_MOST_LAUNCHES_AHEAD = 200


class Bench:
    """Times plans on shared buffers of random data, which grow to fit the largest operand."""

    def __init__(self, session: Session, seed: int = 0) -> None:
        self.session, self._seed = session, seed
        self._sink = session.allocate(4, "a word")
        self._buffers: dict[tuple[str, DType], Any] = {}
        self._drawn: dict[tuple[str, DType], np.ndarray] = {}

    def source(self, plan: Plan) -> Source:
        """The source that `seconds` would build, for callers that build programs in advance."""
        dialect = self.session.dialect
        return schedule_of(with_kernel(plan, dialect), dialect, described_placements(plan)).source

    def seconds(self, plan: Plan, repeats: int = 5) -> float:
        """The median time from the start of a call's first kernel to the end of its last."""
        return statistics.median(self.samples(plan, repeats))

    def samples(self, plan: Plan, repeats: int) -> list[float]:
        """The time of each of `repeats` calls, after two more that warm up."""
        if not plan.launches:
            return [0.0] * repeats
        session = self.session
        with session.reporting("time a kernel"):
            plan = with_kernel(plan, session.dialect)
            program = Program(session, plan, described_placements(plan))
            buffers = self.buffers(plan).values()
            # NVIDIA's driver holds up the host in a program's first call, till any delay is over.
            program.enqueue(session.queue, buffers).last.wait()
            self.delay((repeats + 1) * (len(plan.launches) + 1))
            calls = [program.enqueue(session.queue, buffers) for _ in range(repeats + 1)]
            return [call.seconds for call in calls[1:]]

    def delay(self, launches: int) -> None:
        """Keep the device busy while the host queues that many launches, to run back to back."""
        steps = np.uint32(min(launches, _MOST_LAUNCHES_AHEAD) * _DELAY_STEPS_PER_LAUNCH)
        kernel = self.session.kernels(delay_source())["delay"]
        with self.session.lock:
            kernel(self.session.queue, (1,), (1,), self._sink, steps)

    def buffers(self, plan: Plan) -> dict[str, Any]:
        """A buffer for each operand: random, except for scales and zero points of known value."""
        placements, params = described_placements(plan), plan.problem.attrs.params()
        found = {}
        for name, type_ in operand_types(plan).items():
            if name in params and params[name].value is not None:
                value = np.array(params[name].value).astype(type_.numpy)
                found[name] = upload(self.session, value, name).buffer
            else:
                size = extent(placements[name], type_.itemsize).stop
                found[name] = self._buffer(name, type_, size)
        return found

    def arrays(self, plan: Plan) -> dict[str, Any]:
        """Copy the operands of the plan that was timed last, and its result, to the host."""
        placements, buffers = described_placements(plan), self.buffers(plan)
        found: dict[str, Any] = {}
        for name, type_ in operand_types(plan).items():
            offset, shape, strides, packed = placements[name]
            data = np.empty(extent(placements[name], type_.itemsize).stop, np.uint8)
            if data.size:
                self.session.cl.enqueue_copy(self.session.queue, data, buffers[name])
            if packed:
                found[name] = Packed(data, plan.problem.operands()[name])
            else:
                found[name] = np.ndarray(shape, type_.numpy, data, offset, strides)
        return found

    def _buffer(self, name: str, type_: DType, size: int) -> Any:
        key = name, type_
        if key not in self._buffers or self._buffers[key].size < size:
            self.session.require_room(size, name)
            if name in OUTPUTS:
                self._buffers[key] = self.session.allocate(size, name)
            else:
                data = np.resize(self._draw(key), size // type_.itemsize)
                self._buffers[key] = self.session.upload(data.view(np.uint8), name)
        return self._buffers[key]

    def _draw(self, key: tuple[str, DType]) -> np.ndarray:
        if key not in self._drawn:
            rng, type_ = np.random.default_rng([self._seed, len(self._drawn)]), key[1]
            values = rng.normal(size=_DRAWN) if type_.is_float else rng.integers(-128, 128, _DRAWN)
            values = np.abs(values) if type_ == DType.E8M0 else values
            self._drawn[key] = values.astype(type_.numpy)
            if type_.bits == 4 and key[0] in INPUTS:  # each byte holds two elements
                self._drawn[key] = rng.integers(256, size=_DRAWN, dtype=np.uint8)
        return self._drawn[key]
