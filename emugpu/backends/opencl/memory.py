"""Arrays in a device's memory: those that lie there already, and copies of the host's."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from emugpu.backends.opencl.binding import Placement, extent
from emugpu.backends.opencl.session import Session
from emugpu.errors import InvalidProblem
from emugpu.problem.attributes import Param


class Placed(NamedTuple):
    buffer: Any
    placement: Placement


def in_place(session: Session, array: Any, what: str) -> Placed:
    """A pyopencl array, where it lies."""
    if array.context != session.context:
        raise InvalidProblem(f"{what} lies in another OpenCL context than the other operands")
    size = array.dtype.itemsize
    if not array.dtype.isnative or any(step % size for step in (array.offset, *array.strides)):
        raise InvalidProblem(f"{what} is a pyopencl array that is unaligned or byte-swapped")
    return Placed(array.base_data, Placement(array.offset, array.shape, array.strides))


def dense_like(array: np.ndarray) -> np.ndarray:
    """The array itself if its bytes can go to a device as they are; else an empty one that can."""
    ready = (
        array.flags.aligned and array.dtype.isnative and _in_memory_order(array).flags.c_contiguous
    )
    return array if ready else np.empty_like(array, array.dtype.newbyteorder("="), subok=False)


def upload(session: Session, array: np.ndarray, what: str) -> Placed:
    session.require_room(array.nbytes, what)
    dense = dense_like(array)
    if dense is not array:
        np.copyto(dense, array)
    return Placed(session.upload(_bytes(dense), what), Placement(0, dense.shape, dense.strides))


def upload_constant(session: Session, param: Param, what: str) -> Placed:
    return upload(session, np.array(param.value).astype(param.desc.dtype), what)


def room_for(session: Session, array: np.ndarray, what: str) -> Placed:
    """An unwritten buffer that `download` can copy to the array."""
    buffer = session.allocate(array.nbytes, what)
    return Placed(buffer, Placement(0, array.shape, dense_like(array).strides))


def download(session: Session, queue: Any, placed: Placed, array: np.ndarray) -> None:
    dense = dense_like(array)
    session.cl.enqueue_copy(queue, _bytes(dense), placed.buffer)
    if dense is not array:
        np.copyto(array, dense)


def overlap(first: Any, second: Any) -> bool:
    """Whether two pyopencl arrays lie across one stretch of one buffer."""
    if first.base_data is None or first.base_data != second.base_data:
        return False
    ours, theirs = _extent(first), _extent(second)
    return max(ours.start, theirs.start) < min(ours.stop, theirs.stop)


def duplicate(session: Session, queue: Any, array: Any, after: list[Any], what: str) -> Placed:
    """A copy of a pyopencl array on its device. The copy's event joins `after`."""
    span = _extent(array)
    buffer = session.allocate(len(span), what)
    after.append(
        session.cl.enqueue_copy(
            queue,
            buffer,
            array.base_data,
            byte_count=len(span),
            src_offset=span.start,
            wait_for=after,
        )
    )
    return Placed(buffer, Placement(array.offset - span.start, array.shape, array.strides))


def _extent(array: Any) -> range:
    return extent(Placement(array.offset, array.shape, array.strides), array.dtype.itemsize)


def _in_memory_order(array: np.ndarray) -> np.ndarray:
    return array.transpose(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))


def _bytes(dense: np.ndarray) -> np.ndarray:
    return _in_memory_order(np.asarray(dense)).reshape(-1).view(np.uint8)
