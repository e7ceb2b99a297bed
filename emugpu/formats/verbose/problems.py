"""Converts the fields of a verbose line to `Problem`s."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from emugpu.errors import InvalidProblem, Unsupported
from emugpu.formats.attributes import Sizes, dst_mask, masked
from emugpu.formats.verbose import layers
from emugpu.formats.verbose.attributes import read_attributes, read_items
from emugpu.formats.verbose.tensors import LoggedTensor, read_tensors
from emugpu.problem.problem import Problem, result_shape
from emugpu.problem.tensor import TensorDesc

_Operands = dict[str, TensorDesc]

_MNK = re.compile(r"(?:m?b(\d+))?m(\d+)n(\d+)k(\d+)")
_RUNTIME_MASKS = re.compile(r"runtime_dims_masks:(\d+):(\d+)")
_INNER_PRODUCT = re.compile(r"mb(\d+)_?((?:i[cdhw]\d+_?)+)oc(\d+)")


class RuntimeSizedProblem(NamedTuple):
    """A problem that was planned with run-time dims, and the same with the call's sizes."""

    declared: Problem
    problem: Problem


def sized(logged: Problem | RuntimeSizedProblem) -> Problem:
    return logged.problem if isinstance(logged, RuntimeSizedProblem) else logged


def read_call(
    primitive: str, call: str
) -> tuple[Sequence[Problem | RuntimeSizedProblem], list[str]]:
    """The GEMMs of a line, and notes on anything that had to be assumed.

    Raises `InvalidProblem` for a damaged line, and `Unsupported` for one that emugpu cannot run.
    """
    propagation, descriptors, attributes, *auxiliary, sizes = call.split(",")
    if "*" in sizes or ("-" in sizes and primitive != "convolution"):
        raise Unsupported("its sizes were given at run time, and the log does not hold them")
    if re.search(r"\d{20}", call):
        raise InvalidProblem("a number has 20 digits or more")
    notes: list[str] = []
    if primitive == "sdpa":
        return layers.attention(call, notes), notes
    if primitive == "convolution":
        return [layers.convolution(call, notes)], notes
    if primitive == "gated_mlp":
        return _gated_mlp(call)
    tensors, items = read_tensors(descriptors, notes), read_items(attributes)
    is_layer = primitive == "inner_product"
    if is_layer:
        operands = _inner_product(tensors, sizes, propagation, notes)
    else:
        operands = _matmul(tensors, sizes, notes)
    for name, item in (("src", "lda"), ("weights", "ldb")):
        if item in items:
            operands[name] = _with_leading_dimension(operands[name], items.pop(item)[0])
    attrs = read_attributes(items, operands, notes, _inner_product_mask if is_layer else None)
    problem = Problem(**operands, attrs=attrs, window=None)
    for word in " ".join(auxiliary).split():
        if (masks := _RUNTIME_MASKS.fullmatch(word)) is None or is_layer:
            notes.append(f"the field {word} is not used")
        elif any(bits := [int(mask) % 2**problem.dst.ndim for mask in masks.groups()]):
            return [
                RuntimeSizedProblem(_with_runtime_masks(problem, tensors, *bits), problem)
            ], notes
    return [problem], notes


def _gated_mlp(call: str) -> tuple[list[Problem | RuntimeSizedProblem], list[str]]:
    read = [read_call("matmul", each) for each in layers.gated_mlp_calls(call)]
    notes = ["a gated MLP counts as the three products that oneDNN runs for it"]
    return [x for found, _ in read for x in found], notes + [x for _, own in read for x in own]


def _inner_product_mask(tensor: str, mask: int) -> int:
    """The GEMM's mask for an inner product's, whose weights are N by K."""
    return 3 - mask if tensor == "weights" and mask in (1, 2) else mask


