"""Reading NumPy's .npy files."""

from __future__ import annotations

from pathlib import Path
from tokenize import TokenError

import numpy as np

from emugpu.errors import InvalidProblem
from emugpu.problem.dtypes import DType


def read_npy(path: Path) -> np.ndarray:
    """Pickles are never loaded. NumPy saves bf16 as two untyped bytes, so those are bf16."""
    try:
        with path.open("rb") as file:
            array: np.ndarray = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise InvalidProblem(f"cannot read {path}: {error.strerror or error}") from None
    except MemoryError as error:
        raise MemoryError(f"{path} does not fit in memory: {error}") from None
    except (ValueError, EOFError, OverflowError, SyntaxError, TokenError) as error:
        raise InvalidProblem(f"{path} is truncated, pickled or not a .npy file: {error}") from None
    return array.view(DType.BF16.numpy) if array.dtype == np.dtype("V2") else array
