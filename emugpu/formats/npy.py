"""Reading and writing NumPy's .npy files."""

from __future__ import annotations

from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO

import numpy as np

from emugpu.errors import InvalidProblem
from emugpu.problem.dtypes import DType


def write_npy(file: BinaryIO, array: np.ndarray) -> None:
    """ml_dtypes' types are saved as untyped bytes, which is the most that NumPy can load."""
    is_foreign = array.dtype.type.__module__ != "numpy"
    np.save(file, array.view(f"V{array.itemsize}") if is_foreign else array)


def read_npy(path: Path, type_: DType | None = None) -> np.ndarray:
    """Pickles are never loaded. Two untyped bytes are a bf16, and one is of `type_`."""
    try:
        with path.open("rb") as file:
            array: np.ndarray = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise InvalidProblem(f"cannot read {path}: {error.strerror or error}") from None
    except MemoryError as error:
        raise MemoryError(f"{path} does not fit in memory: {error}") from None
    except (ValueError, EOFError, OverflowError, SyntaxError, TokenError) as error:
        raise InvalidProblem(f"{path} is truncated, pickled or not a .npy file: {error}") from None
    if array.dtype == np.dtype("V1"):
        if type_ is None or type_.numpy.itemsize != 1:
            raise InvalidProblem(f"{path} holds untyped bytes; name their type, as in --dt f8_e4m3")
        return array.view(type_.numpy)
    return array.view(DType.BF16.numpy) if array.dtype == np.dtype("V2") else array
