"""What becomes of one case. It depends on nothing but the case, so any process may decide it."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from emugpu.api.options import Options
from emugpu.api.plans import Plan, public_plan
from emugpu.errors import InvalidProblem, Unsupported
from emugpu.formats.benchdnn.attributes import read_accumulator
from emugpu.formats.benchdnn.lowering import Lowered, lower
from emugpu.formats.benchdnn.scope import Exclusion, Reason, exclusion
from emugpu.formats.benchdnn.script import Job
from emugpu.planners.dispatch import implementations
from emugpu.tools.benchdnn.arguments import random_arguments
from emugpu.tools.benchdnn.checking import check
from emugpu.tools.benchdnn.timing import Timing, time_case

UPSTREAM_NAMES = {
    "nocopy": "jit:gemm:any",
    "ref_gemm": "ocl:ref:any",
    "ref_matmul": "dpcpp:ref:any",
    "gemmstone": "jit:gemm:any",
    "systolic": "jit:xe_hp:gemm:any",
    "cublas": "cuda:cudnn:any",
    "probed": "probed",
}


class Status(StrEnum):
    PASSED = "PASSED"
    EXECUTED = "EXECUTED"
    INITIALIZED = "INITIALIZED"
    LISTED = "LISTED"
    SKIPPED = "SKIPPED"
    MISTRUSTED = "MISTRUSTED"
    UNIMPLEMENTED = "UNIMPLEMENTED"
    INVALID_ARGUMENTS = "INVALID_ARGUMENTS"
    FAILED = "FAILED"


@dataclass(frozen=True)
class Outcome:
    status: Status
    reason: Reason | None = None  # of a skip
    notes: tuple[str, ...] = ()
    impl: str | None = None
    hazards: tuple[str, ...] = ()
    errors: int = 0
    timing: Timing | None = None


class Setup(NamedTuple):
    """What holds for a whole run."""

    options: Options
    v2: bool = False
    ignore_skip_impl: bool = False
    max_macs: float = math.inf


def run_job(job: Job, setup: Setup) -> Outcome:
    if job.number < job.controls.start:
        return _skipped(Reason.SKIP_START, "before --start")
    if job.controls.mode == "L":
        return Outcome(Status.LISTED)
    if (excluded := exclusion(job.case)) is not None:
        return _skipped(*excluded)
    if job.case.dims.multiply_adds > setup.max_macs:
        return _skipped(Reason.MAX_MACS_HIT, "larger than --max-macs")
    try:
        lowered = lower(job.case)
        plan = _choose(job, lowered, setup)
        if isinstance(plan, Exclusion):
            return _skipped(*plan)
        hazards = tuple(map(str, plan.hazards))
        return replace(
            _carry_out(job, lowered, plan, setup.options), impl=plan.impl, hazards=hazards
        )
    except MemoryError:
        return _skipped(Reason.NOT_ENOUGH_RAM, "larger than this machine's memory")
    except InvalidProblem as error:
        return Outcome(Status.INVALID_ARGUMENTS, notes=(str(error),))
    except Unsupported as error:
        return Outcome(Status.UNIMPLEMENTED, notes=(str(error),))


def _skipped(reason: Reason, cause: str) -> Outcome:
    return Outcome(Status.SKIPPED, reason, (cause,))


def _choose(job: Job, lowered: Lowered, setup: Setup) -> Plan | Exclusion:
    """v2 skips a case whose implementation is filtered out; v3 goes on to the next."""
    controls, accumulator = job.controls, read_accumulator(job.case["attr-acc-mode"])
    unwanted = [] if setup.ignore_skip_impl else controls.skip_impl.split(":" if setup.v2 else ",")
    filtered = False
    for plan in _plans(lowered, setup.options):
        if accumulator not in (None, plan.arithmetic.accumulator):
            continue
        wanted = not controls.impl or _is_named(plan.impl, controls.impl.split(","))
        if wanted and not _is_named(plan.impl, unwanted):
            return plan
        filtered = True
        if setup.v2 and wanted:
            break
    if not filtered:
        raise Unsupported(f"no implementation sums these types in {accumulator}")
    cause = "--impl" if controls.impl else "--skip-impl, which --ignore-skip-impl overrides"
    return Exclusion(Reason.SKIP_IMPL_HIT, f"filtered out by {cause}")


def _plans(lowered: Lowered, options: Options) -> Iterator[Plan]:
    """That of each implementation that accepts the problem, in order."""
    first = public_plan(lowered.declared, options)
    yield first
    order = list(implementations(first.device))
    for impl in order[order.index(first.impl) + 1 :]:
        try:
            yield public_plan(lowered.declared, options._replace(impl=impl))
        except Unsupported:
            continue


def _is_named(impl: str, parts: list[str]) -> bool:
    """oneDNN's name counts in part, as it does there; emugpu's own only as a whole."""
    return any(part == impl or (part and part in UPSTREAM_NAMES[impl]) for part in parts)


def _carry_out(job: Job, lowered: Lowered, plan: Plan, options: Options) -> Outcome:
    mode = job.controls.mode
    seed = zlib.crc32(ascii(str(job.case)).encode())
    if mode == "I":
        return Outcome(Status.INITIALIZED)
    if mode in ("R", "B"):
        return _execute(plan, lowered, seed, twice=mode == "B")
    outcome = Outcome(Status.EXECUTED)
    if "C" in mode:
        faults, mistrusted = check(plan, lowered, seed)
        if faults.count:
            return Outcome(Status.FAILED, notes=tuple(faults.examples), errors=faults.count)
        outcome = Outcome(Status.MISTRUSTED if mistrusted else Status.PASSED)
    if "P" in mode:
        return replace(outcome, timing=time_case(plan, lowered, options, job.controls.timings))
    return outcome


def _execute(plan: Plan, lowered: Lowered, seed: int, twice: bool) -> Outcome:
    """On ordinary random data, whose sums do depend on the order of their terms."""

    def bits() -> np.ndarray:
        src, weights, keywords = random_arguments(lowered.problem, seed, lowered.values)
        result: np.ndarray = plan.run(src, weights, **keywords)
        return result.view(f"u{result.itemsize}")

    first = bits()
    if not twice:
        return Outcome(Status.EXECUTED)
    if errors := int(np.count_nonzero(first != bits())):
        return Outcome(Status.FAILED, notes=("two runs gave different bits",), errors=errors)
    return Outcome(Status.PASSED)
