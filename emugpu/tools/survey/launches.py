"""What a product launches on the GPU."""

from __future__ import annotations

from typing import NamedTuple


class KernelLaunch(NamedTuple):
    """`name` is demangled. `reduces` is how many partial sums cuBLAS's split-K reduction adds, and
    0 for every other kernel. `settings` are the values of its `SETTINGS`, if it has any."""

    name: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    reduces: int = 0
    settings: tuple[int, ...] = ()


class Settings(NamedTuple):
    """The 32-bit `words` of a kernel's `argument`, which is `size` bytes long in CUDA 13.0."""

    argument: int
    size: int
    words: tuple[int, ...]


SETTINGS = {
    "gemvx::kernel": Settings(0, 152, (36,)),  # the step from a thread's product to its next
    "sm80_xmma_gemm": Settings(0, 736, (89,)),  # the number of split-K buffers
    "sgemm_largek": Settings(14, 4, (0,)),  # the length of a partition
    "segment_k_on": Settings(0, 2304, (66, 78)),  # the partitions, and the tiles left unsplit
}
"""The arguments that change a kernel's order of summation, but not its name or its grid."""
