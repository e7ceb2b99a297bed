"""From a request to a plan, and from a plan to something that runs it. Both are cached."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from emugpu.api.describe import describe
from emugpu.api.host import check_outputs, emulator_runner
from emugpu.api.operands import Operand
from emugpu.api.options import Options
from emugpu.api.request import Arrays, Request, without_vector_dims
from emugpu.backends import opencl
from emugpu.devices.files import as_device
from emugpu.errors import InvalidProblem, Unsupported
from emugpu.planners.dispatch import dispatch
from emugpu.plans.plan import Plan
from emugpu.problem.post_ops import Sum
from emugpu.problem.problem import Problem, label
from emugpu.problem.tensor import TensorDesc

Runner = Callable[[Arrays], Operand]
"""Runs one plan on the given arrays, and returns dst."""


def plan_problem(problem: Problem, options: Options) -> Plan:
    plan = dispatch(problem, as_device(options.device), options.impl, options.strategy)
    return for_backend(plan, options)


def for_backend(plan: Plan, options: Options) -> Plan:
    on_opencl = options.backend.partition(":")[0] == "opencl"
    if not on_opencl and options.backend != "emulator":
        raise InvalidProblem(
            f"unknown backend {options.backend!r}; "
            "expected 'emulator', 'opencl' or 'opencl:<index or name>'"
        )
    if on_opencl and options.check:
        raise Unsupported("checked mode runs on the emulator, not on OpenCL")
    if not on_opencl and options.resident_on is not None:
        raise InvalidProblem("the emulator cannot read pyopencl arrays; use backend='opencl'")
    if on_opencl:
        from emugpu.api.ranking import retarget

        return retarget(
            plan, opencl.identify(opencl.find_device(options.backend, options.resident_on))
        )
    return plan


def load(plan: Plan, options: Options) -> Runner:
    if options.backend == "emulator":
        runner = emulator_runner(plan, options.check)
    else:
        run = opencl.load(plan, opencl.find_device(options.backend, options.resident_on))

        def runner(arrays: Arrays) -> Operand:
            check_outputs(arrays)
            return run(arrays)

    if options.verbose:
        from emugpu.api.verbose import logged

        return logged(runner, plan)
    return runner


def describe_call(request: Request) -> Problem:
    """The problem of a call that is about to run, and so needs real data."""
    problem = describe(request)
    signatures = dict(request.operands)
    for name, signature in signatures.items():
        if isinstance(signature, TensorDesc) and not (name == "src" and request.window):
            raise InvalidProblem(f"{label(name)} is a TensorDesc, which has no data to run on")
    if any(isinstance(op, Sum) for op in request.post_ops) and not {"dst", "old"} & set(signatures):
        raise InvalidProblem("a Sum post-op reads out, so out must be given")
    return problem


@lru_cache(maxsize=512)
def prepare(request: Request, options: Options) -> Runner:
    return load(plan_problem(describe_call(request), options), options)


def returned(result: Operand, request: Request, out: Any) -> Any:
    if out is not None:
        return out
    return without_vector_dims(result, request.vectors) if True in request.vectors else result
