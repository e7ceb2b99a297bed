from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

_Record: TypeAlias = Mapping[str, Any]

class StoredArithmetic:
    def __init__(
        self,
        names: tuple[str, ...],
        settings: _Record,
        stagings: Sequence[_Record],
        steps: Sequence[_Record],
        groupings: Sequence[_Record],
        unit: _Record | None,
        window: _Record | None,
    ) -> None: ...

class StoredRoute:
    def __init__(
        self,
        outline: _Record,
        ops: Sequence[_Record],
        runs: Sequence[tuple[int, int, int, int]],
        joinings: Sequence[_Record],
    ) -> None: ...

class StoredLaunches:
    def __init__(self, launches: Sequence[_Record], routes: Sequence[StoredRoute]) -> None: ...
