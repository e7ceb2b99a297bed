"""`plan`, and the plan that users hold."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from emugpu.api.describe import describe
from emugpu.api.execution import Runner, describe_call, for_backend, load, plan_problem, returned
from emugpu.api.host import host_runner
from emugpu.api.likeness import require_like
from emugpu.api.matmul import split_options
from emugpu.api.options import Options, resolve_options
from emugpu.api.request import Arrays, Request, collect
from emugpu.backends.checked import run_checked
from emugpu.errors import InvalidProblem
from emugpu.planners.dispatch import replan
from emugpu.plans import plan as planning
from emugpu.plans.counts import Counts
from emugpu.problem.post_ops import Dropout, operand_of
from emugpu.problem.problem import Problem
from emugpu.reports.plan_report import plan_text

if TYPE_CHECKING:
    from emugpu.model import Prediction


@dataclass(frozen=True, repr=False)
class Plan(planning.Plan):
    """What runs for one problem on one device, and why. Made by `emugpu.plan`."""

    backend: str = "emulator"
    checked: bool = False

    def run(self, src: Any, weights: Any, **options: Any) -> Any:
        """Run on data, given under `matmul`'s keywords. A missing or unlike operand is an error.

        Scalars, and post-ops without operands, may be left out: the plan knows them.
        """
        request, arrays, choices = self._bind(src, weights, options)
        return returned(_runner(self, request, choices)(arrays), request, options.get("out"))

    def count(self, src: Any, weights: Any, **options: Any) -> Counts:
        """Run in checked mode, and return what it counted. Pass `out` to keep the result."""
        request, arrays, choices = self._bind(src, weights, options | {"backend": "emulator"})
        concrete, counted = _concrete(self, request, choices), []
        host_runner(concrete.problem.dst, lambda x: counted.append(run_checked(concrete, x)))(
            arrays
        )
        return counted[0]

    def predict(self) -> Prediction:
        """The time on `target`, from the model. Nothing runs."""
        from emugpu.model import predict

        return predict(self)

    def _bind(
        self, src: Any, weights: Any, given: dict[str, Any]
    ) -> tuple[Request, Arrays, Options]:
        data, choices = split_options("run", given)
        for name in ("device", "impl", "strategy"):
            if choices.pop(name, None) is not None:
                raise InvalidProblem(f"{name} is fixed by the plan; make another plan to change it")
        request, arrays = collect(src, weights, **_with_known_values(self.problem, data))
        options = resolve_options(
            arrays,
            self.device,
            choices.get("backend") or self.backend,
            self.impl,
            self.strategy if self.forced else None,
            choices.get("check", self.checked),
        )
        return request, arrays, options

    def __hash__(self) -> int:
        return hash((self.impl, self.problem.src.shape, self.problem.dst.shape))

    def __str__(self) -> str:
        return plan_text(self)

    def __repr__(self) -> str:
        return f"<Plan: {self.problem} by {self.impl} on {self.device.name}>"


def plan(src: Any, weights: Any, **options: Any) -> Plan:
    """Plan `matmul(src, weights, **options)`. Each operand is an array or a `TensorDesc`."""
    data, choices = split_options("plan", options)
    request, arrays = collect(src, weights, **data)
    return public_plan(describe(request), resolve_options(arrays, **choices))


def public_plan(problem: Problem, options: Options) -> Plan:
    inner = plan_problem(problem, options)
    parts = {field.name: getattr(inner, field.name) for field in fields(inner)}
    return Plan(**parts, backend=options.backend, checked=options.check)


def _with_known_values(problem: Problem, data: dict[str, Any]) -> dict[str, Any]:
    attrs = problem.attrs
    known: dict[str, Any] = {"dtype": problem.dst.type}
    if all(operand_of(op) is None for op in attrs.post_ops):
        known["post_ops"] = attrs.post_ops
    if attrs.dropout is not None:
        known["dropout"] = Dropout(attrs.dropout.p, attrs.dropout.seed)
    for name, param in attrs.params().items():
        if param.value is not None and name == "output_scale":
            known[name] = param.value
        elif param.value is not None:
            tensor, kind = name.split("_", 1)
            known.setdefault(f"{kind}s", {})[tensor] = param.value
    for name, value in data.items():
        if isinstance(value, dict) and name in known:
            known[name] = known[name] | value
        elif value is not None:
            known[name] = value
    return known


def _concrete(plan: Plan, request: Request, options: Options) -> planning.Plan:
    """The plan, with the sizes, strides and scalars of the data at hand."""
    problem = describe_call(request)
    require_like(plan.problem, problem)
    if plan.problem.has_runtime_dims:
        return for_backend(replan(plan, problem), options)
    fresh = plan_problem(problem, options)
    if options.backend != "emulator" or plan.backend != "emulator":
        return fresh
    return replace(fresh, strategy=plan.strategy, launches=plan.launches)


@lru_cache(maxsize=256)
def _runner(plan: Plan, request: Request, options: Options) -> Runner:
    return load(_concrete(plan, request, options), options)
