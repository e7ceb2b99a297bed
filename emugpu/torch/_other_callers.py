"""Reports the work in a block that PyTorch never sees: emugpu's own calls, and Triton's kernels."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from emugpu.api.observers import KernelLaunch, launch_observers, observing
from emugpu.plans.plan import Plan
from emugpu.torch._products import MatmulRunner
from emugpu.torch._report import CallInfo, Caveat
from emugpu.torch._this_thread import _this

_PART_OF_A_LAUNCH = ("triton", "tl.")


def report_other_callers(undo: ExitStack, open_blocks: Sequence[MatmulRunner]) -> None:
    """A call on a thread with no block of its own goes into the latest open block's report."""
    undo.enter_context(observing(partial(_add_product, open_blocks)))
    launch_observers.append(add_launch := partial(_add_launch, open_blocks))
    undo.callback(launch_observers.remove, add_launch)


def _runners(open_blocks: Sequence[MatmulRunner]) -> Sequence[MatmulRunner]:
    return open_blocks[-1:] if _this.runner is None else (_this.runner,)


def _other_device(name: str) -> Caveat:
    return "assumed", f"it has the arithmetic of {name}, and its time is left out"


def _add_product(open_blocks: Sequence[MatmulRunner], plan: Plan) -> None:
    if _this.is_busy or plan.impl.startswith(_PART_OF_A_LAUNCH):
        return
    src, weights = plan.problem.src, plan.problem.weights
    for runner in _runners(open_blocks):
        is_own = plan.device == runner.device
        caveats = () if is_own else (_other_device(plan.device.name),)
        name, shapes = runner.layers.current(())[0], (src.shape, weights.shape)
        entry = CallInfo(name, "emugpu.matmul", "linear", shapes, src.type, caveats, (), is_own)
        runner.report._add(entry, plan, None)


def _add_launch(open_blocks: Sequence[MatmulRunner], launch: KernelLaunch) -> None:
    for runner in _runners(open_blocks):
        counted = launch
        if launch.device != runner.device.name:
            evidence = launch.evidence.weakened(*_other_device(launch.device))
            counted = launch._replace(evidence=evidence, seconds=0.0)
        runner.report._add_launch(runner.layers.current(())[0], counted)
