"""Running a plan on an OpenCL device, with NumPy arrays, pyopencl arrays or both."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

import numpy as np

from emugpu.backends.opencl import memory, resident
from emugpu.backends.opencl.binding import OUTPUTS, DeviceArray, Placement, operand_types
from emugpu.backends.opencl.hardware import ClDevice, pyopencl, require_same_process
from emugpu.backends.opencl.kept_call import Arrays, KeptCall
from emugpu.backends.opencl.program import Program
from emugpu.backends.opencl.session import SESSIONS_KEPT, Session, failure, own_session, session_in
from emugpu.plans.plan import Plan
from emugpu.problem.packed import Packed
from emugpu.problem.problem import label

# A program is for its operands' offsets, and a model's layers may be slices of one buffer.
_LAYOUTS_KEPT = 256


def load(plan: Plan, device: ClDevice) -> Callable[[Arrays], Any]:
    """A function that runs the plan on arrays named as in `Problem.operands`, and returns dst.

    If dst is not given it is made, on the device if any operand lies there. With only pyopencl
    arrays to write, a call returns as soon as its kernels are queued.
    """
    return _Runner(plan, device)


class _Runner:
    """It keeps programs, and never an operand: each call's buffers and queue are read anew."""

    def __init__(self, plan: Plan, device: ClDevice) -> None:
        self._plan, self._device = plan, device
        self._names = tuple(operand_types(plan))
        self._is_empty = not plan.launches
        self._array_type = pyopencl().array.Array
        self._program = lru_cache(_LAYOUTS_KEPT)(self._build)
        self._kept: dict[Hashable, KeptCall] = {}
        self._sessions: set[Session] = set()
        self._blank = lru_cache(SESSIONS_KEPT)(self._make_blank)
        self._scalar = lru_cache(maxsize=8)(_upload_scalar)
        self._scalars = {name for name, x in plan.problem.attrs.params().items() if x.scalar}

    def __call__(self, arrays: Arrays) -> Any:
        require_same_process()
        on_device, key = self._resident_and_key(arrays)
        try:
            kept = self._kept.get(key)
            result = None if kept is None else kept.run(on_device)
            return self._check_and_run(arrays, on_device, key) if result is None else result
        except pyopencl().Error as error:
            raise failure(self._device, "run a kernel", error) from None

    def _resident_and_key(self, arrays: Arrays) -> tuple[dict[str, Any], Hashable]:
        """The pyopencl arrays, and a key that covers everything except their buffers and queues.
        The key is None if an operand must be copied."""
        on_device, is_copied = {}, False
        key: list[Any] = []
        for name, array in arrays.items():
            if type(array) is Packed:
                key.append(array.desc)
                array = array.buffer
            if isinstance(array, self._array_type):
                on_device[name] = array
                key += name, array.offset, array.shape, array.strides, array.dtype, array.context
            elif name in self._scalars:
                key += name, array.dtype, array.tobytes()
            else:
                is_copied = True
        return on_device, None if is_copied else tuple(key)

    def _check_and_run(self, arrays: Arrays, on_device: dict[str, Any], key: Hashable) -> Any:
        session, queue = self._session_and_queue(on_device)
        self._admit(session)
        outputs: tuple[str, ...] = OUTPUTS
        if "dst" not in arrays:
            outputs = ("mask",)  # A new result overlaps nothing.
            arrays = {**arrays, "dst": self._new_result(session, queue, on_device)}
            if on_device:
                on_device["dst"] = arrays["dst"]
        if self._is_empty:
            return arrays["dst"]

        after: list[Any] = []
        buffers, placements, spans = {}, {}, {}
        for array in on_device.values():
            after += array.events
        for name in self._names:
            if name in on_device:
                found = resident.in_place(session, arrays[name], name)
                buffers[name], placements[name], spans[name] = found
            elif name == "old" and name not in arrays:
                buffers[name], placements[name] = buffers["dst"], placements["dst"]
            else:
                buffers[name], placements[name] = self._from_host(session, arrays, name)
        overlapped = resident.overlapped_inputs(session, buffers, spans, outputs)
        for name in overlapped:
            copy = resident.duplicate(session, queue, arrays[name], after, label(name))
            buffers[name], placements[name] = copy

        in_svm = tuple(x for x in buffers if isinstance(buffers[x], session.cl.SVMPointer))
        program = self._program(session, tuple(placements.values()), in_svm)
        first, last = program.enqueue(queue, buffers.values(), after)
        # An input gets the event too, so that whoever writes to it next waits for these reads.
        for name, array in on_device.items():
            if name in OUTPUTS and first is not last:
                array.add_event(first)
            array.add_event(last)
        if key and key not in self._kept and not (overlapped or in_svm or "mask" in arrays):
            if len(self._kept) >= _LAYOUTS_KEPT:
                self._kept.clear()
            scalars = {x: buffers[x] for x in buffers if x in self._scalars and x not in spans}
            self._kept[key] = KeptCall(session, program, spans, scalars, self._blank(session))
        for name in OUTPUTS:
            if name in buffers and name not in on_device:
                last.wait()
                source = DeviceArray(buffers[name], placements[name])
                memory.download(session, queue, source, arrays[name])
        return arrays["dst"]

    def _admit(self, session: Session) -> None:
        """Each program keeps its context alive, so drop them all when the contexts are many."""
        if session not in self._sessions and len(self._sessions) >= SESSIONS_KEPT:
            self._sessions.clear()
            self._kept.clear()
            self._program.cache_clear()
        self._sessions.add(session)

    def _from_host(self, session: Session, arrays: Arrays, name: str) -> DeviceArray:
        array = arrays[name]
        if name in self._scalars:
            return self._scalar(session, array.tobytes(), array.dtype)
        if name == "mask" or (name == "dst" and ("old" in arrays or "old" not in self._names)):
            return memory.allocate_for(session, array, label(name))
        return memory.upload(session, array, label(name))

    def _session_and_queue(self, on_device: dict[str, Any]) -> tuple[Session, Any]:
        if not on_device:
            session = own_session(self._device)
            return session, session.queue
        session = session_in(next(iter(on_device.values())).context, self._device)
        for array in reversed(on_device.values()):
            if array.queue is not None and array.context == session.context:
                return session, array.queue
        return session, session.queue

    def _new_result(self, session: Session, queue: Any, on_device: Arrays) -> Any:
        dst = self._plan.problem.dst
        session.require_room(math.prod(dst.shape) * dst.dtype.itemsize, "the result")
        if not on_device:
            return np.empty(dst.shape, dst.dtype)
        allocator = next(iter(on_device.values())).allocator
        return session.cl.array.empty_like(self._blank(session), queue, allocator)

    def _make_blank(self, session: Session) -> Any:
        """An array like the result, but without its memory. `Array()` itself is slow."""
        dst = self._plan.problem.dst
        return self._array_type(session.context, dst.shape, dst.dtype, data=session.allocate(0, ""))

    def _build(
        self, session: Session, placements: tuple[Placement, ...], in_svm: tuple[str, ...]
    ) -> Program:
        return Program(session, self._plan, dict(zip(self._names, placements, strict=True)), in_svm)


def _upload_scalar(session: Session, data: bytes, dtype: np.dtype[Any]) -> DeviceArray:
    """The value is passed as bytes so that it can be cached, since most scales never change."""
    return memory.upload(session, np.frombuffer(data, dtype).reshape(()), "a scalar")
