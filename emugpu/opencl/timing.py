"""A plan's kernel time on random data that stays on the device."""

from __future__ import annotations

import statistics
from typing import Any

import numpy as np

from emugpu.opencl.binding import described_placements, extent, operand_types
from emugpu.opencl.program import Program
from emugpu.opencl.session import Session
from emugpu.opencl.source import Source, program_source
from emugpu.planning.plan import Plan
from emugpu.problem.dtypes import DType

# Drawing more numbers than this takes longer than timing them, so a long buffer repeats them.
_DRAWN = 2**20 + 7
_OUTPUTS = ("dst", "mask")


class Bench:
    """Random buffers that any number of plans share, each grown to the largest operand so far."""

    def __init__(self, session: Session, seed: int = 0) -> None:
        self.session, self._seed = session, seed
        self._buffers: dict[tuple[str, DType], Any] = {}
        self._drawn: dict[tuple[str, DType], np.ndarray] = {}

    def source(self, plan: Plan) -> Source:
        """What `seconds` would build. Equal sources are one program."""
        return program_source(plan, self.session.dialect, described_placements(plan))

    def seconds(self, plan: Plan, repeats: int = 5) -> float:
        """The median time from the start of a call's first kernel to the end of its last."""
        return statistics.median(self.samples(plan, repeats))

    def samples(self, plan: Plan, repeats: int) -> list[float]:
        """One call warms up. All are queued before any may start, so the host's pace is no part."""
        session = self.session
        with session.reporting("time a kernel"):
            placements = described_placements(plan)
            buffers = {
                name: self._buffer(name, type_, extent(placements[name], type_.itemsize).stop)
                for name, type_ in operand_types(plan).items()
            }
            program = Program(session, plan, placements)
            program.enqueue(session.queue, buffers).last.wait()
            gate = session.cl.UserEvent(session.context)
            try:
                calls = [program.enqueue(session.queue, buffers, [gate]) for _ in range(repeats + 1)]
            finally:
                gate.set_status(session.cl.command_execution_status.COMPLETE)
            return [call.seconds for call in calls[1:]]

    def arrays(self, plan: Plan) -> dict[str, np.ndarray]:
        """The operands of the plan that was timed last, and its result, on the host."""
        placements, found = described_placements(plan), {}
        for name, type_ in operand_types(plan).items():
            offset, shape, strides = placements[name]
            data = np.empty(extent(placements[name], type_.itemsize).stop, np.uint8)
            if data.size:
                self.session.cl.enqueue_copy(self.session.queue, data, self._buffers[name, type_])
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
            self._drawn[key] = values.astype(type_.numpy)
        return self._drawn[key]
