from emugpu.backends.cpu.row_code import Code
from emugpu.backends.cpu.row_layout import Layout

class RowProgram:
    def __init__(
        self, layout: Layout, code: Code, special_functions: str, table: bytes
    ) -> None: ...
    def run(self, *addresses: int) -> None: ...
