"""Assertions that a plan has no hazard, and that its predicted time is within a budget."""

from __future__ import annotations

import numbers
from collections import Counter
from collections.abc import Mapping
from typing import Any

from emugpu.errors import InvalidProblem
from emugpu.float_mode import in_default_float_mode
from emugpu.planning.prediction import predict
from emugpu.plans.plan import Plan
from emugpu.quantities import duration
from emugpu.reports.slow_kernels import slow_because


def assert_no_hazards(plan: Plan) -> None:
    """Fail if oneDNN's real kernel would get the plan's problem wrong."""
    __tracebackhide__ = True
    if plan.hazards:
        raise AssertionError("\n".join(_hazards(plan)))


def assert_within_budget(plan: Plan, *, budget_ms: float) -> None:
    """Fail if the plan's predicted time is over the budget. Nothing runs."""
    __tracebackhide__ = True
    if violations := _overrun([(plan, 1)], budget_ms):
        raise AssertionError(violations[0])


class PlanLog:
    """The plans that one test ran."""

    def __init__(self) -> None:
        self._plans: dict[int, Plan] = {}
        self._calls: Counter[int] = Counter()

    def add(self, plan: Plan) -> None:
        if plan.impl in ("triton", "guess"):
            return  # one `tl.dot`, or an order that the probe tries, is not a launch on a GPU
        self._plans[id(plan)] = plan
        self._calls[id(plan)] += 1

    def violations(self, limits: Mapping[str, Any]) -> list[str]:
        """A message for each broken limit. `limits` has the `emugpu` marker's keywords."""
        for name in limits.keys() - {"fail_on_hazard", "budget_ms", "race_seeds"}:
            return [
                f"the emugpu marker takes race_seeds=, fail_on_hazard= and budget_ms=, not {name}"
            ]
        found = []
        if limits.get("fail_on_hazard"):
            found += [line for plan in self._plans.values() for line in _hazards(plan)]
        if limits.get("budget_ms") is not None:
            runs = [(plan, self._calls[key]) for key, plan in self._plans.items()]
            try:
                found += _overrun(runs, limits["budget_ms"])
            except InvalidProblem as error:
                found.append(str(error))
        return list(dict.fromkeys(found))


def _hazards(plan: Plan) -> list[str]:
    return [f"{plan.problem} on {plan.device.name} has the hazard {h}" for h in plan.hazards]


@in_default_float_mode
def _overrun(runs: list[tuple[Plan, int]], budget_ms: float) -> list[str]:
    if not isinstance(budget_ms, numbers.Real) or not budget_ms >= 0:
        raise InvalidProblem(f"budget_ms is {budget_ms!r}; expected a number of at least 0")
    if not runs:
        return ["the test has a budget, but made no emugpu call"]
    predictions = [(predict(plan), plan, calls) for plan, calls in runs]
    total_ms = sum(prediction.seconds * calls for prediction, _, calls in predictions) * 1e3
    if total_ms <= budget_ms:
        return []
    largest, plan, calls = max(predictions, key=lambda entry: entry[0].seconds * entry[2])
    slow = slow_because(plan)
    label = "" if all(entry[0].calibrated for entry in predictions) else " (uncalibrated)"
    return [
        f"the predicted time{label} is {duration(total_ms / 1e3)}, "
        f"over the budget of {duration(budget_ms / 1e3)}; "
        f"{duration(largest.seconds * calls)} of it is {calls} x {plan.problem} "
        f"by {plan.impl} on {plan.target.name}" + (f". {slow}" if slow else "")
    ]
