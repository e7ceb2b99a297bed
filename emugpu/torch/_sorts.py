"""The adapters of `sort` and `topk`."""

from __future__ import annotations

from typing import Any

from emugpu.backends.cpu.engine.line_sorts import SortProgram
from emugpu.planning.aten.card import Card
from emugpu.planning.aten.sort import plan_sort, plan_topk
from emugpu.plans.line_plans import SortPlan
from emugpu.torch._calls import INPUT_TYPES, Adapter, NotEmulated, PlannedCall, strided


def _planned(card: Card, plan: SortPlan) -> PlannedCall:
    if plan.type not in INPUT_TYPES:
        raise NotEmulated(f"{plan.type} is not supported")
    sort = SortProgram(plan).run

    def run(values: Any, indices: Any, x: Any) -> None:
        if not sort(values.data_ptr(), indices.data_ptr(), x.data_ptr()):
            raise NotEmulated("the GPU's order of NaNs is not known")

    return PlannedCall(run, card.evidence)


def _sort(
    card: Card,
    outputs: Any,
    x: Any,
    *,
    stable: bool | None,
    dim: int = -1,
    descending: bool = False,
) -> PlannedCall | None:
    if not x.numel():
        return None
    values, indices = map(strided, outputs)
    return _planned(card, plan_sort(values, indices, strided(x), dim, descending, bool(stable)))


def _topk(
    card: Card,
    outputs: Any,
    x: Any,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
) -> PlannedCall | None:
    if not (k and x.numel()):
        return None
    values, indices = map(strided, outputs)
    return _planned(card, plan_topk(values, indices, strided(x), k, dim, largest, sorted))


ADAPTERS: dict[str, Adapter] = {"sort.stable": _sort, "topk": _topk}
