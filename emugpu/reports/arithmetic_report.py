"""Describing a plan's arithmetic: operand conversion, instruction, reduction and epilogue."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from itertools import groupby

from emugpu.plans.arithmetic import Staging, Step
from emugpu.plans.dot import Dot
from emugpu.plans.plan import Plan
from emugpu.plans.reduction import Level, Reduction
from emugpu.problem.attributes import Attributes
from emugpu.reports.vendor_terms import in_vendor_terms

_SHARED_AMONG = {"threads": "within a work-group", "groups": "across work-groups"}
_ORDERS = {"none": "in order", "all": "in any order", "after_first": "in any order after the first"}
_ONTO = {"dst": " to the old dst", "bias": " to the bias"}
_LABELS = {"staging": "operands", "dot": "instruction", "steps": "epilogue"}
_CONVERSIONS = {"from_s32": "convert to f32", "to_s32": "convert to s32"}


def arithmetic_fields(plan: Plan) -> dict[str, str]:
    """A description of each part of the plan's arithmetic, under its JSON key."""
    arithmetic, problem = plan.arithmetic, plan.problem
    one_block = arithmetic.block_k >= plan.gemm.k
    src = _staging_text(arithmetic.src, arithmetic.dot, f"{problem.src.type} src")
    weights = _staging_text(arithmetic.weights, arithmetic.dot, f"{problem.weights.type} weights")
    start = f", starting from the {arithmetic.start}" * bool(arithmetic.start)
    steps = [_step_text(step, problem.attrs, one_block) for step in arithmetic.steps]
    fields = {
        "staging": f"{src}; {weights}",
        "dot": dot_text(arithmetic.dot),
        "reduction": _reduction_text(arithmetic.reduction, one_block) + start + _taps_text(plan),
        "steps": "; ".join([*steps, f"store as {problem.dst.type}"]),
    }
    return {key: in_vendor_terms(text, plan.device) for key, text in fields.items()}


def arithmetic_rows(plan: Plan) -> list[tuple[str, str]]:
    """The same descriptions, under the labels of a printed plan."""
    return [(_LABELS.get(key, key), text) for key, text in arithmetic_fields(plan).items()]


def _taps_text(plan: Plan) -> str:
    order, window = plan.arithmetic.tap_order, plan.problem.window
    if order is None or window is None:
        return ""
    text = f"; k runs over blocks of {order.block} channels, then the taps, then a block's channels"
    return text + ", with zeros as padding" * (order.length(window.kernel) > plan.gemm.k)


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
    format_ = staging.rounding.replace("_away", " with ties away from zero")
    return text if format_ == "f32" else f"{text}, rounded to {format_}"


def dot_text(dot: Dot) -> str:
    if dot.adder is None or dot.factors is None:
        kind = "exact integer products" if dot.kind == "integer" else "fused multiply-adds"
        return f"{kind} into {dot.accumulator}"
    adder = dot.adder
    types = " x ".join(dict.fromkeys(dot.factors))
    scaled = {0: "", 1: ", each scaled"}.get(dot.exact_run, f", scaled in sums of {dot.exact_run}")
    aligned = "they and the accumulator are" if adder.entry == "joint" else "they are"
    shortened = "truncated" if adder.cut == "zero" else "rounded down"
    final = "truncated" if adder.final == "zero" else "rounded to nearest"
    return (
        f"the matrix unit adds {adder.terms} {types} products at a time{scaled}; "
        f"{aligned} aligned and {shortened} to {adder.fraction_bits} fraction bits, "
        f"and the new {dot.accumulator} sum keeps {adder.result_bits} ({final})"
    )


