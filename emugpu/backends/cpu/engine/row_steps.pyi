import numpy as np
from numpy.typing import ArrayLike, NDArray

STEP_NUMBERS: dict[str, int]
STEP_OPERANDS: dict[str, int]

def apply_step(name: str, unit: str, *operands: ArrayLike) -> NDArray[np.float32]: ...
