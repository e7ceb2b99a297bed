"""Copying the host's arrays to a device, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from emugpu.backends.opencl.binding import DeviceArray, Placement, packed_placement
from emugpu.backends.opencl.session import Session
from emugpu.problem.packed import Packed


def upload(session: Session, array: np.ndarray | Packed, what: str) -> DeviceArray:
    """Copy an array to the device. Elements that it repeats by broadcasting are copied once."""
    if isinstance(array, Packed):
        return DeviceArray(
            upload(session, array.buffer, what).buffer, packed_placement(array.desc, 0)
        )
    distinct: Any = (*(slice(None) if stride else slice(1) for stride in array.strides), ...)
    array = np.asarray(array[distinct])
    session.require_room(array.nbytes, what)
    dense = _dense_like(array)
    if dense is not array:
        np.copyto(dense, array)
    return DeviceArray(
        session.upload(_bytes(dense), what), Placement(0, dense.shape, dense.strides)
    )


def allocate_for(session: Session, array: np.ndarray, what: str) -> DeviceArray:
    """An uninitialized buffer that `download` can later copy to the array."""
    buffer = session.allocate(array.nbytes, what)
    return DeviceArray(buffer, Placement(0, array.shape, _dense_like(array).strides))


def download(session: Session, queue: Any, source: DeviceArray, array: np.ndarray) -> None:
    dense = _dense_like(array)
    session.cl.enqueue_copy(queue, _bytes(dense), source.buffer)
    if dense is not array:
        np.copyto(array, dense)


def _dense_like(array: np.ndarray) -> np.ndarray:
    """The array if its bytes can be copied as they are, or else an empty one whose bytes can."""
    ready = (
        array.flags.aligned and array.dtype.isnative and _in_memory_order(array).flags.c_contiguous
    )
    return array if ready else np.empty_like(array, array.dtype.newbyteorder("="), subok=False)


def _in_memory_order(array: np.ndarray) -> np.ndarray:
    return array.transpose(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))


def _bytes(dense: np.ndarray) -> np.ndarray:
    return _in_memory_order(np.asarray(dense)).reshape(-1).view(np.uint8)
