"""`emugpu compile`."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from emugpu.backends.opencl import own_tiles
from emugpu.cli.common import DeviceOption, ImplOption, JsonOption, print_json
from emugpu.cli.model_options import StrategyOption, TargetOption, plan_to_predict
from emugpu.cli.problem_options import ProblemSpec, takes_problem
from emugpu.errors import Unsupported
from emugpu.planners.strategy_names import strategy_name
from emugpu.plans.tiling import with_tiles
from emugpu.reports.plan_report import aligned

if TYPE_CHECKING:
    from emugpu.backends.opencl.offline import MachineCode


@takes_problem
def command(
    spec: ProblemSpec,
    device: DeviceOption = None,
    target: TargetOption = None,
    impl: ImplOption = None,
    strategy: StrategyOption = None,
    with_source: Annotated[
        bool, typer.Option("--source/--no-source", help="Print the source above the figures.")
    ] = True,
    as_json: JsonOption = False,
) -> None:
    """Print a problem's OpenCL source, and for an Intel GPU the figures of its machine code."""
    from emugpu.backends.opencl.binding import described_placements
    from emugpu.backends.opencl.dialect import usual_dialect
    from emugpu.backends.opencl.families import kernel_on, program_source
    from emugpu.backends.opencl.offline import compile_offline, obstacle

    plan = plan_to_predict(spec, device, target, impl, strategy)
    if plan.problem.has_runtime_dims:
        raise Unsupported("the kernel depends on sizes that are run-time; give the real ones")
    dialect = usual_dialect(plan.target)
    if strategies := not plan.forced and own_tiles(plan, plan.target):
        plan = with_tiles(plan, strategies[0], plan.target, "OpenCL's own")
    source = program_source(plan, dialect, described_placements(plan))
    why_not = obstacle(plan.target.arch)
    code = None if why_not else compile_offline(source, plan.target.arch)
    facts = {
        "target": plan.target.name,
        "impl": plan.impl,
        "kernel": kernel_on(plan, dialect),
        "strategy": strategy_name(plan.strategy),
        "options": " ".join(source.options),
    }
    if as_json:
        report = {"machine_code": code and asdict(code), "machine_code_error": why_not}
        print_json(facts | report | ({"source": source.text} if with_source else {}))
        return
    rows = [*facts.items(), *(_rows(code) if code else [("no figures", str(why_not))])]
    # As a comment, the figures leave the output a file that compiles. A device's name is free text.
    comment = "".join(f"// {line}\n" for line in aligned(rows).splitlines())
    print(f"{source.text}\n{comment}" if with_source else f"{aligned(rows)}\n", end="")


def _rows(code: MachineCode) -> list[tuple[str, str]]:
    loop = ", ".join(f"{count} {opcode}" for opcode, count in code.main_loop.items())
    return [
        ("registers", f"{code.registers} of 128"),
        ("spills", f"{code.spill_bytes} bytes, and {code.private_bytes} of arrays in memory"),
        ("code", f"{code.instructions} instructions" + f", {code.dpas} DPAS" * bool(code.dpas)),
        ("main loop", f"{sum(code.main_loop.values())} instructions: {loop}"),
    ]
