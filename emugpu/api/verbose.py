"""Reporting each run: a line for `EMUGPU_VERBOSE`, and its plan for the watchers."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING

from emugpu.api.operands import Operand, is_resident
from emugpu.api.request import Arrays
from emugpu.api.watch import WATCHERS
from emugpu.formats.verbose.writer import line_without_time
from emugpu.planners.dispatch import dispatch
from emugpu.plans.plan import Plan

if TYPE_CHECKING:
    from emugpu.api.execution import Runner


def logged(runner: Runner, plan: Plan) -> Runner:
    line = line_without_time(plan.problem, plan.impl)
    if plan.target != plan.device:
        # Watchers ask about the emulated GPU, not about the hardware that stands in for it.
        plan = dispatch(
            plan.problem, plan.device, plan.impl, plan.strategy if plan.forced else None
        )

    def run(arrays: Arrays) -> Operand:
        start = time.perf_counter()
        result = runner(arrays)
        if os.environ.get("EMUGPU_VERBOSE", "") not in ("", "0"):
            if is_resident(result):
                result.finish()
            # One write, so that threads do not mix their lines.
            print(f"{line},{(time.perf_counter() - start) * 1e3:.6g}\n", end="", flush=True)
        for watcher in tuple(WATCHERS):
            watcher(plan)
        return result

    return run