def _with_runtime_masks(
    problem: Problem, tensors: dict[str, LoggedTensor], src: int, weights: int
) -> Problem:
    dst = dst_mask(src, weights, problem.dst.ndim)
    dropout = problem.attrs.dropout
    return replace(
        problem,
        src=tensors["src"].desc(problem.src.shape, src),
        weights=tensors["wei"].desc(problem.weights.shape, weights),
        dst=tensors["dst"].desc(problem.dst.shape, dst),
        attrs=replace(problem.attrs, dropout=dropout and replace(dropout, mask=None)),
    )


def _matmul(tensors: dict[str, LoggedTensor], sizes: str, notes: list[str]) -> _Operands:
    src, weights, *logged_dst = _shapes(sizes)
    dst = result_shape(src, weights)
    if logged_dst not in ([], [dst]):
        raise InvalidProblem(f"in {sizes}, the result's shape does not follow from the other two")
    operands = {
        "src": tensors["src"].desc(src),
        "weights": tensors["wei"].desc(weights),
        "dst": tensors["dst"].desc(dst),
    }
    if bias := tensors.get("bia"):
        if bias.mask is None:
            notes.append("the log gives no bias shape; one value per column is assumed")
        mask = 1 << len(dst) - 1 if bias.mask is None else bias.mask
        operands["bias"] = TensorDesc(masked(dst, mask), bias.type)
    return operands


def _shapes(sizes: str) -> list[Sizes]:
    if old := _MNK.fullmatch(sizes):
        *batch, m, n, k = (int(size) for size in old.groups() if size is not None)
        return [(*batch, m, k), (*batch, k, n)]
    if re.fullmatch(r"\d+(?:x\d+)+(?::\d+(?:x\d+)+){1,2}", sizes):
        shapes = [tuple(map(int, shape.split("x"))) for shape in sizes.split(":")]
        if len(shapes[0]) == len(shapes[1]):
            return shapes
    raise InvalidProblem(f"malformed problem {sizes!r}")


def _inner_product(
    tensors: dict[str, LoggedTensor], sizes: str, propagation: str, notes: list[str]
) -> _Operands:
    found = _INNER_PRODUCT.fullmatch(sizes)
    if found is None:
        raise InvalidProblem(f"malformed problem {sizes!r}")
    rows, outputs = int(found[1]), int(found[3])
    inputs = math.prod(map(int, re.findall(r"\d+", found[2])))
    shapes = {"src": (rows, inputs), "wei": (outputs, inputs), "dst": (rows, outputs)}

    def matrix(name: str, transposed: bool = False) -> TensorDesc:
        """The tensor with every dim after the first folded into one."""
        logged, step = tensors[name], -1 if transposed else 1
        tag = "ba" if logged.tag.endswith("a") else "ab"
        return TensorDesc(shapes[name][::step], logged.type, tag=tag[::step])

    if propagation == "backward_data":
        return {"src": matrix("dst"), "weights": matrix("wei"), "dst": matrix("src")}
    if propagation == "backward_weights":
        if "bia" in tensors:
            notes.append("the bias's gradient is no product, and is left out")
        transposed = tensors["wei"].tag.endswith("a")
        a, b = ("src", "dst") if transposed else ("dst", "src")
        return {"src": matrix(a, True), "weights": matrix(b), "dst": matrix("wei", transposed)}
    operands = {"src": matrix("src"), "weights": matrix("wei", True), "dst": matrix("dst")}
    if "bia" in tensors:
        operands["bias"] = TensorDesc((1, outputs), tensors["bia"].type)
    return operands


def _with_leading_dimension(desc: TensorDesc, pitch: str) -> TensorDesc:
    if desc.ndim != 2 or not re.fullmatch(r"[0-9]+", pitch):
        raise InvalidProblem(f"malformed leading dimension {pitch!r}")
    strides = (int(pitch), 1) if desc.strides[-1] == 1 else (1, int(pitch))
    return TensorDesc(desc.shape, desc.type, strides)
