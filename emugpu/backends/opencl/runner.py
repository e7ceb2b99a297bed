"""Running a plan on an OpenCL device, with NumPy arrays, pyopencl arrays or both."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from emugpu.backends.opencl import memory, resident
from emugpu.backends.opencl.binding import OUTPUTS, DeviceArray, Placement, operand_types
from emugpu.backends.opencl.hardware import ClDevice, require_same_process
from emugpu.backends.opencl.program import Program
from emugpu.backends.opencl.session import Session, own_session, session_in
from emugpu.plans.plan import Plan
from emugpu.problem.problem import label

Arrays = Mapping[str, Any]


def load(plan: Plan, device: ClDevice) -> Callable[[Arrays], Any]:
    """A function that runs the plan on arrays named as in `Problem.operands`, and returns dst.

    If dst is not given it is made, on the device if any operand lies there. With only pyopencl
    arrays to write, a call returns as soon as its kernels are queued.
    """
    return _Runner(plan, device)


class _Runner:
    def __init__(self, plan: Plan, device: ClDevice) -> None:
        self._plan, self._device = plan, device
        self._names = tuple(operand_types(plan))
        self._is_empty = not plan.launches
        self._program = lru_cache(maxsize=8)(self._build)
        self._scalar = lru_cache(maxsize=8)(_upload_scalar)
        self._scalars = {name for name, x in plan.problem.attrs.params().items() if x.scalar}

    def __call__(self, arrays: Arrays) -> Any:
        require_same_process()
        on_device = {
            name: resident.storage_of(array)
            for name, array in arrays.items()
            if resident.is_resident(array)
        }
        session, queue = self._session_and_queue(on_device)
        resident.check_outputs(on_device)
        with session.reporting("run a kernel"):
            # A new result overlaps nothing.
            given = [on_device[name] for name in OUTPUTS if name in on_device]
            if "dst" not in arrays:
                arrays = {**arrays, "dst": self._new_result(session, queue, on_device)}
                if on_device:
                    on_device["dst"] = arrays["dst"]
            if not self._is_empty:
                self._run(session, queue, arrays, on_device, given)
        return arrays["dst"]

    def _run(
        self, session: Session, queue: Any, arrays: Arrays, on_device: Arrays, outputs: list[Any]
    ) -> None:
        after = [event for array in on_device.values() for event in array.events]
        buffers: dict[str, DeviceArray] = {}
        for name in self._names:
            array, what = arrays.get(name), label(name)
            if name in on_device:
                buffers[name] = resident.in_place(session, array, what)
                if name not in OUTPUTS and any(
                    resident.overlap(on_device[name], output) for output in outputs
                ):
                    buffers[name] = resident.duplicate(session, queue, array, after, what)
            elif name in self._scalars:
                buffers[name] = self._scalar(session, arrays[name].tobytes(), arrays[name].dtype)
            elif name == "old" and array is None:
                buffers[name] = buffers["dst"]
            elif name == "mask" or (
                name == "dst" and ("old" in arrays or "old" not in self._names)
            ):
                buffers[name] = memory.allocate_for(session, arrays[name], what)
            else:
                buffers[name] = memory.upload(session, arrays[name], what)

        program = self._program(session, tuple(each.placement for each in buffers.values()))
        done = program.enqueue(queue, {name: each.buffer for name, each in buffers.items()}, after)
        # An input gets the event too, so that whoever writes to it next waits for these reads.
        for name, array in on_device.items():
            for event in dict.fromkeys(done) if name in OUTPUTS else (done.last,):
                array.add_event(event)
        for name in OUTPUTS:
            if name in buffers and name not in on_device:
                done.last.wait()
                memory.download(session, queue, buffers[name], arrays[name])

    def _session_and_queue(self, on_device: Arrays) -> tuple[Session, Any]:
        if not on_device:
            session = own_session(self._device)
            return session, session.queue
        session = session_in(next(iter(on_device.values())).context, self._device)
        for array in reversed(list(on_device.values())):
            if array.queue is not None and array.context == session.context:
                return session, array.queue
        return session, session.queue

    def _new_result(self, session: Session, queue: Any, on_device: Arrays) -> Any:
        dst = self._plan.problem.dst
        session.require_room(math.prod(dst.shape) * dst.dtype.itemsize, "the result")
        if not on_device:
            return np.empty(dst.shape, dst.dtype)
        allocator = next(iter(on_device.values())).allocator
        return session.cl.array.Array(queue, dst.shape, dst.dtype, allocator=allocator)

    def _build(self, session: Session, placements: tuple[Placement, ...]) -> Program:
        return Program(session, self._plan, dict(zip(self._names, placements, strict=True)))


def _upload_scalar(session: Session, data: bytes, dtype: np.dtype[Any]) -> DeviceArray:
    """The value is passed as bytes so that it can be cached, since most scales never change."""
    return memory.upload(session, np.frombuffer(data, dtype).reshape(()), "a scalar")
