"""Reading a PROBLEM from the command line, with the options of oneDNN's benchdnn."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

import typer

from emugpu.api.options import MODES, resolve_options
from emugpu.api.plans import Plan, public_plan
from emugpu.devices.files import DeviceLike
from emugpu.devices.strategy import Strategy
from emugpu.errors import InvalidProblem, Unsupported
from emugpu.formats.benchdnn.case import read_case
from emugpu.formats.benchdnn.dims import Dims
from emugpu.formats.benchdnn.lowering import Lowered, lower
from emugpu.formats.benchdnn.options import ALIASES, TAGS
from emugpu.formats.benchdnn.scope import Reason, exclusion
from emugpu.formats.benchdnn.values import read_integer
from emugpu.formats.lowered import recognise
from emugpu.problem.attributes import TENSORS
from emugpu.problem.problem import label
from emugpu.problem.window import Window
from emugpu.tools.benchdnn.arguments import Arguments, random_arguments

PROBLEM_HELP = (
    "A matmul, 512x768:768x3072; a contraction, 'bqd,bkd->bqk:8x128x64:8x128x64'; "
    "or a convolution, mb1ic64ih56oc64kh3ph1."
)

ProblemArgument = Annotated[str, typer.Argument(metavar="PROBLEM", help=PROBLEM_HELP)]

# Each option's metavar and help.
_OPTIONS = {
    "dt": ("TYPES", "One type or SRC:WEI:DST, such as bf16 or f16:u4:f16 [f32]."),
    "cfg": ("TYPES", "The types in oneDNN v2's spelling, such as u8s8f32."),
    "stag": ("TAG", "src's layout: ab is row-major, and ba is column-major."),
    "wtag": ("TAG", "The weights' layout."),
    "dtag": ("TAG", "The result's layout."),
    "strides": ("SRC:WEI:DST", "Strides in place of layouts, such as 1024x1::4096x1."),
    "bia_dt": ("TYPE", "Add a bias of this type."),
    "bia_mask": ("MASK", "Bit d is set if the bias varies along dim d [2]."),
    "attr-oscale": ("SCALE", "oneDNN v2's output scale, such as common:0.5 or per_oc."),
    "attr-scales": ("SCALES", "oneDNN v3's scales, such as src:common:0.5+wei:per_ocic:f16:128x1."),
    "attr-zero-points": ("POINTS", "Zero points, such as src:common:3+dst:common:-1."),
    "attr-post-ops": ("OPS", "The epilogue, such as sum:0.5+relu+add:f32:per_oc."),
    "attr-dropout": ("P[:SEED]", "Dropout with probability P, before the post-ops."),
    "attr-fpmath": ("MODE", "What f32 inputs may be rounded to: strict, tf32, f16, bf16 or any."),
    "attr-acc-mode": ("MODE", "The accumulator: strict, relaxed, any, f32, f16 or s32."),
    "attr-deterministic": ("BOOL", "Ask for a kernel whose bits are the same in every run."),
    "attr-rounding-mode": ("MODE", "dst:stochastic[:SEED] rounds the result stochastically."),
    "race-seed": ("SEED", "Add atomic split-K partial sums in another possible order."),
    "runtime_dims_masks": ("SRC:WEI", "Bit d is set if dim d is only known at run time."),
}
MODE_OPTIONS = {
    "attr-fpmath",
    "attr-acc-mode",
    "attr-deterministic",
    "attr-rounding-mode",
    "race-seed",
}
_KEYWORDS = {"fpmath": "attr-fpmath", "accumulate": "attr-acc-mode"}


@dataclass(frozen=True)
class ProblemSpec:
    """A parsed PROBLEM. `notes` are labelled lines that say how it was turned into a matmul."""

    lowered: Lowered
    notes: list[tuple[str, str]]
    window: Window | None = None

    def plan(
        self,
        device: DeviceLike | None = None,
        backend: str | None = None,
        impl: str | None = None,
        strategy: Strategy | str | None = None,
        to_run: bool = False,
    ) -> Plan:
        """With `to_run`, a convolution is planned on its im2col matrix, which has the same bits."""
        problem = replace(self.lowered.declared, window=None if to_run else self.window)
        options = resolve_options({}, device, backend, impl)
        return public_plan(problem, options._replace(strategy=strategy or None))

    def random_arguments(self, seed: int = 0) -> Arguments:
        return random_arguments(self.lowered.problem, seed, self.lowered.values)


def problem_spec(problem: str, options: Mapping[str, str]) -> ProblemSpec:
    """Parse a PROBLEM. `options` maps each given option's name, without `--`, to its text."""
    if "dt" in options and "cfg" in options:
        raise InvalidProblem("--dt and --cfg both give the types; use only one")
    notes: list[tuple[str, str]] = []
    options, window = dict(options), None
    race_seed = options.pop("race-seed", None)
    sizes: str | Dims = problem
    strides = None
    if (mapped := recognise(problem)) is not None:
        for name in options.keys() & {*TAGS, "strides"}:
            raise InvalidProblem(f"a contraction or a convolution takes no --{name}")
        src, weights, dst = (mapped.matrices[name].shape for name in TENSORS)
        sizes = Dims(src, weights, dst)
        strides = {name: matrix.strides for name, matrix in mapped.matrices.items()}
        notes, window = list(mapped.notes), mapped.window
    case = read_case(sizes, options)
    if (excluded := exclusion(case)) is not None:
        invalid = excluded.reason is Reason.INVALID_CASE
        raise (InvalidProblem if invalid else Unsupported)(excluded.cause)
    lowered = lower(case, strides)
    if race_seed is not None:
        lowered = _with_race_seed(lowered, read_race_seed(race_seed))
    for name, tag in lowered.blocked.items():
        notes.append(("reorder", f"{label(name)} is {tag}; the plan is for its row-major copy"))
    return ProblemSpec(lowered, notes, window)


