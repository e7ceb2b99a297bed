"""oneDNN 3.13's catalogue of kernels, read from `devices/data/gemmstone/catalogue.csv`."""

from __future__ import annotations

import csv
import math
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

from emugpu.devices.architecture import DATA

Bounds = tuple[tuple[float, float], ...]
"""The least and the greatest m, n and k, inclusive."""


@dataclass(frozen=True, slots=True, eq=False)
class CatalogueEntry:
    """One kernel. The fields are the file's columns, which the `README.md` beside it explains."""

    id: int
    hw: str
    a_type: str
    b_type: str
    acc_type: str
    layout: str
    align_a: int
    align_b: int
    needs: frozenset[str]
    forbids: frozenset[str]
    fallback: bool
    sizes: Bounds | None
    favoured_sizes: Bounds | None
    unroll_m: int
    unroll_n: int
    wg_m: int
    wg_n: int
    wg_k: int
    wg_expand: int
    wg_fixed: bool
    grf: int
    k_step: int
    k_global: bool
    k_local: bool
    k_stream: bool
    fixed_wg_k: bool
    shrink_wg_k: bool
    fill_16ths: int
    k_pad_wg: int
    fused_beta: bool
    fused_post: bool
    auto_atomic: bool
    c_interleave: bool
    model: str
    priority: int
    C0: float
    C1: float
    Ck0: float
    Ck1: float
    Cb0: float
    Cb1: float
    Ma: float
    Mb: float
    Mc: float
    Mcu: float
    Ef: float
    Ep0: float
    Ep1: float
    Em: float
    Fp: float
    Fr0: float
    Fr1: float
    Cm0: float
    Cm1: float
    C00: float
    C01: float
    C10: float
    C11: float
    systolic: bool
    dot_length: int
    k_chain: int
    k_op: int
    k_align: int
    interleave: int
    block_k: int
    built_wg_n: int
    built_wg_k: int
    built_wg_expand: int
    built_grf: int
    keeps_walk: bool
    first_dim: str
    walk: str
    persistent: bool
    warms_tlb: bool
    k_unroll: int
    k_cooldown: int
    k_repack: int
    repacks_whole: bool

    @property
    def group_tile(self) -> tuple[int, int]:
        """The outputs of one work-group along m and along n, as the kernel is built."""
        return self.unroll_m * self.wg_m, self.unroll_n * self.built_wg_n


_READERS: dict[str, Any] = {
    "int": lambda text: int(text or 0),
    "float": lambda text: float(text or 0),
    "bool": lambda text: text == "1",
    "str": str,
    "frozenset[str]": lambda text: frozenset(text.split()),
}


@cache
def catalogue() -> tuple[CatalogueEntry, ...]:
    """Every kernel, in oneDNN's order. An entry's `id` is its index."""
    readers = [
        (f.name, _READERS[str(f.type)]) for f in fields(CatalogueEntry) if f.type in _READERS
    ]
    text = (DATA / "gemmstone" / "catalogue.csv").read_text(encoding="utf-8")
    return tuple(
        CatalogueEntry(
            sizes=_bounds(line, ""),
            favoured_sizes=_bounds(line, "accept_"),
            **{name: read(line[name]) for name, read in readers},
        )
        for line in csv.DictReader(text.splitlines())
    )


def within(bounds: Bounds, m: int, n: int, k: int) -> bool:
    (m_min, m_max), (n_min, n_max), (k_min, k_max) = bounds
    return m_min <= m <= m_max and n_min <= n <= n_max and k_min <= k <= k_max


def _bounds(line: dict[str, str], prefix: str) -> Bounds | None:
    pairs = [(line[f"{prefix}{dim}_min"], line[f"{prefix}{dim}_max"]) for dim in "mnk"]
    if not any(low or high for low, high in pairs):
        return None
    return tuple((float(low or -math.inf), float(high or math.inf)) for low, high in pairs)
