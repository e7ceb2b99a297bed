"""Operands that are pyopencl arrays, and so already lie in a device's memory."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from emugpu.backends.opencl.binding import OUTPUTS, DeviceArray, Placement, extent, packed_placement
from emugpu.backends.opencl.session import Session
from emugpu.errors import InvalidProblem
from emugpu.problem.packed import Packed
from emugpu.problem.problem import label


class _Geometry(NamedTuple):
    """What follows from an array's offset, shape, strides and type alone."""

    placement: Placement
    span: range  # of bytes in its buffer
    is_aligned: bool
    overlaps_itself: bool


def is_resident(value: object) -> bool:
    """Whether the value is a pyopencl array or a `Packed` of one, without importing pyopencl."""
    arrays = sys.modules.get("pyopencl.array")
    return arrays is not None and isinstance(storage_of(value), arrays.Array)


def storage_of(operand: Any) -> Any:
    """The array that holds an operand's bytes."""
    return operand.buffer if isinstance(operand, Packed) else operand


def in_place(session: Session, operand: Any, name: str) -> tuple[Any, Placement, range]:
    """An operand's buffer, placement and bytes, after checking context, alignment and bounds."""
    array = operand.buffer if type(operand) is Packed else operand
    placement, span, is_aligned, overlaps_itself = _geometry(
        array.offset, array.shape, array.strides, array.dtype
    )
    if overlaps_itself and name in OUTPUTS:
        raise InvalidProblem(f"{label(name)} may overlap itself: its strides are {array.strides}")
    if array.context != session.context:
        raise InvalidProblem(
            f"{label(name)} lies in another OpenCL context than the other operands"
        )
    if not is_aligned:
        raise InvalidProblem(f"{label(name)} is a pyopencl array that is unaligned or byte-swapped")
    data = array.base_data
    room = 0 if data is None else data.size
    if span.start < 0 or span.stop > room:
        raise InvalidProblem(
            f"{label(name)} reaches from byte {span.start:,} to {span.stop:,} "
            f"of a buffer that has {room:,}"
        )
    return data, placement if array is operand else _placement(operand, array.offset), span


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


def overlapped_inputs(
    session: Session, buffers: Mapping[str, Any], spans: Mapping[str, range], outputs: Sequence[str]
) -> list[str]:
    """The inputs that share memory with one of the outputs. `spans` has each operand's bytes."""
    found: list[str] = []
    for output in outputs:
        if output not in spans:
            continue
        root, start, end = _addresses(session, buffers[output], spans[output])
        for name, span in spans.items():
            if name == output:
                continue
            other, low, high = _addresses(session, buffers[name], span)
            if other == root and low < end and start < high and name not in found:
                if name in OUTPUTS:
                    raise InvalidProblem("dropout's mask overlaps out; expected separate arrays")
                found.append(name)
    return found


def _addresses(session: Session, data: Any, span: range) -> tuple[int | None, int, int]:
    """The buffer that owns the bytes (None for host memory), and their start and end there."""
    cl = session.cl
    if not span:
        return None, 0, 0
    if isinstance(data, cl.SVMPointer):
        root, start = None, data.svm_ptr
    else:
        owner, start = data.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT), 0
        if owner is None:
            owner = data
        else:
            start = data.get_info(cl.mem_info.OFFSET)
        root = owner.int_ptr
        if owner.get_info(cl.mem_info.FLAGS) & cl.mem_flags.USE_HOST_PTR:
            root, start = None, start + owner.get_host_array((1,), np.uint8).ctypes.data
    return root, start + span.start, start + span.stop


def _placement(operand: Any, offset: int) -> Placement:
    if not isinstance(operand, Packed):
        return Placement(offset, operand.shape, operand.strides)
    if not operand.buffer.flags.c_contiguous:
        raise InvalidProblem("a Packed's pyopencl buffer has gaps; expected contiguous bytes")
    return packed_placement(operand.desc, offset)


def _extent(array: Any) -> range:
    return _geometry(array.offset, array.shape, array.strides, array.dtype).span


@lru_cache(maxsize=4096)
def _geometry(
    offset: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]
) -> _Geometry:
    placement, size = Placement(offset, shape, strides), dtype.itemsize
    is_aligned = dtype.isnative and not any(step % size for step in (offset, *strides))
    folded = 0 not in shape and _overlaps_itself(placement, size)
    return _Geometry(placement, extent(placement, size), is_aligned, folded)


def _overlaps_itself(placement: Placement, reach: int) -> bool:
    for stride, size in sorted(zip(map(abs, placement.strides), placement.shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False
