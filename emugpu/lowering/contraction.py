"""Lowers a two-operand einsum to a GEMM, by classifying its indices as b (batch), m, n or k."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from emugpu.errors import InvalidProblem
from emugpu.lowering.expression import Var
from emugpu.lowering.lowering import Indices, Lowering
from emugpu.lowering.subscripts import Subscripts, parse_subscripts
from emugpu.problem.tensor import MAX_RANK, Strided, format_shape

_MAX_BATCH_DIMS = MAX_RANK - 2


def lower_contraction(
    subscripts: str, operands: Mapping[str, Strided], in_output_order: bool = False
) -> Lowering:
    """Classify the indices, and order those of m and n so that the fewest bytes are copied."""
    lowering = _classify_indices(subscripts, operands["src"].shape, operands["weights"].shape)
    if in_output_order:
        return lowering

    def orders(indices: Indices, *names: str) -> list[Indices]:
        """The orders of indices to try: the output's, and that of each operand's memory."""
        found = [indices]
        for name in filter(operands.__contains__, names):
            steps = lowering.index_strides(name, operands[name])
            found.append(tuple(sorted(indices, key=lambda index: -abs(steps.get(index, 0)))))
        return list(dict.fromkeys(found))

    def cost(candidate: Lowering) -> tuple[int, int, int]:
        # The inputs come first: a copy can change their transposition, and with it the bits.
        copied = {name: candidate.fold(name, x).copied_bytes for name, x in operands.items()}
        return copied["src"], copied["weights"], sum(copied.values())

    pairs = itertools.product(
        orders(lowering.m, "src", "dst"), orders(lowering.n, "weights", "dst")
    )
    candidates = [replace(lowering, m=m, n=n) for m, n in pairs]
    return lowering if len(candidates) == 1 else min(candidates, key=cost)


def contraction_result(
    lowering: Lowering, dtype: np.dtype[Any], by_columns_too: bool = False
) -> Strided:
    """The result's layout: C order if the GEMM can write it directly, else (b, m, n) order."""
    dense = Strided.dense(lowering.shapes["dst"], dtype)
    matrix = lowering.fold("dst", dense)
    is_writable = by_columns_too or matrix.strides[-1] == dtype.itemsize or 1 in matrix.shape[-2:]
    return dense if matrix.copy_of is None and is_writable else lowering.result("bmn", dtype)


def _classify_indices(text: str, first: tuple[int, ...], second: tuple[int, ...]) -> Lowering:
    parsed = parse_subscripts(text, (len(first), len(second)))
    sizes = _sizes(parsed, first, second)
    variables = {name: Var(name) for name in sizes}
    kinds: dict[str, list[Var]] = {"b": [], "m": [], "n": []}
    for name in parsed.output:
        kind = "n" if name not in parsed.first else "b" if name in parsed.second else "m"
        kinds[kind].append(variables[name])
    if len(kinds["b"]) > _MAX_BATCH_DIMS:
        raise InvalidProblem(
            f"{len(kinds['b'])} indices are in both operands and the output; "
            f"expected at most {_MAX_BATCH_DIMS}"
        )
    return Lowering(
        sizes={variables[name]: size for name, size in sizes.items()},
        b=tuple(kinds["b"]),
        m=tuple(kinds["m"]),
        n=tuple(kinds["n"]),
        k=tuple(index for name, index in variables.items() if name not in parsed.output),
        axes={
            tensor: tuple((variables[name],) for name in term)
            for tensor, term in zip(("src", "weights", "dst"), parsed, strict=True)
        },
        shapes={
            "src": first,
            "weights": second,
            "dst": tuple(map(sizes.__getitem__, parsed.output)),
        },
    )


def _sizes(parsed: Subscripts, first: tuple[int, ...], second: tuple[int, ...]) -> dict[str, int]:
    """Each index's size, in order of first mention. A size of 1 broadcasts, as in NumPy."""
    sizes: dict[str, int] = {}
    for term, shape in ((parsed.first, first), (parsed.second, second)):
        own: dict[str, int] = {}
        for name, size in zip(term, shape, strict=True):
            known = sizes.get(name, 1)
            if own.setdefault(name, size) != size or (known != size and 1 not in (known, size)):
                index = "a dim of '...'" if name.startswith(".") else f"the index {name!r}"
                raise InvalidProblem(
                    f"sizes disagree: {index} is both {known if own[name] == size else own[name]} "
                    f"and {size}, in operands of shapes {format_shape(first)} "
                    f"and {format_shape(second)}"
                )
            sizes[name] = known if size == 1 else size
    return sizes
