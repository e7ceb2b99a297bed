from typing import Any

SUMS: dict[str, int]
ACCUMULATIONS: dict[str, int]
LOGSUMEXPS: dict[str, int]

class StoredAttention:
    def __init__(self, settings: dict[str, Any], special_functions: str) -> None: ...
    def run(
        self, query: int, key: int, value: int, mask: int, result: int, logsumexp: int = 0
    ) -> tuple[bool, bool]: ...
