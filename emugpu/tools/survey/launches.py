"""What a product launches on the GPU."""

from __future__ import annotations

from typing import NamedTuple


class KernelLaunch(NamedTuple):
    """`name` is demangled. `reduces` is how many partial sums cuBLAS's split-K reduction adds, and
    0 for every other kernel."""

    name: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    reduces: int = 0
