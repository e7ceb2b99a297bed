"""Make the table of cuDNN's recorded kernels, and fit to it the rule for all other layers.

python -m recorder.fit_convolutions [RECORDING.jsonl ...]

The recordings are those of `recorder.convolutions`. Without them, only the rule is made again.
"""

from __future__ import annotations

import argparse
import json
import math
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from emugpu.planning.cublas import cudnn_choice
from emugpu.planning.cublas.cudnn_choice import TYPES, Choice, Layer
from emugpu.planning.cublas.cudnn_kernels import KERNELS

_HEADER = """\
# The kernel that cuDNN is likely to run, and its split-K partitions. recorder/fit_convolutions.py
# fits this to h200_kernels.npz, and planning/cublas/cudnn_choice.py defines the quantities.
"""
_QUANTITIES = (*Layer._fields[2:], "rows", "results", "k", "products", "rows_per_output")
_QUANTITIES += ("inputs_mod_64", "pixels_mod_8")
_COST_OF_LEAF = 2.5  # a condition stays if it puts more layers than this right
_WORTH_OF_NAME = 0.05  # of the right kernel, beside the right bits

_HELPERS = "nchwToNhwc|nhwcToNchw|AddPadding|convertTensor|init_device_workspace|precompute_ind"
_FAMILIES = {
    "fft": "fft",
    "implicit_convolve": "implicit_convolve_sgemm",
    "precomputed_convolve": "precomputed_convolve_sgemm",
    "grouped_direct": "conv2d_grouped_direct",
    "common_engine": "convolve_common_engine_NHWC",
    "ffma": "sm80_xmma_ffma",
    "first_layer": "sm90_xmma_first_layer",
    r"wo_smem.*tilesize\d+x\d+x64": "sm80_xmma_wo_smem_k64",
    "wo_smem": "sm80_xmma_wo_smem",
    r"tilesize\d+x\d+x(\d+).*segment_k_on": r"sm90_xmma_k\1_segment_k",
    r"(sm\d0)_xmma_fprop.*tilesize\d+x\d+x(\d+)": r"\1_xmma_k\2",
    r"fprop_optimized_\w+?_\d+x\d+_(\d+)x": r"cutlass_fprop_k\1",
    "s1688gemm_b?f16": "cublas_s1688gemm",
    "gemm|nvjet": "cublas_gemm",
}


