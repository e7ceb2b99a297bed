from typing import Any

from numpy.typing import NDArray

def enclose(
    src: NDArray[Any], weights: NDArray[Any], unit: dict[str, int]
) -> tuple[NDArray[Any], NDArray[Any]] | None: ...
