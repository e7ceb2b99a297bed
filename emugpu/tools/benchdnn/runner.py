"""Running one case. Its outcome depends only on the case, so any worker process may run it."""

from __future__ import annotations

import math
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from emugpu.api.options import Options
from emugpu.api.plans import Plan, public_plan
from emugpu.errors import InvalidProblem, Unsupported
from emugpu.formats.benchdnn.case import Case
from emugpu.formats.benchdnn.experts import products_of
from emugpu.formats.benchdnn.lowering import Lowered, lower
from emugpu.formats.benchdnn.scope import Exclusion, Reason, exclusion, fpmath_exclusion
from emugpu.formats.benchdnn.script import Job
from emugpu.planning.dispatch import implementations
from emugpu.reports.slow_kernels import slow_because
from emugpu.tools.benchdnn.arguments import random_arguments
from emugpu.tools.benchdnn.checking import check
from emugpu.tools.benchdnn.timing import CaseTime, time_case
from emugpu.tools.bits import as_bits

_UPSTREAM_NAMES = {
    "nocopy": "jit:gemm:any",
    "ref_gemm": "ocl:ref:any",
    "ref_matmul": "dpcpp:ref:any",
    "gemmstone": "jit:gemm:any",
    "systolic": "jit:xe_hp:gemm:any",
    "cublas": "cuda:cudnn:any",
    "probed": "probed",
}


def upstream_name(impl: str) -> str:
    """The name under which oneDNN prints an implementation."""
    return _UPSTREAM_NAMES.get(impl, impl)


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
class CaseOutcome:
    status: Status
    reason: Reason | None = None  # of a skip
    notes: tuple[str, ...] = ()
    impl: str | None = None
    hazards: tuple[str, ...] = ()
    errors: int = 0
    timing: CaseTime | None = None


class Setup(NamedTuple):
    """The settings that all cases of a run share."""

    options: Options
    v2: bool = False
    ignore_skip_impl: bool = False
    max_macs: float = math.inf


def run_job(job: Job, setup: Setup) -> CaseOutcome:
    if job.number < job.controls.start:
        return _skipped(Reason.SKIP_START, "before --start")
    if job.controls.mode == "L":
        return CaseOutcome(Status.LISTED)
    if (excluded := exclusion(job.case) or fpmath_exclusion(job.case)) is not None:
        return _skipped(*excluded)
    if job.case.dims.multiply_adds > setup.max_macs:
        return _skipped(Reason.MAX_MACS_HIT, "larger than --max-macs")
    try:
        outcome = CaseOutcome(Status.EXECUTED if job.controls.mode in "RP" else Status.PASSED)
        for number, case in enumerate(products_of(job.case)):
            outcome = _merged(outcome, _run_product(job, case, number, setup), number)
            if outcome.status in (Status.SKIPPED, Status.FAILED):
                break
        return outcome
    except MemoryError:
        return _skipped(Reason.NOT_ENOUGH_RAM, "larger than this machine's memory")
    except InvalidProblem as error:
        return CaseOutcome(Status.INVALID_ARGUMENTS, notes=(str(error),))
    except Unsupported as error:
        return CaseOutcome(Status.UNIMPLEMENTED, notes=(str(error),))


def _skipped(reason: Reason, cause: str) -> CaseOutcome:
    return CaseOutcome(Status.SKIPPED, reason, (cause,))


def _run_product(job: Job, case: Case, number: int, setup: Setup) -> CaseOutcome:
    started = time.perf_counter()
    lowered = lower(case)
    plan = _choose(job, lowered, setup)
    planning = time.perf_counter() - started
    if isinstance(plan, Exclusion):
        return _skipped(*plan)
    seed = zlib.crc32(ascii(str(job.case)).encode()) + number
    outcome = _run_in_mode(job, lowered, plan, setup.options, seed)
    timing = outcome.timing and outcome.timing._replace(planning_seconds=planning)
    return replace(outcome, impl=plan.impl, hazards=tuple(map(str, plan.hazards)), timing=timing)


def _merged(earlier: CaseOutcome, latest: CaseOutcome, number: int) -> CaseOutcome:
    """Merge the outcomes of a case with several matmuls. It is mistrusted only if all are."""
    if not number or latest.status in (Status.SKIPPED, Status.FAILED):
        return latest
    return replace(
        earlier if latest.status is Status.MISTRUSTED else latest,
        hazards=tuple(dict.fromkeys(earlier.hazards + latest.hazards)),
        timing=earlier.timing and latest.timing and earlier.timing.then(latest.timing),
    )


def _choose(job: Job, lowered: Lowered, setup: Setup) -> Plan | Exclusion:
    """The first plan that --impl and --skip-impl allow. Only v3 moves on to the next kernel."""
    skipped, only = job.controls.filters
    unwanted = [] if setup.ignore_skip_impl else skipped.split(":" if setup.v2 else ",")
    for plan in _plans(lowered, setup.options):
        wanted = not only or _is_named(plan.impl, only.split(","))
        if wanted and not _is_named(plan.impl, unwanted):
            return plan
        if setup.v2 and wanted:
            break
    cause = "--impl" if only else "--skip-impl, which --ignore-skip-impl overrides"
    return Exclusion(Reason.SKIP_IMPL_HIT, f"filtered out by {cause}")


def _plans(lowered: Lowered, options: Options) -> Iterator[Plan]:
    """The plan of each implementation that accepts the problem, in the library's order."""
    first = public_plan(lowered.declared, options)
    yield first
    order = list(implementations(first.device))
    for impl in order[order.index(first.impl) + 1 :]:
        try:
            yield public_plan(lowered.declared, options._replace(impl=impl))
        except Unsupported:
            continue


def _is_named(impl: str, parts: list[str]) -> bool:
    """Whether a filter matches the implementation: part of oneDNN's name, or all of emugpu's."""
    return any(part == impl or (part and part in upstream_name(impl)) for part in parts)


def _run_in_mode(
    job: Job, lowered: Lowered, plan: Plan, options: Options, seed: int
) -> CaseOutcome:
    mode = job.controls.mode
    if mode == "I":
        return CaseOutcome(Status.INITIALIZED)
    if mode in ("R", "B"):
        return _execute(plan, lowered, seed, twice=mode == "B")
    outcome = CaseOutcome(Status.EXECUTED)
    if "C" in mode:
        mismatches, mistrusted = check(plan, lowered, seed)
        if mismatches.count:
            return CaseOutcome(
                Status.FAILED, notes=tuple(mismatches.examples), errors=mismatches.count
            )
        outcome = CaseOutcome(Status.MISTRUSTED if mistrusted else Status.PASSED)
    if "P" in mode:
        timing = time_case(plan, lowered, options, job.controls.timings)
        return replace(outcome, timing=timing, notes=tuple(filter(None, [slow_because(plan)])))
    return outcome


def _execute(plan: Plan, lowered: Lowered, seed: int, twice: bool) -> CaseOutcome:
    """Run on ordinary random data. With `twice`, the two results must have the same bits."""

    def bits() -> np.ndarray:
        src, weights, keywords = random_arguments(lowered.problem, seed, lowered.values)
        return as_bits(plan.run(src, weights, **keywords))

    first = bits()
    if not twice:
        return CaseOutcome(Status.EXECUTED)
    if errors := int(np.count_nonzero(first != bits())):
        return CaseOutcome(Status.FAILED, notes=("two runs gave different bits",), errors=errors)
    return CaseOutcome(Status.PASSED)
