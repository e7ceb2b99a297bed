"""The one way from a request to something that runs: describe, plan, load. It has the one cache."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from emugpu.api.describe import describe, require_data
from emugpu.api.host import check_outputs, emulator_runner, host_runner, load_passes
from emugpu.api.observers import Runner, observed
from emugpu.api.operands import Operand
from emugpu.api.options import Options, resolve_options
from emugpu.api.request import Arrays, Request, as_race_seed, collect, without_vector_dims
from emugpu.backends import opencl
from emugpu.devices.device import Device
from emugpu.devices.files import DeviceLike, as_device
from emugpu.errors import InvalidProblem, Unsupported
from emugpu.planning.entry import for_opencl, plan_for, with_layout
from emugpu.planning.instructions import plan_arithmetic
from emugpu.planning.opencl.kernels import with_kernel
from emugpu.planning.strategy_names import read_strategy
from emugpu.plans.arithmetic import Arithmetic
from emugpu.plans.plan import Plan
from emugpu.problem.packed import Packed
from emugpu.problem.problem import Problem


class Prepared(NamedTuple):
    """A plan for the emulated GPU, and the function that carries it out on a call's arrays."""

    plan: Plan
    run: Runner


@lru_cache(maxsize=4096)
def prepare(make: Callable[..., Any], *arguments: Hashable) -> Any:
    """`make(*arguments)`, cached. Every plan and runner that is kept between calls is kept here."""
    return make(*arguments)


def prepare_product(request: Request, options: Options) -> Prepared:
    problem = describe(request)
    require_data(request)
    return prepare_plan(own_plan(problem, options), options, request.vectors)


def run_arithmetic(
    impl: str,
    arithmetic_of: Callable[[Problem, Device], Arithmetic],
    src: Any,
    weights: Any,
    device: DeviceLike,
    backend: str | None,
    **keywords: Any,
) -> Any:
    """Like `matmul`, with the caller's arithmetic in place of a library's.

    `arithmetic_of` is part of the cache key, so it must compare equal from call to call.
    """
    request, arrays = collect(src, weights, **keywords)
    options = resolve_options(arrays, device, backend)
    return prepare(_prepare_arithmetic, request, options, impl, arithmetic_of).run(arrays)


def _prepare_arithmetic(
    request: Request,
    options: Options,
    impl: str,
    arithmetic_of: Callable[[Problem, Device], Arithmetic],
) -> Prepared:
    problem, device = describe(request), as_device(options.device)
    require_data(request)
    plan = plan_arithmetic(problem, device, impl, arithmetic_of(problem, device))
    return prepare_plan(plan, options, request.vectors)


def prepare_plan(
    plan: Plan,
    options: Options,
    vectors: tuple[bool, bool] = (False, False),
    layout: Problem | None = None,
    already_retargeted: bool = False,
) -> Prepared:
    """Load a plan on the back end.

    `vectors` says whether src and the weights were 1-D. `layout` describes the arrays that the
    runner will get, if they are laid out differently from the plan's problem.
    """
    to_load = plan if layout is None else with_layout(plan, layout)
    to_load = to_load if already_retargeted else for_backend(to_load, options)
    run = observed(load(to_load, options), plan)
    if True not in vectors:
        return Prepared(plan, run)
    return Prepared(plan, lambda arrays: without_vector_dims(run(arrays), vectors))


def own_plan(problem: Problem, options: Options) -> Plan:
    """The problem's plan on the options' device, whichever back end will run it."""
    if options.race_seed and problem.attrs.race_seed is None:
        seed = race_seed_in(options.race_seed)
        problem = replace(problem, attrs=replace(problem.attrs, race_seed=seed))
    strategy = options.strategy
    if isinstance(strategy, str):
        usual = own_plan(problem, options._replace(strategy=None))
        strategy = read_strategy(strategy, for_backend(usual, options))
    return plan_for(problem, as_device(options.device), options.impl, strategy)


def for_backend(plan: Plan, options: Options) -> Plan:
    """The plan with the tiles and the kernel of the hardware that will run it."""
    if not _on_opencl(options):
        return plan
    hardware = opencl.find_device(options.backend, options.resident_on)
    return for_opencl(plan, opencl.identify(hardware), opencl.dialect_of(hardware))


def load(plan: Plan, options: Options) -> Runner:
    """A runner for the plan with its tiles as they are."""
    if not _on_opencl(options):
        return emulator_runner(plan, options.check)
    hardware = opencl.find_device(options.backend, options.resident_on)

    def load_kernel(each: Plan) -> Runner:
        named = each if each.kernel else with_kernel(each, opencl.dialect_of(hardware))
        return opencl.load(named, hardware)

    if plan.problem.attrs.dynamic_scale is not None:
        if options.resident_on is not None:
            raise Unsupported("a DynamicScale is chosen on the CPU; pass NumPy arrays")
        return host_runner(plan.problem, load_passes(plan, load_kernel))
    run = load_kernel(plan)

    def runner(arrays: Arrays) -> Operand:
        if "mask" in arrays or isinstance(arrays.get("dst"), np.ndarray):
            check_outputs(arrays)
        return run(arrays)

    return runner


def returned(result: Operand, out: Any) -> Any:
    """What a call returns: `out` if it was given, and otherwise the new result."""
    if isinstance(out, Packed):
        out._store(result.reshape(out.shape))
    return result if out is None else out


def _on_opencl(options: Options) -> bool:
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
    return on_opencl


def race_seed_in(text: str) -> int:
    try:
        return as_race_seed(int(text), "EMUGPU_RACE_SEED")
    except ValueError:
        raise InvalidProblem(f"EMUGPU_RACE_SEED is {text!r}; expected an integer") from None
