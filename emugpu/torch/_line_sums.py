"""The adapters of `cumsum`, and of the operators that add at indices."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from emugpu.backends.cpu.engine.line_sums import ScanProgram, ScatterProgram
from emugpu.planning.aten.card import Card
from emugpu.planning.aten.scan import plan_cumsum, why_it_varies
from emugpu.planning.aten.scatter import REPEATED_INDEX, plan_index_add, plan_scatter_add
from emugpu.plans.line_plans import ScatterPlan
from emugpu.torch._calls import Adapter, NotEmulated, PlannedCall, strided
from emugpu.torch._elementwise import is_rounded

_DETERMINISTIC = "the order of PyTorch's deterministic kernel is not known"
_NO_ATOMICS = "PyTorch's deterministic kernel was not recorded, and is assumed to add as IEEE does"


def _cumsum(card: Card, outputs: Any, x: Any, dim: int, dtype: Any = None) -> PlannedCall | None:
    (output,) = outputs
    if not is_rounded(output):
        return None
    plan = plan_cumsum(strided(output), strided(x.to(output.dtype)), dim)
    if not plan.lines.others and torch.are_deterministic_algorithms_enabled():
        raise NotEmulated(_DETERMINISTIC)
    scan = ScanProgram(plan).run

    def run(out: Any, x: Any) -> None:
        values = x.to(out.dtype)
        scan(out.data_ptr(), values.data_ptr())

    return PlannedCall(run, card.evidence, why_it_varies(plan))


def _scatter_adapter(planner: Callable[..., ScatterPlan]) -> Adapter:
    def adapt(
        card: Card, outputs: Any, x: Any, dim: int, index: Any, source: Any, alpha: float = 1
    ) -> PlannedCall | None:
        if not index.numel() or not is_rounded(outputs[0]):
            return None
        plan = planner(strided(outputs[0]), dim, strided(index.long()), strided(source), alpha)
        evidence, is_atomic = card.evidence, not torch.are_deterministic_algorithms_enabled()
        if not is_atomic:
            plan = replace(plan, flushes=False, in_pairs=False)
            evidence = evidence.weakened("assumed", _NO_ATOMICS)
        add = ScatterProgram(plan).run

        def run(out: Any, x: Any, index: Any, source: Any) -> str | None:
            out.copy_(x)
            indices = index.long()
            try:
                repeats = add(out.data_ptr(), indices.data_ptr(), source.data_ptr())
            except IndexError as error:
                raise NotEmulated(str(error)) from None
            if repeats and not is_atomic:
                raise NotEmulated(_DETERMINISTIC)
            return REPEATED_INDEX if repeats else None

        return PlannedCall(run, evidence)

    return adapt


def _index_put(card: Card, outputs: Any, x: Any, indices: Any, *_: Any) -> None:
    """It accumulates. An element that gains one term is rounded once, on a CPU too."""
    if x.numel() and (x.is_floating_point() or x.is_complex()):
        # Give each term a number, and see whether it is still there after all are written.
        scratch = x.new_empty(x.shape, dtype=torch.int64)
        shape = torch.ops.aten.index(scratch, indices).shape
        numbers = torch.arange(shape.numel(), device="cpu").view(shape)
        torch.ops.aten.index_put_(scratch, indices, numbers)
        if not torch.equal(torch.ops.aten.index(scratch, indices), numbers):
            raise NotEmulated("an index repeats, and the GPU's order for that is not known")


ADAPTERS: dict[str, Adapter] = {
    "cumsum": _cumsum,
    "index_add": _scatter_adapter(plan_index_add),
    "scatter_add": _scatter_adapter(plan_scatter_add),
    "_index_put_impl_": _index_put,
}
