from collections.abc import Callable, Sequence

import numpy as np

from emugpu.plans.reduction import Level

ACCUMULATE: int
INIT: int
COMBINE: int
MAX_PARTS: int

def flatten(
    levels: Sequence[Level],
    size_k: int,
    first_tile: int,
    terms: int,
    arrival_order: Callable[[Level, int, int], list[int]] | None,
) -> tuple[np.ndarray, np.ndarray | None]: ...
