from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from emugpu.backends.cpu.engine.program import StoredProgram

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

class StoredLaunches:
    @property
    def nbytes(self) -> int: ...
    def __init__(self, launches: Sequence[_Record], programs: Sequence[StoredProgram]) -> None: ...