def layer_of(case: list[Any]) -> Layer:
    type_, channels_last, batch, inputs, outputs, side, kernel, stride = case
    pixels = (side // stride) ** 2
    return Layer(type_, channels_last, batch, inputs, outputs, pixels, kernel**2, stride)


def choice_of(layer: Layer, launches: list[list[Any]]) -> Choice:
    """The family and the split-K that a call's launches show."""
    main = [each for each in launches if not re.search(_HELPERS, each[0])]
    names, depth, reduces = " ".join(x[0] for x in main), main[0][1][2], main[-1][3]
    matches = ((re.search(pattern, names), name) for pattern, name in _FAMILIES.items())
    name = next((found.expand(name) for found, name in matches if found), "other")
    is_16_bit = layer.type in ("f16", "bf16")
    if name == "sm80_xmma_k64" and not (is_16_bit and depth > 3):
        return Choice(name, depth)
    if name == "sm80_xmma_k64" or (is_16_bit and "tf32" in names):
        return Choice("other")
    if reduces:
        return Choice(name + "_narrow" * bool(re.search("tensorop_b?f16_s", names)), reduces)
    if name.startswith("cublas") and "cutlass" in names and layer.batch == 1 and depth > 1:
        return Choice(name + "_serial" * is_16_bit, depth)
    return Choice(name)


def write_table(lines: Iterable[dict[str, Any]]) -> None:
    names, columns = sorted(KERNELS), set()
    for line in lines:
        layer = layer_of(line["case"])
        kernel, parts = choice_of(layer, line["kernels"])
        columns.add((TYPES.index(layer.type), *layer[1:], names.index(kernel), parts))
    # With the batch last, neighbours are alike and compress well.
    table = np.array(sorted(columns, key=lambda x: (x[:2], x[3:8], x[2])), np.int32).T.copy()
    np.savez_compressed(cudnn_choice.RECORDED, names=names, table=table)


@cache
def _order(choice: Choice, type_: str, inputs: int, taps: int) -> object:
    """What is equal for two choices only if they give the same bits."""
    kernel, side = KERNELS[choice.kernel], math.isqrt(taps)
    found = kernel.arithmetic(type_, inputs, (1, side, side), choice.parts)
    return choice if kernel.unknown else found


def _worth(guess: Choice, layer: Layer, choice: Choice) -> float:
    one, other = (_order(x, layer.type, layer.inputs, layer.taps) for x in (guess, choice))
    return (one == other) + _WORTH_OF_NAME * (guess == choice)


class _Tree(NamedTuple):
    """Either an `outcome`, or the `lines` of a list of conditions."""

    score: float
    outcome: str
    lines: tuple[str, ...] = ()

    def under(self, condition: str) -> Iterator[str]:
        yield f"{condition}: {self.outcome}".rstrip()
        yield from ("  " + line for line in self.lines)


def _grown(values: np.ndarray, worth: np.ndarray, outcomes: list[str]) -> _Tree:
    """A pruned decision tree. `worth` has a row for each layer, and a column for each outcome."""
    totals = worth.sum(axis=0)
    leaf = _Tree(totals.max() - _COST_OF_LEAF, outcomes[totals.argmax()])
    if worth.max(axis=1).sum() - totals.max() <= _COST_OF_LEAF:
        return leaf
    _, quantity, limit = max(_best_limit(values[:, i], worth, i) for i in range(values.shape[1]))
    is_less = values[:, quantity] < limit
    less, rest = (_grown(values[x], worth[x], outcomes) for x in (is_less, ~is_less))
    others = rest.lines or rest.under("else")
    lines = (*less.under(f"{_QUANTITIES[quantity]} < {limit}"), *others)
    return max(leaf, _Tree(less.score + rest.score, "", lines), key=lambda x: round(x.score, 6))


def _best_limit(values: np.ndarray, worth: np.ndarray, quantity: int) -> tuple[float, int, int]:
    """The threshold that leaves the least variance on its two sides."""
    order = np.argsort(values, kind="stable")
    values, sums = values[order], worth[order].cumsum(axis=0)
    counts = np.flatnonzero(np.diff(values)) + 1
    if not len(counts):
        return 0.0, quantity, 0
    less = sums[counts - 1]
    gains = (less**2).sum(1) / counts + ((sums[-1] - less) ** 2).sum(1) / (len(values) - counts)
    count = counts[gains.round(6).argmax()]
    low, high = values[count - 1 : count + 1].tolist()
    return round(gains.max(), 6), quantity, max(math.isqrt(low * high), low + 1)


def fitted_rule(recorded: list[tuple[Layer, Choice]]) -> str:
    groups: dict[str, list[tuple[Layer, Choice]]] = {}
    for layer, choice in recorded:
        groups.setdefault(layer.heading, []).append((layer, choice))
    lines: list[str] = []
    for heading, some in sorted(groups.items()):
        choices = sorted({choice for _, choice in some})
        values = np.array([[getattr(layer, x) for x in _QUANTITIES] for layer, _ in some])
        worth = np.array([[_worth(guess, *each) for guess in choices] for each in some])
        outcomes = [kernel + f" {parts}" * (parts > 1) for kernel, parts in choices]
        lines += _grown(values, worth, outcomes).under(heading)
    return _HEADER + "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, nargs="*")
    if files := parser.parse_args().recordings:
        write_table(json.loads(line) for file in files for line in file.read_text().splitlines())
    cudnn_choice.RULE.write_text(fitted_rule(list(cudnn_choice.recorded_choices())))


if __name__ == "__main__":
    main()
