from collections.abc import Callable
from typing import ParamSpec, TypeVar, final

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

@final
class DefaultFloatMode:
    def __enter__(self) -> None: ...
    def __exit__(self, kind: object, error: object, traceback: object) -> None: ...

def in_default_float_mode(
    function: Callable[_Arguments, _Result],
) -> Callable[_Arguments, _Result]: ...
