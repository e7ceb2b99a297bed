"""A plan's compiled kernels, for one layout of its operands, and queuing their launches."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from emugpu.backends.opencl.binding import Placements, operand_types
from emugpu.backends.opencl.dispatch import schedule_of
from emugpu.backends.opencl.ptx_patch import PatchRefused
from emugpu.backends.opencl.schedule import Schedule
from emugpu.backends.opencl.session import Session
from emugpu.errors import Unsupported
from emugpu.plans.plan import Plan

MAX_SIZE = 2**31 - 2**24
"""Kernels index M, N, K and the batch in 32 bits, and a tile may reach past their ends."""

_LAUNCHES_KEPT = 64
_PROPERTIES = 0x1093  # CL_QUEUE_PROPERTIES
_OUT_OF_ORDER = 1  # CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE

# More than any GPU has registers for. A CPU driver would keep them on its stack, and overflow it.
_MOST_SUMS_PER_GROUP = 2**17


class Events(NamedTuple):
    """The events of a call's first and last kernels, between which its time is measured."""

    first: Any
    last: Any

    @property
    def seconds(self) -> float:
        self.last.wait()
        return float(self.last.profile.end - self.first.profile.start) * 1e-9


class Program:
    def __init__(
        self, session: Session, plan: Plan, placements: Placements, in_svm: Sequence[str] = ()
    ) -> None:
        """The plan must have launches. `in_svm` names the operands in shared virtual memory."""
        _require_sizes(plan)
        self._session, self.names = session, tuple(operand_types(plan))
        try:
            self._schedule, self._kernels = _build(session, plan, placements, in_svm)
        except PatchRefused as refusal:
            session.dialect = replace(session.dialect, takes_patches=False)
            warnings.warn(
                f"{session.dialect.name} does not take a program patched for wgmma: {refusal}. "
                "Slower kernels with the same bits run instead",
                RuntimeWarning,
                stacklevel=2,
            )
            self._schedule, self._kernels = _build(session, plan, placements, in_svm)
        schedule, table = self._schedule, self._schedule.table
        self._info = session.upload(schedule.info, "the table of sizes")
        self._padding = [self._info] * (schedule.min_buffers - len(self.names))
        self._tables = [] if table is None else [session.upload(table, "the order of the sum")]
        few = len(plan.launches) <= _LAUNCHES_KEPT
        self._commands = list(schedule.commands()) if few else None

    def enqueue(self, queue: Any, buffers: Iterable[Any], after: Sequence[Any] = ()) -> Events:
        """Queue one call. `buffers` are in the order of `names`."""
        session, schedule = self._session, self._schedule
        arguments, waits = [*buffers, *self._padding], after
        unordered = queue.get_info(_PROPERTIES) & _OUT_OF_ORDER
        first = last = None
        with session.lock:
            if schedule.scratch_bytes is not None:
                arguments.append(session.scratch(schedule.scratch_bytes))
                if unordered or queue != session.scratch_queue:
                    waits = [*waits, *session.scratch_users]
            arguments += self._tables
            for name, spans, gws, lws, values in self._commands or schedule.commands():
                kernel = self._kernels[name]
                kernel.set_args(self._info, *spans, *arguments, *values)
                last = session.cl.enqueue_nd_range_kernel(queue, kernel, gws, lws, None, waits)
                first, waits = first or last, [last] if unordered else ()
            if schedule.scratch_bytes is not None:
                session.scratch_queue, session.scratch_users = queue, [last]
        return tuple.__new__(Events, (first, last))  # faster than its own constructor


def _build(
    session: Session, plan: Plan, placements: Placements, in_svm: Sequence[str]
) -> tuple[Schedule, dict[str, Any]]:
    schedule = schedule_of(plan, session.dialect, placements)
    _require_limits(session, plan, schedule)
    source = schedule.source
    if in_svm:
        # NVIDIA's driver refuses a buffer for an argument that has once been an SVM pointer. So
        # each such set of arguments has kernels of its own.
        source = source._replace(text=f"{source.text}// In SVM: {', '.join(in_svm)}\n")
    return schedule, session.kernels(source)


def _require_sizes(plan: Plan) -> None:
    gemm = plan.gemm
    for name, size in (("M", gemm.n), ("N", gemm.m), ("K", gemm.k), ("the batch", gemm.batch)):
        if size > MAX_SIZE:
            raise Unsupported(f"{name} is {size:,}, and OpenCL kernels take at most {MAX_SIZE:,}")


def _require_limits(session: Session, plan: Plan, schedule: Schedule) -> None:
    """Check the real device's limits. Planning checked only those of `plan.target`."""
    device = session.device
    for need, limit, unit in (
        (math.prod(plan.launches[0].grid.lws), device.max_work_group_size, "work-items"),
        (schedule.local_bytes, device.local_mem_size, "bytes of local memory"),
        (schedule.sums_per_group, _MOST_SUMS_PER_GROUP, "outputs"),
    ):
        if need > limit:
            raise Unsupported(
                f"the strategy needs {need} {unit} per work-group, "
                f"and the limit on {session.dialect.name} is {limit}"
            )
