from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

class StoredProgram:
    nbytes: int
    def __init__(
        self,
        table: np.ndarray,
        k_indices: np.ndarray | None,
        rule_of_form: Sequence[int],
        rules: Sequence[Mapping[str, Any]],
        alignment: int,
    ) -> None: ...
