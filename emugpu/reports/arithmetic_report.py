"""A plan's staging, instruction, reduction and steps, in words."""

from __future__ import annotations

from collections import Counter

from emugpu.plans.arithmetic import Staging, Step
from emugpu.plans.dot import Dot
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Level, Reduction

_AMONG = {"thread": "", "threads": " over a work-group's threads", "groups": " over work-groups"}
_RACES = {"none": "in order", "all": "in any order", "after_first": "in any order after the first"}


def arithmetic_rows(plan: Plan) -> list[tuple[str, str]]:
    """One labelled line for each of the four values."""
    arithmetic, problem = plan.arithmetic, plan.problem
    one_block = arithmetic.block_k >= plan.gemm.k
    src = _staging_text(arithmetic.src, arithmetic.dot, f"{problem.src.type} src")
    weights = _staging_text(arithmetic.weights, arithmetic.dot, f"{problem.weights.type} weights")
    reduction = _reduction_text(arithmetic.reduction, one_block)
    steps = [_step_text(step, one_block) for step in arithmetic.steps]
    return [
        ("staging", f"{src}; {weights}"),
        ("dot", dot_text(arithmetic.dot)),
        (
            "reduction",
            reduction + f", starting from the {arithmetic.start}" * bool(arithmetic.start),
        ),
        ("steps", "; ".join([*steps, f"store as {problem.dst.type}"])),
    ]


def _staging_text(staging: Staging, dot: Dot, stored: str) -> str:
    def rounded(text: str, rounding: str) -> str:
        return text if rounding == "f32" else f"{rounding}({text})"

    if staging == Staging():
        return f"{stored} as stored"
    if dot.scales is not None:
        return f"{stored} with {dot.scales} block scales"
    text = stored
    if staging.zero_point:
        text = rounded(f"{text} - zero point", staging.difference_rounding)
        text = f"({text})" if staging.scale and staging.difference_rounding == "f32" else text
    if staging.scale:
        text += f" * {rounded('scale', staging.scale_rounding)}"
    return text if staging.rounding == "f32" else f"{text}, rounded to {staging.rounding}"


def dot_text(dot: Dot) -> str:
    if dot.adder is None or dot.factors is None:
        kind = "exact integer products" if dot.kind == "integer" else "fused multiply-adds"
        return f"{kind} into {dot.accumulator}"
    adder = dot.adder
    cut = "towards zero" if adder.cut == "zero" else "downwards"
    final = "towards zero" if adder.final == "zero" else "to nearest"
    scaled = {0: "", 1: "each scaled, "}.get(dot.exact_run, f"scaled in sums of {dot.exact_run}, ")
    return (
        f"matrix unit: {adder.terms} {' x '.join(dict.fromkeys(dot.factors))} products at a time, "
        f"{scaled}cut {cut} at {adder.fraction_bits} bits "
        f"{'with' if adder.entry == 'joint' else 'before'} the {dot.accumulator} sum, "
        f"which is rounded {final} at {adder.result_bits} bits"
    )


def _reduction_text(reduction: Reduction, one_block: bool) -> str:
    text = levels_text(reduction.levels)
    text = f"all of k: {text}" if one_block else f"k blocks of {reduction.block_k}: {text}"
    if not reduction.exceptions:
        return text
    cut = [x for region in reduction.exceptions for x in region.levels if x.cuts is not None]
    pieces = Counter(len(level.cuts or ()) + 1 for level in cut)
    counts = ", ".join(f"{tiles} into {parts} pieces" for parts, tiles in sorted(pieces.items()))
    order = "in any order" if reduction.races else "with the same result in any order"
    return f"{text}; stream-k cuts some tiles ({counts}), added {order}"


def levels_text(levels: tuple[Level, ...]) -> str:
    return ", each ".join([*map(_level_text, levels), "one chain"])


def _level_text(level: Level) -> str:
    if level.cuts is not None:
        text = f"{len(level.cuts) + 1} uneven parts"
    elif level.parts is None:
        text = f"runs of {level.chunk}"
    else:
        text = f"{level.parts} part{'s' * (level.parts > 1)}"
        text += f" in chunks of {level.chunk}" * bool(level.chunk)
    how = [f"times the {name.replace('_', ' ')}" for name in level.scales]
    how += [f"stored as {level.stored_as}"] * bool(level.stored_as)
    onto = " to the old dst" * (level.onto == "dst") + f" in {level.type}" * bool(level.type)
    how.append(f"added{onto} {_RACES[level.race]}")
    return f"{text}{_AMONG[level.among]} ({', '.join(how)})"


def _step_text(step: Step, one_block: bool) -> str:
    numbers = (step.alpha, step.beta) if step.beta else (step.alpha,) if step.alpha else ()
    arguments = [step.operand] if step.operand else []
    arguments += [f"{number:g}" for number in numbers]
    text = f"{step.op}({', '.join(arguments)})" if arguments else step.op
    if one_block or step.blocks == "all":
        return text
    return f"{text} in {'later blocks' if step.blocks == 'later' else f'the {step.blocks} block'}"
