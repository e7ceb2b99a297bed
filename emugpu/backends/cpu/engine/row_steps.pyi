import numpy as np
from numpy.typing import NDArray

STEP_NUMBERS: dict[str, int]
STEP_OPERANDS: dict[str, int]

def apply_step(name: str, unit: str, *operands: NDArray[np.float32]) -> NDArray[np.float32]: ...
