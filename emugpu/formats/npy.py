"""Reading and writing NumPy's .npy files."""

from __future__ import annotations

from pathlib import Path
from typing import BinaryIO

import numpy as np

from emugpu.errors import InvalidProblem
from emugpu.problem.dtypes import DType

_LONGEST_HEADER = 10_000  # NumPy's own limit


def write_npy(file: BinaryIO, array: np.ndarray) -> None:
    """Save an array. ml_dtypes' types are saved as untyped bytes, so that NumPy can load them."""
    is_foreign = array.dtype.type.__module__ != "numpy"
    np.save(file, array.view(f"V{array.itemsize}") if is_foreign else array)


def read_npy(path: Path, type_: DType | None = None) -> np.ndarray:
    """Load an array, but never a pickle. Untyped elements are bf16 if 2 bytes, or `type_` if 1."""
    try:
        with path.open("rb") as file:
            _check_header_length(file.peek(12)[:12])
            array: np.ndarray = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise InvalidProblem(f"cannot read {path}: {error.strerror or error}") from None
    except MemoryError as error:
        raise MemoryError(f"{path} does not fit in memory: {error}") from None
    except Exception as error:  # the header is a Python literal, which can be wrong in any way
        raise InvalidProblem(f"{path} is truncated, pickled or not a .npy file: {error}") from None
    if array.dtype == np.dtype("V1"):
        if type_ is None or type_.numpy.itemsize != 1:
            raise InvalidProblem(f"{path} holds untyped bytes; name their type, as in --dt f8_e4m3")
        return array.view(type_.numpy)
    return array.view(DType.BF16.numpy) if array.dtype == np.dtype("V2") else array


def _check_header_length(start: bytes) -> None:
    """Reject a huge header early: NumPy would read up to 4 GiB before it checks the length."""
    length = int.from_bytes(start[8:10] if start[6:7] == b"\x01" else start[8:12], "little")
    if start.startswith(np.lib.format.MAGIC_PREFIX) and length > _LONGEST_HEADER:
        raise ValueError(f"its header has {length:,} bytes, and the limit is {_LONGEST_HEADER:,}")
