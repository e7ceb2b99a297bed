"""cuDNN's plan for a forward convolution on Hopper, as PyTorch calls it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from emugpu.devices.device import Device
from emugpu.planning.cublas.cudnn_choice import Choice, Layer, likely_choice, recorded_choice
from emugpu.planning.cublas.cudnn_kernels import KERNELS
from emugpu.planning.cublas.tiles import likely_tiles
from emugpu.planning.overrides import Overrides
from emugpu.planning.tiling import with_launches, with_overrides
from emugpu.plans.arithmetic import Step
from emugpu.plans.evidence import Doubt, Evidence
from emugpu.plans.limits import input_family
from emugpu.plans.obstacles import Obstacle
from emugpu.plans.plan import Plan
from emugpu.problem.attributes import Attributes
from emugpu.problem.dtypes import DType
from emugpu.problem.problem import Problem
from emugpu.problem.window import Window

DETERMINISTIC_NOTE = "cuDNN was recorded without the deterministic settings"

# The kernel's side and the stride of the recorded layers, on 3 channels and on many.
_FIRST_LAYERS = {(3, 1), (3, 2), (4, 4), (7, 2), (14, 14), (16, 16), (32, 32)}
_LATER_LAYERS = {(1, 1), (1, 2), (3, 1), (3, 2)}


def obstacles(problem: Problem, device: Device) -> Iterator[Obstacle]:
    window, attrs, type_ = problem.window, problem.attrs, problem.src.type
    types = {type_, problem.weights.type, problem.dst.type}
    options = replace(attrs, deterministic=False, race_seed=None)
    if device.unit != "hopper":
        yield Obstacle("its kernels are known on Hopper only", "use h100 or h200")
    elif window is None or problem.src.ndim > 2 or window.image[0] * window.kernel[0] > 1:
        yield Obstacle("it takes 1-D and 2-D convolutions without groups", "use cublas")
    elif not _has_usual_channels(problem, window):
        yield Obstacle(
            "it takes channels in multiples of 16 from 32, or 3 input channels", "use cublas"
        )
    elif len(types) > 1 or type_ not in (DType.F32, DType.F16, DType.BF16):
        yield Obstacle("it takes f32, f16 or bf16 throughout", "convert the operands")
    elif options not in (Attributes(fpmath=x) for x in (None, "strict", "tf32")):
        yield Obstacle("PyTorch gives it only a bias and the tf32 mode", "drop the other options")


def plan(problem: Problem, device: Device, overrides: Overrides) -> Plan:
    window = problem.window
    assert window is not None
    layer = _layer(problem, window)
    recorded = recorded_choice(layer) if _is_square(layer, window) else None
    choice = recorded or likely_choice(layer)
    parts = 1 if overrides.split_k else choice.parts
    arithmetic = KERNELS[choice.kernel].arithmetic(layer.type, layer.inputs, window.kernel, parts)
    if problem.bias is not None:  # PyTorch adds it to cuDNN's rounded result
        rounding = [Step(f"round_{layer.type}")] * (problem.dst.type != DType.F32)
        arithmetic = replace(arithmetic, steps=(*rounding, Step("add", "bias")))

    evidence = Evidence("measured")
    for level, note in _doubts(layer, window, choice, recorded is not None, device):
        evidence = evidence.weakened(level, note)
    if problem.attrs.deterministic:
        evidence = evidence.weakened("predicted", DETERMINISTIC_NOTE)
    if overrides.split_k and overrides.split_k.parts != choice.parts:
        evidence = evidence.weakened("assumed", "cuDNN's split-K cannot be chosen")
    tiles = likely_tiles(problem, device, input_family(arithmetic.dot), parts)
    tiles = replace(tiles, split="global" if parts > 1 else "none")
    runs = "runs" if recorded and device.survey == "h200" else "is likely to run"
    why = f"cuDNN {runs} {choice.kernel}"
    own = Plan(problem, device, device, "cudnn", arithmetic, tiles, (), why, evidence=evidence)
    return with_overrides(with_launches(replace(own, library_kernel=choice.kernel)), overrides)


def _has_usual_channels(problem: Problem, window: Window) -> bool:
    inputs, outputs = problem.src.shape[-1] // math.prod(window.kernel), problem.dst.shape[-1]
    counts = (outputs,) if inputs == 3 else (inputs, outputs)
    return problem.src.shape[0] > 0 and all(x >= 32 and x % 16 == 0 for x in counts)


def _layer(problem: Problem, window: Window) -> Layer:
    (rows, k), pixels, taps = problem.src.shape, math.prod(window.output), math.prod(window.kernel)
    is_tf32 = problem.src.type == DType.F32 and problem.attrs.fpmath == "tf32"
    type_ = "tf32" if is_tf32 else str(problem.src.type)
    sizes = rows // pixels, k // taps, problem.dst.shape[-1], pixels, taps, window.stride[2]
    return Layer(type_, window.channels_last, *sizes)


def _is_square(layer: Layer, window: Window) -> bool:
    """Whether it is of a recorded kind and its image is square, so that `layer` says all."""
    side = window.output[2]
    usual = (1, side * layer.stride, side * layer.stride), (1, side, side)
    return (window.image, window.output) == usual and _is_recorded_kind(layer, window)


def _is_recorded_kind(layer: Layer, window: Window) -> bool:
    """Whether the rule was fitted to layers with such a kernel, stride and padding."""
    side, stride = window.kernel[2], layer.stride
    padding = 0 if side == stride else side // 2
    usual = (1, side, side), (1, stride, stride), (0, padding, padding), (1, 1, 1)
    kinds = _FIRST_LAYERS if layer.inputs == 3 else _LATER_LAYERS
    is_plain = (window.kernel, window.stride, window.padding, window.dilation) == usual
    return is_plain and (side, stride) in kinds


def _doubts(
    layer: Layer, window: Window, choice: Choice, is_recorded: bool, device: Device
) -> Iterator[Doubt]:
    name = choice.kernel
    if not _is_recorded_kind(layer, window):
        yield "assumed", f"no convolution of this kind was recorded, so {name} is a guess"
    elif not is_recorded:
        yield "predicted", f"this layer was not recorded; a rule fitted to others gives {name}"
    elif device.survey != "h200":
        yield "predicted", f"an H200 ran {name} here, and this GPU may choose another kernel"
    if unknown := KERNELS[name].unknown:
        yield "assumed", f"the order of cuDNN's kernel, {name}, is not known: {unknown}"
