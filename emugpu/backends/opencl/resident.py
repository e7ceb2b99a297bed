"""Operands that are pyopencl arrays, and so already lie in a device's memory."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from emugpu.backends.opencl.binding import OUTPUTS, DeviceArray, Placement, extent, packed_placement
from emugpu.backends.opencl.hardware import pyopencl
from emugpu.backends.opencl.session import Session
from emugpu.errors import InvalidProblem
from emugpu.problem.packed import Packed
from emugpu.problem.problem import label


def is_resident(value: object) -> bool:
    """Whether the value is a pyopencl array or a `Packed` of one, without importing pyopencl."""
    arrays = sys.modules.get("pyopencl.array")
    return arrays is not None and isinstance(storage_of(value), arrays.Array)


def storage_of(operand: Any) -> Any:
    """The array that holds an operand's bytes."""
    return operand.buffer if isinstance(operand, Packed) else operand


def in_place(session: Session, operand: Any, what: str) -> DeviceArray:
    """The operand's buffer and placement, after checking its context, alignment and bounds."""
    array = storage_of(operand)
    if array.context != session.context:
        raise InvalidProblem(f"{what} lies in another OpenCL context than the other operands")
    size = array.dtype.itemsize
    if not array.dtype.isnative or any(step % size for step in (array.offset, *array.strides)):
        raise InvalidProblem(f"{what} is a pyopencl array that is unaligned or byte-swapped")
    span, room = _extent(array), 0 if array.base_data is None else array.base_data.size
    if span.start < 0 or span.stop > room:
        raise InvalidProblem(
            f"{what} reaches from byte {span.start:,} to {span.stop:,} "
            f"of a buffer that has {room:,}"
        )
    return DeviceArray(array.base_data, _placement(operand, array.offset))


def duplicate(
    session: Session, queue: Any, operand: Any, after: list[Any], what: str
) -> DeviceArray:
    """Copy an operand on its device, and append the copy's event to `after`."""
    array = storage_of(operand)
    span, data = _extent(array), array.base_data
    if isinstance(data, session.cl.SVMPointer):
        data = data.as_buffer(session.context)
    copy = session.allocate(len(span), what)
    after.append(
        session.cl.enqueue_copy(
            queue, copy, data, byte_count=len(span), src_offset=span.start, wait_for=after
        )
    )
    return DeviceArray(copy, _placement(operand, array.offset - span.start))


def downloaded(array: Any) -> np.ndarray:
    """A host copy of a pyopencl array. Unlike its `get`, this takes one with gaps."""
    span = _extent(array)
    place = {"data": array.base_data, "offset": span.start, "events": array.events}
    content = type(array)(array.queue, len(span), np.uint8, **place).get()
    return np.ndarray(array.shape, array.dtype, content, array.offset - span.start, array.strides)


def overlap(first: Any, second: Any) -> bool:
    """Whether two pyopencl arrays' address ranges overlap, even through different buffers."""
    if not (first.size and second.size):
        return False
    (our_root, ours), (their_root, theirs) = _addresses(first), _addresses(second)
    return our_root == their_root and max(ours.start, theirs.start) < min(ours.stop, theirs.stop)


def check_outputs(arrays: Mapping[str, Any]) -> None:
    """Refuse pyopencl outputs that cannot take a result."""
    outputs = {name: arrays[name] for name in OUTPUTS if name in arrays}
    for name, array in outputs.items():
        if array.size and _overlaps_itself(array):
            raise InvalidProblem(
                f"{label(name)} may overlap itself: its strides are {array.strides}"
            )
    if len(outputs) == 2 and overlap(*outputs.values()):
        raise InvalidProblem("dropout's mask overlaps out; expected separate arrays")


def _placement(operand: Any, offset: int) -> Placement:
    if not isinstance(operand, Packed):
        return Placement(offset, operand.shape, operand.strides)
    if not operand.buffer.flags.c_contiguous:
        raise InvalidProblem("a Packed's pyopencl buffer has gaps; expected contiguous bytes")
    return packed_placement(operand.desc, offset)


def _extent(array: Any) -> range:
    return extent(Placement(array.offset, array.shape, array.strides), array.dtype.itemsize)


def _addresses(array: Any) -> tuple[int | None, range]:
    """The buffer that owns the array's memory (None for host memory), and its bytes there."""
    cl, data = pyopencl(), array.base_data
    if isinstance(data, cl.SVMPointer):
        root, start = None, data.svm_ptr
    else:
        owner = data.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT) or data
        root, start = owner.int_ptr, data.get_info(cl.mem_info.OFFSET)
        if owner.get_info(cl.mem_info.FLAGS) & cl.mem_flags.USE_HOST_PTR:
            root, start = None, start + owner.get_host_array((1,), np.uint8).ctypes.data
    span = _extent(array)
    return root, range(start + span.start, start + span.stop)


def _overlaps_itself(array: Any) -> bool:
    reach = array.dtype.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False
