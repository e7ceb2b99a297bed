"""The orders that a kernel's name suggests. docs/reference/cublas-kernels.md lists them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, islice, product
from typing import Any

from emugpu.devices.fields import as_record
from emugpu.devices.kernel_order import LONGEST_RUN, KernelOrder

MOST_ORDERS = 1000

_FMA = KernelOrder(terms=1, multiple=1, beta="fused_alpha")
_NOT_KNOWN = re.compile(r"segment_k_on(?! halves)")

_Changes = list[dict[str, Any]]


def likely_orders(kernel: str, type: str, has_bias: bool) -> Iterator[KernelOrder]:
    """The order that such a kernel has on an H100, and then those that differ from it least.

    There is none for the kernels whose order no `KernelOrder` can say.
    """
    if _NOT_KNOWN.search(kernel):
        return iter(())
    return islice(_variations(usual_order(kernel, type), kernel, type, has_bias), MOST_ORDERS)


def usual_order(kernel: str, type: str) -> KernelOrder:
    """The order as measured on an H100, or a guess from the name of a kernel that it never runs."""
    main, *helpers = kernel.split(" + ")
    order: KernelOrder = as_record(_main_order(main, type), f"the order of {kernel!r}", KernelOrder)
    reduce = next((each for each in helpers if each.startswith("splitKreduce")), None)
    if reduce is not None:
        order = replace(order, combine="in_order", beta="fused_beta")
        order = replace(order, partial_sums="dst" if "16-bit" in reduce else "f32")
        if "with bias" in reduce and main != "nvjet":
            order = replace(order, bias="after_rounding")
        elif "copied bias" in helpers:
            order = replace(order, bias="last")
    if "bias" in helpers or kernel == "nvjet + copied bias":
        return replace(order, bias="after_rounding")
    return replace(order, bias="start") if kernel == "gemmk1 + copied bias" else order


def _main_order(name: str, type: str) -> KernelOrder:
    family, _, details = name.partition(" ")
    sizes = [int(each) for each in re.findall(r"\d+", details)]
    if family == "gemvx" and sizes:
        order = replace(_FMA, threads=sizes[0], tree=True)
        return order if "interleaved" in details else replace(order, run=64, shortens_runs=True)
    if family == "gemvNSP" and sizes:
        return replace(_FMA, threads=sizes[0], run=4, tree=True)
    if family in ("gemv2T", "gemmSN_TN", "gemv2N", "gemmSN_NN") and len(sizes) == 3:
        block, threads, unroll = sizes
        order = replace(_FMA, threads=threads, restart=max(block * unroll // max(threads, 1), 8))
        order = replace(order, beta="fused_beta")
        return order if "T" in family else replace(order, run=LONGEST_RUN, shortens_runs=True)
    if family == "dot":
        run = 2 if "contiguous" in details else 1
        order = replace(_FMA, split="interleaved", multiple=128 * run, combine="warp")
        return replace(order, threads=128, run=run, tree=True, accumulators=run)
    if family == "sgemm_largek":
        order = replace(_FMA, multiple=8, combine="serial")
        if sizes:
            return replace(order, split="interleaved", multiple=sizes[0])
        return replace(order, split="short_last") if details else order
    if family in ("gemmk1", "magma_sgemmEx"):
        return _FMA
    if family.startswith("cutlass"):
        return _cutlass_order(family, type)
    if tile := re.match(r"sm\d+_xmma_\d+x\d+x([1-9]\d*)", family):
        order = KernelOrder(multiple=int(tile[1]), beta="fused_alpha")
        order = replace(order, split="long_last" if details == "halves" else "interleaved")
        order = replace(order, combine="buffers" if details == "buffered" else "in_order")
        return replace(order, terms=1) if "ffma" in family else order
    return KernelOrder() if family == "nvjet" else _guessed_order(family, type)


def _cutlass_order(name: str, type: str) -> KernelOrder:
    """CUTLASS's `GemmUniversal`, whose partitions are multiples of 16 bytes or of a cache line."""
    order = KernelOrder(multiple=4 if type in ("f32", "tf32") else 8, aligns_lines=True)
    beta: Any = "fused_alpha" if name.endswith("align4") else "fused_beta"
    order = replace(order, combine="serial", bias="first", beta=beta)
    if "simt" in name:
        return replace(order, terms=1)
    return replace(order, terms=_terms(name, type), first_tile=_tile_depth(name))


def _guessed_order(name: str, type: str) -> KernelOrder:
    """For names such as ampere_sgemm_32x32_sliced1x4, whose warps each take a slice of a k tile."""
    is_fma = bool(re.search("sgemm|gemv", name))
    slices = re.search(r"sliced1x([1-9]\d?)", name)
    threads = int(slices[1]) if slices else 1
    run = 8 if is_fma else max(_tile_depth(name) // threads, 8)
    order = KernelOrder(combine="serial", multiple=threads * run, beta="fused_alpha")
    order = replace(order, terms=1 if is_fma else _terms(name, type))
    return replace(order, threads=threads, run=run) if slices else order


def _terms(name: str, type: str) -> Any:
    """An m16n8k8 instruction has fewer terms than the usual one for 16-bit inputs."""
    return 8 if "1688" in name and type in ("f16", "bf16") else None


def _tile_depth(name: str) -> int:
    depth = re.search(r"\dx\d+_(?:.*stages_)?([1-9]\d{0,2})x\d", name)
    return int(depth[1]) if depth else 32


def _variations(
    usual: KernelOrder, kernel: str, type: str, has_bias: bool
) -> Iterator[KernelOrder]:
    """`usual` with no change, then with one, and so on."""
    aspects = [
        [change for change in aspect if replace(usual, **change) != usual]
        for aspect in _aspects(usual, kernel, type, has_bias)
    ]
    for count in range(len(aspects) + 1):
        for chosen in combinations(aspects, count):
            for changes in product(*chosen):
                yield replace(usual, **{name: x for each in changes for name, x in each.items()})


def _aspects(usual: KernelOrder, kernel: str, type: str, has_bias: bool) -> Iterator[_Changes]:
    """Each way in which a kernel can differ from the usual one, as alternative changes."""
    is_narrow, is_fma = type in ("f16", "bf16"), usual.terms == 1 or type == "f32"
    yield [
        {"split": split, "multiple": multiple, "aligns_lines": False}
        for split, least in (("contiguous", 1), ("interleaved", 8))
        for multiple in (8, 16, 32, 64, 128, 4, 256, 1)
        if multiple >= least
    ]
    if has_bias:
        yield _values("bias", "last", "first", "start", *["after_rounding"] * is_narrow)
    if "splitKreduce" not in kernel:
        yield _values("combine", "in_order", "buffers", *["serial"] * is_narrow)
    if usual.threads > 1:
        runs = [{"run": run, "shortens_runs": False} for run in (8, 16, 32, 4, 2, 1, 64)]
        yield [*runs, *({"run": run, "shortens_runs": True} for run in (64, LONGEST_RUN))]
        yield _values("tree", False, True)
    if is_fma and usual.threads > 1:
        yield _values("restart", None, 16, 32, 64, 128, 256)
    if not is_fma:
        yield _values("first_tile", 1, 32, 64, 16, 128)
    if type != "f32":
        yield _values("terms", None, 8 if is_narrow else 4, 1)
    if type == "tf32" and not is_fma:
        yield _values("tf32", "rounded", "truncated")


def _values(field: str, *values: object) -> _Changes:
    return [{field: value} for value in values]
