"""What becomes of one case. It depends on nothing but the case, so any process may decide it."""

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
from emugpu.formats.benchdnn.scope import Exclusion, Reason, exclusion, lacks_permission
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
class Verdict:
    status: Status
    reason: Reason | None = None  # of a skip
    notes: tuple[str, ...] = ()
    impl: str | None = None
    hazards: tuple[str, ...] = ()
    errors: int = 0
    timing: CaseTime | None = None


class Setup(NamedTuple):
    """What holds for a whole run."""

    options: Options
    v2: bool = False
    ignore_skip_impl: bool = False
    max_macs: float = math.inf


def run_job(job: Job, setup: Setup) -> Verdict:
    if job.number < job.controls.start:
        return _skipped(Reason.SKIP_START, "before --start")
    if job.controls.mode == "L":
        return Verdict(Status.LISTED)
    if (excluded := exclusion(job.case) or lacks_permission(job.case)) is not None:
        return _skipped(*excluded)
    if job.case.dims.multiply_adds > setup.max_macs:
        return _skipped(Reason.MAX_MACS_HIT, "larger than --max-macs")
    try:
        verdict = Verdict(Status.EXECUTED if job.controls.mode in "RP" else Status.PASSED)
        for number, case in enumerate(products_of(job.case)):
            verdict = _joined(verdict, _run_product(job, case, number, setup), number)
            if verdict.status in (Status.SKIPPED, Status.FAILED):
                break
        return verdict
    except MemoryError:
        return _skipped(Reason.NOT_ENOUGH_RAM, "larger than this machine's memory")
    except InvalidProblem as error:
        return Verdict(Status.INVALID_ARGUMENTS, notes=(str(error),))
    except Unsupported as error:
        return Verdict(Status.UNIMPLEMENTED, notes=(str(error),))


def _skipped(reason: Reason, cause: str) -> Verdict:
    return Verdict(Status.SKIPPED, reason, (cause,))


def _run_product(job: Job, case: Case, number: int, setup: Setup) -> Verdict:
    started = time.perf_counter()
    lowered = lower(case)
    plan = _choose(job, lowered, setup)
    planning = time.perf_counter() - started
    if isinstance(plan, Exclusion):
        return _skipped(*plan)
    seed = zlib.crc32(ascii(str(job.case)).encode()) + number
    verdict = _carry_out(job, lowered, plan, setup.options, seed)
    timing = verdict.timing and verdict.timing._replace(planning_seconds=planning)
    return replace(verdict, impl=plan.impl, hazards=tuple(map(str, plan.hazards)), timing=timing)


def _joined(earlier: Verdict, latest: Verdict, number: int) -> Verdict:
    """The verdict so far on a case of several products. One that passes makes it trusted."""
    if not number or latest.status in (Status.SKIPPED, Status.FAILED):
        return latest
    return replace(
        earlier if latest.status is Status.MISTRUSTED else latest,
        hazards=tuple(dict.fromkeys(earlier.hazards + latest.hazards)),
        timing=earlier.timing and latest.timing and earlier.timing.then(latest.timing),
    )


def _choose(job: Job, lowered: Lowered, setup: Setup) -> Plan | Exclusion:
    """The plan that passes the filters. v2 skips a filtered case; v3 tries the next kernel."""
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
    """Whether a filter names the implementation: by part of oneDNN's name, or all of ours."""
    return any(part == impl or (part and part in upstream_name(impl)) for part in parts)


def _carry_out(job: Job, lowered: Lowered, plan: Plan, options: Options, seed: int) -> Verdict:
    mode = job.controls.mode
    if mode == "I":
        return Verdict(Status.INITIALIZED)
    if mode in ("R", "B"):
        return _execute(plan, lowered, seed, twice=mode == "B")
    outcome = Verdict(Status.EXECUTED)
    if "C" in mode:
        faults, mistrusted = check(plan, lowered, seed)
        if faults.count:
            return Verdict(Status.FAILED, notes=tuple(faults.examples), errors=faults.count)
        outcome = Verdict(Status.MISTRUSTED if mistrusted else Status.PASSED)
    if "P" in mode:
        timing = time_case(plan, lowered, options, job.controls.timings)
        return replace(outcome, timing=timing, notes=tuple(filter(None, [slow_because(plan)])))
    return outcome


def _execute(plan: Plan, lowered: Lowered, seed: int, twice: bool) -> Verdict:
    """Run on ordinary random data. With `twice`, the two results must have the same bits."""

    def bits() -> np.ndarray:
        src, weights, keywords = random_arguments(lowered.problem, seed, lowered.values)
        return as_bits(plan.run(src, weights, **keywords))

    first = bits()
    if not twice:
        return Verdict(Status.EXECUTED)
    if errors := int(np.count_nonzero(first != bits())):
        return Verdict(Status.FAILED, notes=("two runs gave different bits",), errors=errors)
    return Verdict(Status.PASSED)
