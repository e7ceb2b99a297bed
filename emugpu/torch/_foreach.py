"""The `_foreach` operators whose CUDA kernel is not a loop over the operator for one tensor."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from emugpu.backends.cpu import load_rows
from emugpu.planning.aten import foreach
from emugpu.planning.aten.card import Card
from emugpu.torch._calls import FLOATS, Adapter, PlannedCall, is_dense, strided, tensors_in
from emugpu.torch._elementwise import formula_adapter


def _norm(card: Card, outputs: Any, x: Any, order: int = 2, dtype: Any = None) -> PlannedCall:
    whole, rest = divmod(x.numel(), foreach.CHUNK)
    plan_sums = partial(foreach.plan_chunk_sums, strided(x), x.numel(), order)
    parts = [(0, whole, foreach.CHUNK), (whole, 1, rest)]
    parts_run = [(at, load_rows(plan_sums(*shape)).run) for at, *shape in parts if all(shape)]
    chunks = whole + (rest > 0)
    finish = load_rows(foreach.plan_norm_of_chunks(strided(outputs[0]).type, order, chunks)).run

    def run(out: Any, x: Any) -> None:
        sums = x.new_empty(chunks, dtype=torch.float32)
        for at, add_up in parts_run:
            add_up(sums[at:].data_ptr(), x.data_ptr() + at * foreach.CHUNK * x.itemsize)
        finish(out.data_ptr(), sums.data_ptr())

    return PlannedCall(run, card.evidence)


def _cpu_norm(x: Any, order: int = 2, dtype: Any = None) -> Any:
    return torch.linalg.vector_norm(x, order, dtype=dtype)


_DIV, _POW = (formula_adapter(foreach.div), torch.div), (formula_adapter(foreach.power), torch.pow)

KERNELS: dict[str, tuple[Adapter, Callable[..., Any]]] = {
    **dict.fromkeys(["_foreach_div.ScalarList", "_foreach_div_.ScalarList"], _DIV),
    **dict.fromkeys(["_foreach_pow.Scalar", "_foreach_pow_.Scalar"], _POW),
    **dict.fromkeys(["_foreach_pow.ScalarList", "_foreach_pow_.ScalarList"], _POW),
    "_foreach_pow.ScalarAndTensor": _POW,
    "_foreach_norm.Scalar": (_norm, _cpu_norm),
}
"""The adapter for one tensor of the list, and the CPU's operator."""


def calls_of_one_kernel(overload: str, args: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    """The arguments for each tensor. There are none where CUDA loops as the CPU does."""
    if overload not in KERNELS or not (tensors := tensors_in(args)):
        return []
    if overload == "_foreach_norm.Scalar" and args[1:] and args[1] not in (1, 2):
        return []
    if tensors[0].dtype not in FLOATS or not all(_suits(x, tensors[0].dtype) for x in tensors):
        return []
    lists = [x if isinstance(x, list) else [x] * len(tensors) for x in args]
    return list(zip(*lists, strict=True)) if all(len(x) == len(tensors) for x in lists) else []


def _suits(x: Any, dtype: Any) -> bool:
    return x.dtype == dtype and is_dense(x)
