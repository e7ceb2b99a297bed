"""The arithmetic of a product that runs in a kernel with a known order."""

from __future__ import annotations

import math
from dataclasses import replace

from emugpu.devices.device import Device
from emugpu.devices.kernel_order import KernelOrder
from emugpu.devices.orders import layout_of
from emugpu.planning.cublas.arithmetic import InputFormats, arithmetic_of
from emugpu.planning.cublas.kernel_levels import levels_of, partition_length
from emugpu.plans.arithmetic import Arithmetic, Step
from emugpu.plans.dot import Dot, vector_dot
from emugpu.plans.reduction import Level
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem

_LINE_BITS = 1024  # of a cache line
_FORMAT_BITS = {"f32": 32, "tf32": 32, "f16": 16, "bf16": 16}
_ADD_BIAS = Step("add", "bias")


def kernel_arithmetic(
    problem: Problem, device: Device, formats: InputFormats, order: KernelOrder, parts: int
) -> Arithmetic:
    """The arithmetic with `parts` split-K partitions, in the simplest form that gives its bits."""
    k = problem.src.shape[-1]
    if formats.src == "int8" or problem.has_runtime_dims or not k:
        return arithmetic_of(problem, device, formats, is_split=False)
    if formats.src not in _FORMAT_BITS:  # Only nvjet multiplies 8-bit floats.
        order = KernelOrder()
    if formats.src == "tf32" and order.terms == 1:
        formats = formats._replace(src="f32", weights="f32")
    plain = arithmetic_of(problem, device, formats, parts > 1, order.beta)
    if plain.dot.scales is not None:
        return plain
    if formats.src == "tf32" and order.tf32 == "truncated":  # The unit ignores the low bits.
        src, weights = (replace(each, rounding="f32") for each in (plain.src, plain.weights))
        plain = replace(plain, src=src, weights=weights)

    inner = plain.reduction.levels
    multiple = math.lcm(_multiple(problem, formats, order), *(x.chunk or 1 for x in inner))
    chunk = partition_length(order, k, parts, multiple)
    levels, dot = levels_of(order, k, parts, chunk), _instruction(plain.dot, order)
    first_tile = order.first_tile if _pads_first_tile(order, dot, levels, k) else 1
    reduction = replace(plain.reduction, levels=(*levels, *inner), first_tile=first_tile)
    return _with_stores(replace(plain, dot=dot, reduction=reduction), order, problem.dst.type)


def _multiple(problem: Problem, formats: InputFormats, order: KernelOrder) -> int:
    """What the length of a split-K partition is a multiple of."""
    line = _LINE_BITS // _FORMAT_BITS.get(formats.src, 8)
    if order.aligns_lines and problem.src.shape[-1] % line == 0 and "k" in layout_of(problem):
        return line
    return order.multiple or line


def _instruction(dot: Dot, order: KernelOrder) -> Dot:
    if dot.adder is None or order.terms is None or dot.accumulator != DType.F32:
        return dot
    if order.terms == 1:
        return vector_dot(DType.F32)
    return replace(dot, adder=replace(dot.adder, terms=min(order.terms, dot.terms)))


def _pads_first_tile(order: KernelOrder, dot: Dot, levels: tuple[Level, ...], k: int) -> bool:
    """Whether a short first tile can end within an instruction, and have another after it."""
    lengths: tuple[int, ...] = (k,)
    if levels:
        chunk = levels[0].chunk
        if len(levels) > 1 or chunk is None or k > chunk * levels[0].count_parts(k):
            return dot.terms > 1
        lengths = (chunk, k % chunk)
    tile = order.first_tile
    return any(length > tile and length % tile % dot.terms for length in lengths)


def _with_stores(arithmetic: Arithmetic, order: KernelOrder, dst: DType) -> Arithmetic:
    """The arithmetic with what the kernel stores in 16 bits, and its place for the bias."""
    levels, steps = arithmetic.reduction.levels, arithmetic.steps
    narrow = dst if dst in (DType.F16, DType.BF16) else None
    stored = narrow if order.partial_sums == "dst" else None
    bias = order.bias if steps[:1] == (_ADD_BIAS,) else None  # It stays last if alpha precedes it.
    rounding = (Step(f"round_{narrow}"),) if narrow else ()
    if bias == "start":
        return replace(arithmetic, steps=steps[1:], start="bias")
    if levels and levels[0].among == "groups":
        outer, inner = replace(levels[0], stored_as=stored), levels[1:]
        if order.combine == "serial":
            outer = replace(outer, type=narrow)
        if bias == "first" and stored:
            inner, steps = (Level(parts=1, onto="bias"), *inner), steps[1:]
        elif bias == "first":
            outer, steps = replace(outer, onto="bias"), steps[1:]
        elif order.combine == "serial" and steps and (beta := _beta_without_alpha(steps[0])):
            outer, steps = replace(outer, onto="dst", beta=beta), steps[1:]
        levels = (outer, *inner)
    elif stored and steps and bias not in ("first", "after_rounding"):
        steps = (*rounding, *steps)
    if order.bias == "after_rounding" and _ADD_BIAS in steps:
        at = steps.index(_ADD_BIAS)
        steps = (*steps[:at], *rounding, *steps[at:])
    return replace(arithmetic, reduction=replace(arithmetic.reduction, levels=levels), steps=steps)


def _beta_without_alpha(step: Step) -> float:
    """beta, if the step only adds beta times the old dst to the sum, and otherwise 0."""
    if step.operand != "dst" or step.alpha_from:
        return 0.0
    return {"fused_sum": step.alpha, "fused_scale": step.beta}.get(step.op, 0.0)
