"""How a kernel divides C among hardware threads."""

from __future__ import annotations

from dataclasses import dataclass, fields

from emugpu.errors import InvalidProblem
from emugpu.problem.post_ops import as_integer

TILED_ORDERS = ("mnk", "nmk")
"""Each hardware thread has one tile; launch dimension 0 runs along m, or along n."""

REFERENCE_ORDERS = ("rows", "strided")
"""Each work-item has one row of dst (`ref_gemm`), or every G-th small tile (`ref_matmul`)."""

_MAY_BE_ZERO = ("block_k", "slm_buffers", "slm_bytes", "slm_unroll_k")


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """Tiles, work-groups and blocking, in oneDNN's column-major terms: m is the result's N.

    Three fields affect the bits. `block_k` does so for nocopy in f32 and f16: `None` keeps the
    block that the device would choose, and 0 means all of k. `split_k` cuts a block into that many
    parts, whose sums are added in order. Term h goes to part `(h // split_chunk) % split_k`, and
    without `split_chunk` the parts are contiguous. A split with no `block_k` covers all of k.
    """

    unroll_m: int = 32
    unroll_n: int = 16
    unroll_k: int = 16
    subgroup_size: int = 8
    wg_m: int = 2
    wg_n: int = 8
    block_m: int = 4096
    block_n: int = 4096
    block_k: int | None = None
    loop_order: str = "mnk"
    fused_eus: bool = False
    fixed_wg: bool = False
    slm_a: bool = False
    slm_b: bool = False
    slm_buffers: int = 0
    slm_bytes: int = 0
    slm_unroll_k: int = 0
    split_k: int = 1
    split_chunk: int | None = None

    def __post_init__(self) -> None:
        if self.loop_order not in TILED_ORDERS + REFERENCE_ORDERS:
            raise InvalidProblem(f"loop_order is {self.loop_order!r}; expected 'mnk' or 'nmk'")
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if field.type == "bool":
                self.__dict__[name] = bool(as_integer(value, name, low=0, high=1))
            elif field.type == "int" or (field.type == "int | None" and value is not None):
                low = 0 if name in _MAY_BE_ZERO else 1
                self.__dict__[name] = as_integer(value, name, low=low, high=2**63 - 1)


def uses_slm(strategy: Strategy) -> bool:
    return strategy.slm_a or strategy.slm_b


def stage_depth(strategy: Strategy) -> int:
    """The k extent of one panel in local memory."""
    return strategy.slm_unroll_k or strategy.unroll_k


def slm_bytes(strategy: Strategy, itemsize: int) -> int:
    """Local memory per work-group: what the panels need, or more if the strategy asks."""
    width = (
        strategy.slm_a * strategy.wg_m * strategy.unroll_m
        + strategy.slm_b * strategy.wg_n * strategy.unroll_n
    )
    panels = width * stage_depth(strategy) * itemsize * max(1, strategy.slm_buffers)
    return max(panels, strategy.slm_bytes)
