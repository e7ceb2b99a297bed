"""Short names for the kernels that cuBLAS launches."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache

from emugpu.devices.survey_shape import Choice, Shape
from emugpu.plans.launches import ceil_div, round_up
from emugpu.tools.survey.launches import KernelLaunch

_HELPERS = re.compile(r"at::native|^scal_|splitKreduce|epilogue::|execute_split_k|reduce_1Block")
_SHORT_NAMES = (
    (r"^nvjet_.*", "nvjet"),
    (r"^cutlass::Kernel\w*<(\w+)>.*", r"\1"),
    (r"^(sm\d+_xmma)_gemm_.*_tilesize(\w+?)_.*?(_ffma|_segment_k_on|$)(?:_.*)?$", r"\1_\2\3"),
    (r"^(?:\w+::)*(\w+?)(?:_kernel\w*|_lds64|::kernel)?[<(].*", r"\1"),
    # The alignment matters only for tf32, whose aligned kernels have another epilogue.
    (r"^(?!cutlass_\d+_tensorop_s1688gemm_\d.*4$)(.*)_align\d+$", r"\1"),
    (r"_(?:b?f16|fp16|[nt]{2})(?=_|$)", ""),
)
_LONGEST_NAME = 80


def identify(shape: Shape, launches: Sequence[KernelLaunch]) -> Choice:
    """The name of what was launched for `shape`, and its number of split-K partitions."""
    main = next((each for each in launches if not _is_helper(each.name)), None)
    if main is None:
        return Choice("none")
    reduces = max(each.reduces for each in launches)
    name = _short_name(main.name)
    parts = reduces or (main.grid[2] if shape.batch == 1 and "nvjet" not in name else 1)
    name, parts = _variant(name, parts, shape, main)
    return Choice(name + "".join(_helper(each.name, shape.has_bias) for each in launches), parts)


@cache
def _is_helper(name: str) -> bool:
    return bool(_HELPERS.search(name))


@cache
def _short_name(name: str) -> str:
    name = name.removeprefix("void ")
    if "gemvx::kernel<" in name:
        return "gemvx"
    for pattern, replacement in _SHORT_NAMES:
        name = re.sub(pattern, replacement, name)
    return name[:_LONGEST_NAME]


@cache
def _template(name: str) -> tuple[tuple[int, ...], tuple[bool, ...]]:
    """The numbers and the flags among a kernel's template arguments."""
    arguments = name.rpartition("::type ")[2].partition("(")[0]
    flags = re.findall(r"\b(true|false)\b", arguments)
    return tuple(map(int, re.findall(r"\b\d+\b", arguments))), tuple(x == "true" for x in flags)


def _variant(name: str, parts: int, shape: Shape, main: KernelLaunch) -> tuple[str, int]:
    """The name with whatever else decides the order, and the true number of partitions."""
    (numbers, flags), settings = _template(main.name), main.settings
    if name == "gemvx":
        x, y, _ = main.block
        threads, outputs = (x, y) if flags[2:3] == (True,) else (y, x)
        return f"gemvx {threads}x{outputs}" + " interleaved" * (settings > (1,)), parts
    if name == "gemvNSP":
        return f"gemvNSP {main.block[1]}x{main.block[0]}", parts
    if name in ("gemv2T", "gemv2N", "gemmSN_TN", "gemmSN_NN"):
        return f"{name} {'x'.join(map(str, numbers[:3]))}", parts
    if name == "dot":
        along_k = shape.layout[0] == "k" or shape.m == 1, shape.layout[1] == "k" or shape.n == 1
        return "dot" + " contiguous" * all(along_k), main.grid[0]
    if name == "sgemm_largek" and settings and settings[0] > round_up(ceil_div(shape.k, parts), 8):
        # It rounds k / parts down first, which can leave a few products to one more partition.
        is_short = settings[0] * (parts - 1) > shape.k - parts
        return name + (" short last" if is_short else " by 512" * (parts > 1)), parts
    if name.endswith("segment_k_on") and settings == (2, 0):
        return f"{name} halves", 2
    if "xmma" in name and len(settings) == 1 and 1 < settings[0] < parts:
        return f"{name} buffered", parts
    return name, parts


@cache
def _helper(name: str, has_bias: bool) -> str:
    """What a kernel that runs before or after the product adds to its name."""
    if "splitKreduce" in name:
        narrow = re.search(r"splitKreduce_kernel<\d+, \d+, \w+, __", name)
        adds_bias = has_bias and _template(name)[1][2:3] == (True,)
        return " + splitKreduce" + " 16-bit" * bool(narrow) + " with bias" * adds_bias
    if "execute_split_k" in name:
        return " + split_k"
    if "epilogue::" in name:
        return " + bias"
    return " + copied bias" if "at::native" in name and has_bias else ""
