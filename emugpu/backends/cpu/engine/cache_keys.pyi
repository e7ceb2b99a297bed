from collections.abc import Hashable, Iterator
from typing import Any, final

from emugpu.problem.tensor import Strided, TensorDesc

@final
class Layouts:
    def __init__(self, arrays: dict[str, Any]) -> None: ...
    def __iter__(self) -> Iterator[tuple[str, TensorDesc | Strided]]: ...

def simple_call_key(
    src: Any, weights: Any, out: Any, bias: Any, others: tuple[Any, ...]
) -> tuple[Hashable | None, dict[str, Any]]: ...
