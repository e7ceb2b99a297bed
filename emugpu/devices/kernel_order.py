"""How one of cuBLAS's kernels sums, for any k and any number of split-K partitions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal

from emugpu.devices.fields import Between

LONGEST_RUN = 2**30

_Length = Annotated[int, Between(1, LONGEST_RUN)]


@dataclass(frozen=True, kw_only=True)
class KernelOrder:
    """A kernel's order of summation, from the outside in. The default is that of `nvjet`.

    docs/reference/cublas-kernels.md describes each field.
    """

    # Split-K among thread blocks. Without a `multiple`, it is 128 bytes of src.
    split: Literal["contiguous", "interleaved", "short_last", "long_last"] = "contiguous"
    multiple: _Length | None = None
    aligns_lines: bool = False
    partial_sums: Literal["f32", "dst"] = "f32"
    combine: Literal["in_order", "serial", "buffers", "warp"] = "in_order"

    # The threads that share one partition.
    threads: Annotated[int, Between(1, 1024)] = 1
    run: _Length = 1
    shortens_runs: bool = False
    tree: bool = False
    accumulators: Annotated[int, Between(1, 8)] = 1
    restart: Annotated[int, Between(8, LONGEST_RUN)] | None = None

    # The instruction. Without `terms`, it is the usual one for the type.
    terms: Literal[1, 4, 8, 16] | None = None
    first_tile: Annotated[int, Between(1, 1024)] = 1
    tf32: Literal["rounded", "truncated"] = "rounded"

    # The epilogue.
    bias: Literal["last", "after_rounding", "first", "start"] = "last"
    beta: Literal["by_split", "fused_alpha", "fused_beta"] = "by_split"
