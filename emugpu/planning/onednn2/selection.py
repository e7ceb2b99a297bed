"""How oneDNN 2.3 chooses its tile: the smallest whose threads all fit on the GPU at once."""

from __future__ import annotations

from emugpu.devices.catalogue import KernelKey, candidates
from emugpu.devices.strategy import Strategy
from emugpu.plans.launches import ceil_div


def select(key: KernelKey, hw_threads: int, m: int, n: int, batch: int) -> tuple[Strategy, str]:
    """The strategy, and a sentence that says why it was chosen."""
    *smaller, largest = candidates(key)
    for row in smaller:
        if m <= row.accept_if_m_le or n <= row.accept_if_n_le:
            return row.strategy, "the tile for narrow problems"
        if any(
            limit is not None and size > limit
            for size, limit in ((m, row.skip_if_m_gt), (n, row.skip_if_n_gt))
        ):
            continue
        threads = ceil_div(m, row.strategy.unroll_m) * ceil_div(n, row.strategy.unroll_n) * batch
        if threads <= hw_threads:
            return (
                row.strategy,
                f"the smallest tile whose {threads} threads fit in the GPU's {hw_threads}",
            )
    if smaller:
        return (
            largest.strategy,
            f"the largest tile, as smaller ones need over the GPU's {hw_threads} threads",
        )
    return largest.strategy, "the only tile for this type and layout"
