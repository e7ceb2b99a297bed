from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

_Record: TypeAlias = Mapping[str, Any]

class StoredArithmetic:
    def __init__(
        self,
        names: tuple[str, ...],
        settings: _Record,
        conversions: Sequence[_Record],
        steps: Sequence[_Record],
        groupings: Sequence[_Record],
        unit: _Record | None,
        window: _Record | None,
    ) -> None: ...

class StoredProgram:
    def __init__(
        self,
        summary: _Record,
        ops: Sequence[_Record],
        runs: Sequence[tuple[int, int, int, int]],
        rules: Sequence[_Record],
    ) -> None: ...

class StoredLaunches:
    def __init__(self, launches: Sequence[_Record], programs: Sequence[StoredProgram]) -> None: ...
