"""A plan's kernels, built for one placement of its operands, and their launches."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from emugpu.errors import Unsupported
from emugpu.opencl.binding import Placements, operand_types
from emugpu.opencl.numbers import pack_numbers
from emugpu.opencl.packing import plan_packing
from emugpu.opencl.session import Session
from emugpu.opencl.source import program_source
from emugpu.planning.kernels import kernel_of
from emugpu.planning.launches import Launch, Range3
from emugpu.planning.plan import Plan

MAX_SIZE = 2**31 - 2**24
"""Kernels count rows, terms and batch entries in 32 bits, and tiles overhang their ends."""

_LAUNCHES_KEPT = 64


class Events(NamedTuple):
    """A call's first and last commands. Its kernel time runs from one's start to the other's end."""

    first: Any
    last: Any

    @property
    def seconds(self) -> float:
        self.last.wait()
        return float(self.last.profile.end - self.first.profile.start) * 1e-9


class _Command(NamedTuple):
    spans: tuple[bytes, ...]
    gws: Range3
    lws: Range3


class Program:
    def __init__(self, session: Session, plan: Plan, placements: Placements) -> None:
        """The plan must have launches."""
        self._session, self._plan = session, plan
        self._names = tuple(operand_types(plan))
        _require_sizes(plan)
        _require_group(session, plan.launches[0].lws, session.device.max_work_group_size)
        self._kernels = session.kernels(program_source(plan, session.dialect, placements))
        self._require_resources()
        self._numbers = session.upload(pack_numbers(plan, placements), "the table of sizes")
        self._packing = plan_packing(plan, placements) if kernel_of(plan) == "packed" else None
        few = len(plan.launches) <= _LAUNCHES_KEPT
        self._commands = [_command(launch) for launch in plan.launches] if few else None

    def enqueue(self, queue: Any, buffers: Mapping[str, Any], after: Sequence[Any] = ()) -> Events:
        """Each command waits for the one before, so the queue may be out of order."""
        session = self._session
        with session.lock:
            events = self._enqueue(queue, [buffers[name] for name in self._names], list(after))
            first = last = next(events)
            for last in events:  # noqa: B007
                pass
        return Events(first, last)

    def _enqueue(self, queue: Any, arguments: list[Any], after: list[Any]) -> Iterator[Any]:
        session, packing, gemm = self._session, self._packing, self._plan.gemm
        if packing:
            scratch = session.scratch(packing.size)
            arguments += [scratch, *(struct.pack("4q", *place) for place in packing.places)]
            after += session.scratch_users
            if packing.totals_size:
                fill = session.cl.enqueue_fill_buffer
                after = [fill(queue, scratch, np.uint32(0), 0, packing.totals_size, after)]
                yield after[0]
            if gemm.k:
                spans = _spans((0, gemm.m), (0, gemm.n), (0, gemm.k))
                whole = _Command(spans, packing.gws, packing.lws)
                after = [self._launch(queue, "pack", whole, arguments, after)]
                yield after[0]
        for command in self._commands or map(_command, self._plan.launches):
            after = [self._launch(queue, "gemm", command, arguments, after)]
            if packing:
                session.scratch_users = after
            yield after[0]

    def _launch(
        self, queue: Any, name: str, command: _Command, arguments: list[Any], after: list[Any]
    ) -> Any:
        kernel = self._kernels[name]
        kernel.set_args(self._numbers, *command.spans, *arguments)
        launch = self._session.cl.enqueue_nd_range_kernel
        return launch(queue, kernel, command.gws, command.lws, wait_for=after)

    def _require_resources(self) -> None:
        session = self._session
        query = session.cl.kernel_work_group_info.LOCAL_MEM_SIZE
        local = self._kernels["gemm"].get_work_group_info(query, session.device)
        # NVIDIA's driver counts a few bytes of its own, which do not keep a kernel from running.
        if local - local % 256 > session.device.local_mem_size:
            raise Unsupported(
                f"the strategy needs {local} bytes of local memory per work-group, "
                f"and {session.dialect.name} has {session.device.local_mem_size}"
            )


def _command(launch: Launch) -> _Command:
    spans = _spans(
        (launch.start_m, launch.size_m), (launch.start_n, launch.size_n), (launch.start_k, launch.size_k)
    )
    return _Command(spans, launch.gws, launch.lws)


def _spans(*blocks: tuple[int, int]) -> tuple[bytes, ...]:
    return tuple(struct.pack("2i", start, start + size) for start, size in blocks)


def _require_sizes(plan: Plan) -> None:
    gemm = plan.gemm
    for name, size in (("M", gemm.n), ("N", gemm.m), ("K", gemm.k), ("the batch", gemm.batch)):
        if size > MAX_SIZE:
            raise Unsupported(f"{name} is {size:,}, and OpenCL kernels take at most {MAX_SIZE:,}")


def _require_group(session: Session, lws: Range3, limit: int) -> None:
    if math.prod(lws) > limit:
        raise Unsupported(
            f"the strategy needs {math.prod(lws)} work-items per work-group, "
            f"and {session.dialect.name} has {limit}"
        )
