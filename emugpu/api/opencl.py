"""Running a plan on an OpenCL device, with NumPy arrays, pyopencl arrays or both."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from emugpu.api.host import allocate, check_outputs
from emugpu.api.operands import Operand, is_resident, unbroadcast
from emugpu.api.options import Options
from emugpu.api.ranking import best_tiles
from emugpu.api.request import Arrays
from emugpu.backends.opencl import memory
from emugpu.backends.opencl.binding import Placement, operand_types
from emugpu.backends.opencl.hardware import ClDevice, choose_device, full_name, identify
from emugpu.backends.opencl.memory import Placed
from emugpu.backends.opencl.program import Program
from emugpu.backends.opencl.session import Session, own_session, session_in
from emugpu.errors import InvalidProblem
from emugpu.planners.retarget import keeps_own_launches
from emugpu.plans.plan import Plan
from emugpu.problem.problem import label

_OUTPUTS = ("dst", "mask")


def retarget(plan: Plan, options: Options) -> Plan:
    target = identify(_device(options))
    if keeps_own_launches(plan, target):
        return plan
    # A device of the hardware's own kind may be calibrated for it, so it is the better guide.
    return best_tiles(plan, plan.device if plan.device.arch == target.arch else target)


def opencl_runner(plan: Plan, options: Options) -> Callable[[Arrays], Operand]:
    return _Runner(plan, _device(options))


def _device(options: Options) -> ClDevice:
    if options.resident_on is None:
        return choose_device(options.backend)
    if options.backend != "opencl" and choose_device(options.backend) != options.resident_on:
        raise InvalidProblem(
            f"backend is {options.backend!r}, but the data is on {full_name(options.resident_on)}"
        )
    return options.resident_on


class _Runner:
    """With only pyopencl arrays to write, a call returns as soon as its kernels are queued."""

    def __init__(self, plan: Plan, device: ClDevice) -> None:
        self._plan, self._device = plan, device
        self._names = tuple(operand_types(plan))
        self._is_empty = not plan.launches
        self._program = lru_cache(maxsize=8)(self._build)
        self._constant = lru_cache(maxsize=8)(self._upload_constant)
        params = plan.problem.attrs.params()
        self._constants = {name for name, param in params.items() if param.value is not None}

    def __call__(self, arrays: Arrays) -> Operand:
        resident = {name: array for name, array in arrays.items() if is_resident(array)}
        session, queue = self._session_and_queue(resident)
        if "dst" in arrays or "mask" in arrays:
            check_outputs(arrays)
            _check_resident_outputs(resident)
        with session.reporting("run a kernel"):
            if "dst" not in arrays:
                arrays = arrays | {"dst": self._new_result(session, queue, resident)}
            if not self._is_empty:
                self._run(session, queue, arrays)
        return arrays["dst"]

    def _run(self, session: Session, queue: Any, arrays: Arrays) -> None:
        resident = {name: array for name, array in arrays.items() if is_resident(array)}
        after = [event for array in resident.values() for event in array.events]
        outputs = [resident[name] for name in _OUTPUTS if name in resident]
        placed: dict[str, Placed] = {}
        for name in self._names:
            array, what = arrays.get(name), label(name)
            if array is None:
                placed[name] = placed["dst"]
            elif name in resident:
                placed[name] = memory.in_place(session, array, what)
                if name not in _OUTPUTS and any(memory.overlap(array, out) for out in outputs):
                    placed[name] = memory.duplicate(session, queue, array, after, what)
            elif name in self._constants:
                placed[name] = self._constant(session, name)
            elif name == "mask" or (
                name == "dst" and ("old" in arrays or "old" not in self._names)
            ):
                placed[name] = memory.room_for(session, array, what)
            else:
                placed[name] = memory.upload(session, unbroadcast(array), what)

        program = self._program(session, tuple(each.placement for each in placed.values()))
        done = program.enqueue(queue, {name: each.buffer for name, each in placed.items()}, after)
        for output in outputs:
            for event in dict.fromkeys(done):
                output.add_event(event)
        for name in _OUTPUTS:
            if name in placed and name not in resident:
                done.last.wait()
                memory.download(session, queue, placed[name], arrays[name])

    def _session_and_queue(self, resident: Arrays) -> tuple[Session, Any]:
        if not resident:
            session = own_session(self._device)
            return session, session.queue
        session = session_in(next(iter(resident.values())).context, self._device)
        for array in reversed(resident.values()):
            if array.queue is not None and array.context == session.context:
                return session, array.queue
        return session, session.queue

    def _new_result(self, session: Session, queue: Any, resident: Arrays) -> Operand:
        dst = self._plan.problem.dst
        session.require_room(math.prod(dst.shape) * dst.type.itemsize, "the result")
        if not resident:
            return allocate(dst)
        allocator = next(iter(resident.values())).allocator
        return session.cl.array.Array(queue, dst.shape, dst.dtype, allocator=allocator)

    def _build(self, session: Session, placements: tuple[Placement, ...]) -> Program:
        return Program(session, self._plan, dict(zip(self._names, placements, strict=True)))

    def _upload_constant(self, session: Session, name: str) -> Placed:
        return memory.upload_constant(session, self._plan.problem.attrs.params()[name], label(name))


def _check_resident_outputs(resident: Arrays) -> None:
    for name in _OUTPUTS:
        if name in resident and resident[name].size and _overlaps_itself(resident[name]):
            raise InvalidProblem(
                f"{label(name)} may overlap itself: its strides are {resident[name].strides}"
            )
    if all(name in resident for name in _OUTPUTS) and memory.overlap(
        resident["dst"], resident["mask"]
    ):
        raise InvalidProblem("dropout's mask overlaps out; expected separate arrays")


def _overlaps_itself(array: Any) -> bool:
    reach = array.dtype.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False
