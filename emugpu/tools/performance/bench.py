"""A plan's kernel time on random data that stays on the device."""

from __future__ import annotations

import statistics
from typing import Any

import numpy as np

from emugpu.backends.opencl.binding import FACTORS, described_placements, extent, operand_types
from emugpu.backends.opencl.families import schedule_of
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
_OUTPUTS = ("dst", "mask")


class Bench:
    """Random buffers that any number of plans share, each grown to the largest operand so far."""

    def __init__(self, session: Session, seed: int = 0) -> None:
        self.session, self._seed = session, seed
        self._sink = session.allocate(4, "a word")
        self._buffers: dict[tuple[str, DType], Any] = {}
        self._drawn: dict[tuple[str, DType], np.ndarray] = {}

    def source(self, plan: Plan) -> Source:
        """What `seconds` would build. Equal sources are one program."""
        dialect = self.session.dialect
        return schedule_of(with_kernel(plan, dialect), dialect, described_placements(plan)).source

    def seconds(self, plan: Plan, repeats: int = 5) -> float:
        """The median time from the start of a call's first kernel to the end of its last."""
        return statistics.median(self.samples(plan, repeats))

    def samples(self, plan: Plan, repeats: int) -> list[float]:
        """One more call comes first, to warm up."""
        if not plan.launches:
            return [0.0] * repeats
        session = self.session
        with session.reporting("time a kernel"):
            program, buffers = (
                Program(session, with_kernel(plan, session.dialect), described_placements(plan)),
                self.buffers(plan),
            )
            self.delay((repeats + 1) * (len(plan.launches) + 1))
            calls = [program.enqueue(session.queue, buffers) for _ in range(repeats + 1)]
            return [call.seconds for call in calls[1:]]

    def delay(self, launches: int) -> None:
        """Occupy the device while so many launches are queued, to hide the host's pace."""
        steps = np.uint32(min(launches, _MOST_LAUNCHES_AHEAD) * _DELAY_STEPS_PER_LAUNCH)
        kernel = self.session.kernels(delay_source())["delay"]
        with self.session.lock:
            kernel(self.session.queue, (1,), (1,), self._sink, steps)

    def buffers(self, plan: Plan) -> dict[str, Any]:
        """A scale or zero point whose value the plan knows has that value."""
        placements, params = described_placements(plan), plan.problem.attrs.params()
        found = {}
        for name, type_ in operand_types(plan).items():
            if name in params and params[name].value is not None:
                value = np.array(params[name].value).astype(type_.numpy)
                found[name] = upload(self.session, value, name).buffer
            else:
                found[name] = self._buffer(
                    name, type_, extent(placements[name], type_.itemsize).stop
                )
        return found

    def arrays(self, plan: Plan) -> dict[str, Any]:
        """The operands of the plan that was timed last, and its result, on the host."""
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
            if name in _OUTPUTS:
                self._buffers[key] = self.session.allocate(size, name)
            else:
                data = np.resize(self._draw(key), size // type_.itemsize)
                self._buffers[key] = self.session.upload(data.view(np.uint8), name)
        return self._buffers[key]

    def _draw(self, key: tuple[str, DType]) -> np.ndarray:
        if key not in self._drawn:
            rng, type_ = np.random.default_rng([self._seed, len(self._drawn)]), key[1]
            values = rng.normal(size=_DRAWN) if type_.is_float else rng.integers(-128, 128, _DRAWN)
            # A factor of 4 bits is packed, so both halves of its bytes count.
            packed = type_.bits == 4 and key[0] in FACTORS
            values = np.abs(values) if type_ == DType.E8M0 else values
            drawn = rng.integers(256, size=_DRAWN, dtype=np.uint8) if packed else None
            self._drawn[key] = values.astype(type_.numpy) if drawn is None else drawn
        return self._drawn[key]
