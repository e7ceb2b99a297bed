"""`emugpu.plan`, and the public `Plan` that it returns."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from emugpu.api.describe import describe, require_data
from emugpu.api.execution import (
    Prepared,
    for_backend,
    own_plan,
    prepare,
    prepare_plan,
    returned,
)
from emugpu.api.host import host_runner, load_passes
from emugpu.api.options import Options, resolve_options, split_options
from emugpu.api.plan_arguments import require_like, with_known_values
from emugpu.api.request import Arrays, Request, collect, scalar_values
from emugpu.backends import checked
from emugpu.errors import InvalidProblem, Unsupported
from emugpu.float_mode import DefaultFloatMode, in_default_float_mode
from emugpu.model.breakdown import Prediction
from emugpu.planning.entry import plan_for, with_sizes
from emugpu.planning.prediction import predict
from emugpu.plans import plan as base
from emugpu.plans.counts import Counts
from emugpu.problem.problem import Problem, copied, with_values
from emugpu.problem.tensor import TensorDesc
from emugpu.reports.plan_report import plan_text


@dataclass(frozen=True, repr=False)
class Plan(base.Plan):
    """What runs for one problem on one device, and why. Made by `emugpu.plan`."""

    backend: str = "emulator"
    checked: bool = False
    requested_impl: str | None = None

    @in_default_float_mode
    def run(self, src: Any, weights: Any, **options: Any) -> Any:
        """Run on data, given under `matmul`'s keywords. Operands must be as they were planned.

        Scalars, and post-ops without operands, may be left out: the plan knows them.
        """
        request, arrays, choices = self._bind(src, weights, options)
        result = prepare(_prepare_run, request, choices, self._without_values).run(arrays)
        return returned(result, options.get("out"))

    @in_default_float_mode
    def count(self, src: Any, weights: Any, **options: Any) -> Counts:
        """Run in checked mode, and return what it counted. Pass `out` to keep the result."""
        request, arrays, choices = self._bind(src, weights, options | {"backend": "emulator"})
        bound, counted = _on_data(self._without_values, request), []
        if choices.resident_on is not None:
            raise InvalidProblem("the emulator cannot read pyopencl arrays; pass NumPy ones")
        count = load_passes(bound, checked.load)
        run = host_runner(bound.problem, lambda x: counted.append(count(x)))
        returned(run(arrays), options.get("out"))
        return counted[0]

    @in_default_float_mode
    def predict(self) -> Prediction:
        """The time on `target`, from the model. Nothing runs."""
        return predict(self)

    @cached_property
    def _without_values(self) -> Plan:
        """The plan without its scalars' values. It is the cache key, so they can change freely."""
        return copied(self, problem=with_values(self.problem, {}))

    def _bind(
        self, src: Any, weights: Any, given: dict[str, Any]
    ) -> tuple[Request, Arrays, Options]:
        data, choices = split_options("run", given)
        for name in ("device", "impl", "strategy"):
            if choices.pop(name, None) is not None:
                raise InvalidProblem(f"{name} is fixed by the plan; make another plan to change it")
        request, arrays = collect(
            src, weights, **with_known_values(self.problem, data, src, weights)
        )
        backend, check = choices.get("backend") or self.backend, choices.get("check", self.checked)
        return request, arrays, resolve_options(arrays, self.device, backend, check=check)

    def __hash__(self) -> int:
        return hash((self.impl, self.problem.src.shape, self.problem.dst.shape))

    def __str__(self) -> str:
        return plan_text(self)

    def __repr__(self) -> str:
        return f"<Plan: {self.problem} by {self.impl} on {self.device.name}>"


def plan(src: Any, weights: Any, **options: Any) -> Plan:
    """Plan `matmul(src, weights, **options)`. Each operand is an array or a `TensorDesc`."""
    data, choices = split_options("plan", options)
    with DefaultFloatMode():
        request, arrays = collect(src, weights, **data)
        found: Plan = prepare(_prepare_plan, request, resolve_options(arrays, **choices))
        if not request.extras.scalars:
            return found
        problem = with_values(found.problem, scalar_values(arrays))
    return copied(found, problem=problem, _without_values=found)


def public_plan(problem: Problem, options: Options) -> Plan:
    """What `emugpu.plan` returns, for tools that hold a `Problem` already."""
    inner = for_backend(own_plan(problem, options), options)
    parts = {field.name: getattr(inner, field.name) for field in fields(inner)}
    return Plan(
        **parts, backend=options.backend, checked=options.check, requested_impl=options.impl
    )


@in_default_float_mode
def check_options(options: Options) -> None:
    """Raise now for a misspelt device, back end or implementation, not at the first product."""
    one = TensorDesc((1, 1), "f32")
    if isinstance(options.strategy, str):  # a named strategy may exist only for other types
        fields_ = [part for part in options.strategy.split(",") if "=" in part]
        options = options._replace(strategy=",".join(fields_) or None)
    try:
        public_plan(Problem(one, one, one), options)
    except Unsupported:
        public_plan(Problem(one, one, one), options._replace(impl=None, strategy=None))


def _prepare_plan(request: Request, options: Options) -> Plan:
    return public_plan(describe(request), options)


def _prepare_run(request: Request, options: Options, plan: Plan) -> Prepared:
    bound = _on_data(plan, request)
    # A plan that was made for OpenCL has its hardware's tiles, unless it had to be made again.
    same_hardware = options.backend == plan.backend and options.resident_on is None
    retargeted = same_hardware and bound is plan
    return prepare_plan(bound, options, request.vectors, already_retargeted=retargeted)


def _on_data(plan: Plan, request: Request) -> base.Plan:
    """The plan itself if the data is exactly what was planned for, and otherwise a new plan.

    A library's choice of kernel also depends on leading dimensions, and on the scalars' kinds.
    """
    at_run_time = {name for name, x in plan.problem.attrs.params().items() if x.scalar is None}
    scalars = tuple(pair for pair in request.extras.scalars if pair[0] not in at_run_time)
    problem = describe(request._replace(extras=request.extras._replace(scalars=scalars)))
    require_data(request)
    require_like(plan.problem, problem)
    if plan.problem.has_runtime_dims:
        return with_sizes(plan, problem)
    if problem == plan.problem:
        return plan
    return plan_for(problem, plan.device, plan.requested_impl, plan.requested)