def read_race_seed(text: str) -> int:
    try:
        return read_integer(text, -(2**63))
    except InvalidProblem as error:
        raise InvalidProblem(f"--race-seed: {error}") from None


def _with_race_seed(lowered: Lowered, seed: int) -> Lowered:
    declared, problem = (
        replace(each, attrs=replace(each.attrs, race_seed=seed))
        for each in (lowered.declared, lowered.problem)
    )
    return replace(lowered, declared=declared, problem=problem)


def mode_keywords(options: Mapping[str, str]) -> dict[str, Any]:
    """Turn the `MODE_OPTIONS` among `options` into keywords for `matmul`."""
    attrs = problem_spec("1x1:1x1", {x: options[x] for x in options.keys() & MODE_OPTIONS})
    return {name: getattr(attrs.lowered.problem.attrs, name) for name in MODES}


def takes_problem_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add benchdnn's options to a command, whose first parameter receives those that were given.

    typer has no groups of options. It reads a command's signature, so this extends the signature.
    """

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        given = {name: arguments.pop(name.replace("-", "_")) for name in _OPTIONS}
        command({name: text for name, text in given.items() if text}, **arguments)

    _, *own = inspect.signature(command, eval_str=True).parameters.values()
    parameters = [*own, *map(_option_parameter, _OPTIONS)]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _option_parameter(name: str) -> inspect.Parameter:
    metavar, text = _OPTIONS[name]
    spellings = [name, *(alias for alias, meant in (ALIASES | _KEYWORDS).items() if meant == name)]
    option = typer.Option(*(f"--{spelling}" for spelling in spellings), metavar=metavar, help=text)
    kind, annotation = inspect.Parameter.KEYWORD_ONLY, Annotated[str | None, option]
    return inspect.Parameter(name.replace("-", "_"), kind, default=None, annotation=annotation)