def _reduction_text(reduction: Reduction, one_block: bool) -> str:
    text = levels_text(reduction.levels)
    if reduction.first_tile > 1:
        text += f" in tiles of {reduction.first_tile}, with the short tile first"
    if not one_block:
        text = f"one launch for each k block of {reduction.block_k}; within each, {text}"
    if not reduction.exceptions:
        return text
    uneven = [x.cuts for region in reduction.exceptions for x in region.levels if x.cuts]
    tiles = Counter(len(cuts) + 1 for cuts in uneven)
    counts = ", ".join(f"{count} into {parts} partitions" for parts, count in sorted(tiles.items()))
    order = "in any order" if reduction.races else "with the same result in any order"
    return f"{text}; stream-K splits some tiles ({counts}), which are added {order}"


def levels_text(levels: tuple[Level, ...]) -> str:
    """A reduction's levels, from the outermost to the sequential accumulation within the last."""
    texts: list[str] = []
    for halves, group in groupby(levels, _halves):
        alike = list(group)
        is_tree = halves is not None and len(alike) > 1
        texts += [_tree_text(alike)] if is_tree else map(_level_text, alike)
    return "; within each, ".join([*texts, "sequential accumulation along k"])


def _halves(level: Level) -> Level | None:
    """What the levels of one reduction tree have in common, or None if it is not such a level."""
    is_plain = level == Level(parts=2, chunk=level.chunk, among=level.among)
    return replace(level, among="thread") if is_plain and level.chunk else None


def _tree_text(levels: list[Level]) -> str:
    count, first = 2 ** len(levels), levels[0]
    return _level_text(replace(first, parts=count)).replace("in order", "as a halving tree")


def _level_text(level: Level) -> str:
    if level == Level(parts=1, onto="bias"):
        return "one sum, to which the bias is added if it holds k = 0"
    noun = "partial sum" if level.among == "thread" else "partition"
    if level.cuts is not None:
        text = f"{len(level.cuts) + 1} uneven {noun}s"
    elif level.parts is None:
        text = f"a {noun} for every {level.chunk} products" if level.chunk else "one sum of all k"
    else:
        text = f"{level.parts} {noun}{'s' * (level.parts > 1)}"
        text += f" that take k in chunks of {level.chunk}" * bool(level.chunk)
    if level.remainder is not None:
        text += ", or every {1} after the last multiple of {0}".format(*level.remainder)
    if level.among != "thread":
        text = f"split-K {_SHARED_AMONG[level.among]}, {text}"
    how = [f"times the {name.replace('_', ' ')}" for name in level.scales]
    how += [f"stored as {level.stored_as}"] * bool(level.stored_as)
    onto = _ONTO.get(level.onto, "") + f" times {level.beta:g}" * (level.beta != 1)
    onto += f" in {level.type}" * bool(level.type)
    if level.has_buffers:
        how.append(f"gathered in turn in {level.buffers} buffer{'s' * (level.buffers > 1)}")
        how += [f"and within each in {count}" for count in level.inner_buffers]
        how += ["except for the last, which comes first"] * level.last_leads
    how.append(f"added{onto} {_ORDERS[level.race]}")
    return f"{text} ({', '.join(how)})"


def _scalar_text(name: str, attrs: Attributes) -> str:
    value = attrs.params()[name].value
    return name if value is None else f"{name}={value:g}"


def _step_text(step: Step, attrs: Attributes, one_block: bool) -> str:
    arguments = [step.operand] if step.operand else []
    if step.alpha_from or step.alpha or step.beta:
        scalars = (_scalar_text(name, attrs) for name in step.alpha_from)
        arguments.append(" * ".join(scalars) or f"{step.alpha:g}")
    arguments += [f"{step.beta:g}"] * bool(step.beta)
    text = f"{step.op}({', '.join(arguments)})" if arguments else _CONVERSIONS.get(step.op, step.op)
    if step.operand == "dst":
        text = f"add the old dst with {text}"
    if one_block or step.blocks == "all":
        return text
    blocks = (
        "every k block but the first" if step.blocks == "later" else f"the {step.blocks} k block"
    )
    return f"{text} in {blocks}"
