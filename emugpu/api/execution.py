"""The one way from a request to something that runs: describe, plan, load. It has the one cache."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from emugpu.api.describe import describe, require_data
from emugpu.api.host import check_outputs, emulator_runner, host_runner
from emugpu.api.observers import Runner, observed
from emugpu.api.operands import Operand
from emugpu.api.options import Options
from emugpu.api.ranking import best_tiles, retarget
from emugpu.api.request import Arrays, Request, as_race_seed, without_vector_dims
from emugpu.backends import dynamic, opencl
from emugpu.devices.architecture import ONEDNN_2
from emugpu.devices.files import as_device
from emugpu.errors import InvalidProblem, Unsupported
from emugpu.planning.dispatch import dispatch, replan
from emugpu.planning.retarget import keeps_own_launches
from emugpu.planning.strategy_names import read_strategy
from emugpu.plans.plan import Plan
from emugpu.problem.packed import Packed
from emugpu.problem.problem import Problem


class Prepared(NamedTuple):
    """A plan for the emulated GPU, and the function that carries it out on a call's arrays."""

    plan: Plan
    run: Runner


@lru_cache(maxsize=4096)
def prepare(make: Callable[..., Any], *arguments: Any) -> Any:
    """What `make` returns for these arguments. It is kept for the next call like this one."""
    return make(*arguments)


def prepare_product(request: Request, options: Options) -> Prepared:
    problem = describe(request)
    require_data(request)
    return prepare_plan(own_plan(problem, options), options, request.vectors)


def prepare_plan(
    plan: Plan,
    options: Options,
    vectors: tuple[bool, bool] = (False, False),
    placed: bool = False,
    reported: Plan | None = None,
) -> Prepared:
    """Load a plan. It is `placed` if its tiles were already chosen for the back end's hardware."""
    run = observed(load(plan if placed else for_backend(plan, options), options), reported or plan)
    if True not in vectors:
        return Prepared(plan, run)
    return Prepared(plan, lambda arrays: without_vector_dims(run(arrays), vectors))


def own_plan(problem: Problem, options: Options) -> Plan:
    """The problem's one plan on its device: what `plan`, `predict` and every report show."""
    if options.race_seed and problem.attrs.race_seed is None:
        seed = _race_seed_in(options.race_seed)
        problem = replace(problem, attrs=replace(problem.attrs, race_seed=seed))
    strategy = options.strategy
    if isinstance(strategy, str):
        strategy = read_strategy(strategy, plan_problem(problem, options._replace(strategy=None)))
    return on_own_gpu(dispatch(problem, as_device(options.device), options.impl, strategy))


def on_own_gpu(plan: Plan) -> Plan:
    """The plan with emugpu's own tiles, if oneDNN 2.3 has no kernels for its GPU."""
    stands_in = plan.device.library == ONEDNN_2 and plan.impl != "probed"
    if stands_in and not keeps_own_launches(plan, plan.device):
        return best_tiles(plan, plan.device)
    return plan


def with_sizes(plan: Plan, problem: Problem) -> Plan:
    """The plan's implementation on `problem`, which has the run-time dims filled in."""
    return on_own_gpu(replan(plan, problem))


def plan_problem(problem: Problem, options: Options) -> Plan:
    """The problem's plan, with the tiles of the hardware that will run it."""
    return for_backend(own_plan(problem, options), options)


def for_backend(plan: Plan, options: Options) -> Plan:
    if not _on_opencl(options):
        return plan
    return retarget(plan, opencl.identify(opencl.find_device(options.backend, options.resident_on)))


def load(plan: Plan, options: Options) -> Runner:
    if not _on_opencl(options):
        return emulator_runner(plan, options.check)
    hardware = opencl.find_device(options.backend, options.resident_on)
    if plan.problem.attrs.dynamic_scale is not None:
        if options.resident_on is not None:
            raise Unsupported("a DynamicScale is chosen on the CPU; pass NumPy arrays")
        return host_runner(plan.problem, dynamic.load(plan, lambda x: opencl.load(x, hardware)))
    run = opencl.load(plan, hardware)

    def runner(arrays: Arrays) -> Operand:
        check_outputs(arrays)
        return run(arrays)

    return runner


def returned(result: Operand, out: Any) -> Any:
    """What a call returns: `out` if it was given."""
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


def _race_seed_in(text: str) -> int:
    try:
        return as_race_seed(int(text), "EMUGPU_RACE_SEED")
    except ValueError:
        raise InvalidProblem(f"EMUGPU_RACE_SEED is {text!r}; expected an integer") from None
