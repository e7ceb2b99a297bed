"""A plan's kernels, built for one placement of its operands, and their launches."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from emugpu.backends.opencl.binding import Placements, operand_types
from emugpu.backends.opencl.choice import kernel_of
from emugpu.backends.opencl.numbers import pack_numbers
from emugpu.backends.opencl.packing import plan_packing
from emugpu.backends.opencl.session import Session
from emugpu.backends.opencl.source import program_source
from emugpu.backends.opencl.specialise import chain_of
from emugpu.devices.strategy import slm_bytes
from emugpu.errors import Unsupported
from emugpu.plans.launches import Range3
from emugpu.plans.plan import Plan

MAX_SIZE = 2**31 - 2**24
"""Kernels count rows, terms and batch entries in 32 bits, and tiles overhang their ends."""

_LAUNCHES_KEPT = 64

# More than any GPU has registers for. A CPU driver would keep them on its stack, and overflow it.
_MOST_SUMS_PER_GROUP = 2**17


class Events(NamedTuple):
    """A call's first and last kernels. Its time runs from one's start to the other's end."""

    first: Any
    last: Any

    @property
    def seconds(self) -> float:
        self.last.wait()
        return float(self.last.profile.end - self.first.profile.start) * 1e-9


class _Command(NamedTuple):
    kernel: str
    spans: tuple[bytes, ...]
    gws: Range3
    lws: Range3 | None


class Program:
    def __init__(self, session: Session, plan: Plan, placements: Placements) -> None:
        """The plan must have launches."""
        self._session, self._plan = session, plan
        self._names = tuple(operand_types(plan))
        _require_sizes(plan)
        _require_limits(session, plan)
        self._kernels = session.kernels(program_source(plan, session.dialect, placements))
        self._numbers = session.upload(pack_numbers(plan, placements), "the table of sizes")
        self._packing = plan_packing(plan, placements) if kernel_of(plan) == "packed" else None
        few = len(plan.launches) <= _LAUNCHES_KEPT
        self._commands = list(self._make_commands()) if few else None

    def enqueue(self, queue: Any, buffers: Mapping[str, Any], after: Sequence[Any] = ()) -> Events:
        session, packing = self._session, self._packing
        arguments, waits = [buffers[name] for name in self._names], list(after)
        unordered = (
            queue.properties & session.cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        )
        first = last = None
        with session.lock:
            if packing:
                arguments.append(session.scratch(packing.size))
                arguments += [struct.pack("4q", *place) for place in packing.places]
                if unordered or queue != session.scratch_queue:
                    waits += session.scratch_users
            for command in self._commands or self._make_commands():
                kernel = self._kernels[command.kernel]
                kernel.set_args(self._numbers, *command.spans, *arguments)
                last = session.cl.enqueue_nd_range_kernel(
                    queue, kernel, command.gws, command.lws, wait_for=waits
                )
                first, waits = first or last, [last] if unordered else []
            if packing:
                session.scratch_queue, session.scratch_users = queue, [last]
        return Events(first, last)

    def _make_commands(self) -> Iterator[_Command]:
        gemm, packing = self._plan.gemm, self._packing
        if packing:
            spans = _spans((0, gemm.m), (0, gemm.n), (0, gemm.k))
            if packing.totals:
                yield _Command("clear_totals", spans, (packing.totals, 1, 1), None)
            if gemm.k:
                yield _Command("pack", spans, packing.gws, packing.lws)
        for launch in self._plan.launches:
            starts = launch.start_m, launch.start_n, launch.start_k
            sizes = launch.size_m, launch.size_n, launch.size_k
            yield _Command("gemm", _spans(*zip(starts, sizes, strict=True)), launch.gws, launch.lws)


def _spans(*blocks: tuple[int, int]) -> tuple[bytes, ...]:
    return tuple(struct.pack("2i", start, start + size) for start, size in blocks)


def _require_sizes(plan: Plan) -> None:
    gemm = plan.gemm
    for name, size in (("M", gemm.n), ("N", gemm.m), ("K", gemm.k), ("the batch", gemm.batch)):
        if size > MAX_SIZE:
            raise Unsupported(f"{name} is {size:,}, and OpenCL kernels take at most {MAX_SIZE:,}")


def _require_limits(session: Session, plan: Plan) -> None:
    """Planning knows the limits of `plan.target`, which a forced strategy may not run on."""
    device = session.device
    strategy, local, sums = plan.strategy, 0, 0
    if kernel_of(plan) != "reference":
        cell = 1 if chain_of(plan) == "DOT" else plan.arithmetic.accumulator.itemsize
        local = slm_bytes(strategy, cell)
        sums = strategy.unroll_m * strategy.wg_m * strategy.unroll_n * strategy.wg_n
    for need, limit, unit in (
        (math.prod(plan.launches[0].lws), device.max_work_group_size, "work-items"),
        (local, device.local_mem_size, "bytes of local memory"),
        (sums, _MOST_SUMS_PER_GROUP, "outputs"),
    ):
        if need > limit:
            raise Unsupported(
                f"the strategy needs {need} {unit} per work-group, "
                f"and the limit on {session.dialect.name} is {limit}"
            )
