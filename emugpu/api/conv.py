"""`conv`: a forward convolution as one GEMM, whose src is gathered from the image."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from emugpu.api.execution import Runner, describe_call, load, plan_problem
from emugpu.api.lowered import Call, Lowered, collect_tensors
from emugpu.api.matmul import split_options
from emugpu.api.options import Options, resolve_options
from emugpu.api.request import Request
from emugpu.devices.strategy import TILED_ORDERS
from emugpu.errors import InvalidProblem
from emugpu.lowering.convolution import Convolution, convolution
from emugpu.lowering.lowering import Matrix, Strided
from emugpu.planners import reference as ref_matmul
from emugpu.plans.plan import Plan
from emugpu.plans.tiling import with_tiles
from emugpu.problem.attributes import PARAMS
from emugpu.problem.problem import Problem, label
from emugpu.problem.tensor import TensorDesc, format_shape

# What the emulator's own scratch leaves of the 64 MB that a call may use.
_ROOM_FOR_COPIES = 12 * 2**20


def conv(
    src: Any,
    weights: Any,
    *,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    **options: Any,
) -> Any:
    """PyTorch's `conv1d`, `conv2d` or `conv3d`, with `matmul`'s arithmetic and keywords.

    The bits are those of `matmul` on the im2col matrix, with k over (ic, kd, kh, kw). They are
    not those of oneDNN's own convolution kernels.

    Args:
        src: ([batch,] channels, *image), with any strides.
        weights: (output channels, channels / groups, *kernel).
        bias: One value for each output channel, or else anything that broadcasts against the
            result. Every other operand broadcasts against its tensor, as in `matmul`.
        stride: An integer, or one for each spatial dim. `dilation` likewise.
        padding: The same, or a (before, after) pair for each dim, or "same" or "valid".

    Returns:
        ([batch,] output channels, *output). A NumPy batch of several has its channels last
        in memory.

    Raises:
        InvalidProblem: The arguments are malformed.
        Unsupported: A forced implementation, or the device, cannot run the problem.
    """
    data, choices = split_options("conv", options)
    request, arrays = collect_tensors(src, weights, data | {"bias": bias})
    resolved = resolve_options(arrays, **choices)
    lowered = _lower(
        request,
        resolved,
        _hashable(stride, "stride"),
        _hashable(padding, "padding"),
        _hashable(dilation, "dilation"),
        _hashable(groups, "groups"),
    )
    result = lowered.run(arrays, resolved.resident_on is not None)
    return result if data.get("out") is None else data["out"]


def _hashable(value: Any, name: str) -> Any:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple([each if type(each) is int else _hashable(each, name) for each in value])
    if isinstance(value, int | np.integer | str):
        return value
    raise InvalidProblem(f"{name} is {value!r}; expected integers")


@lru_cache(maxsize=512)
def _lower(request: Request, options: Options, *arguments: Any) -> Lowered:
    call = Call(request)
    geometry = convolution(call.operands["src"].shape, call.operands["weights"].shape, *arguments)
    resident = options.resident_on is not None
    result = _result(geometry, call.dtypes["dst"].itemsize, resident)
    operands = _operands(geometry, call.operands, result)
    choices = list(_arrangements(call, geometry, operands))
    plan = plan_problem(choices[0].problem, options)
    room = 0 if resident else _ROOM_FOR_COPIES
    best = min(choices, key=lambda each: each.cost(room))
    runner = load(plan, options) if best is choices[0] else _load_as(plan, best.problem, options)
    return Lowered(call, best.matrices, result, runner)


def _result(geometry: Convolution, itemsize: int, resident: bool) -> Strided:
    """pyopencl can only download an array that is contiguous in C or Fortran order."""
    if resident or geometry.batch in (None, 1):
        return Strided.dense(geometry.lowering.shapes["dst"], itemsize)
    return geometry.lowering.result("mbn", itemsize)


def _operands(
    geometry: Convolution, given: dict[str, Strided], result: Strided
) -> dict[str, Strided]:
    operands = given | {"dst": given.get("dst", result)}
    for name in PARAMS.keys() & operands.keys():
        _check_param(name, operands[name].shape, geometry.rank)
    bias = operands.get("bias")
    if bias is not None and len(bias.shape) == 1:
        channels = geometry.groups * geometry.outputs
        if bias.shape[0] not in (1, channels):
            raise InvalidProblem(
                f"bias has {bias.shape[0]} values; expected {channels}, one for each output channel"
            )
        operands["bias"] = bias._replace(
            shape=bias.shape + (1,) * geometry.rank, strides=bias.strides + (0,) * geometry.rank
        )
    return operands


def _check_param(name: str, shape: tuple[int, ...], rank: int) -> None:
    found = f"{label(name)} has shape {format_shape(shape)}"
    if sum(size != 1 for size in shape) > 1:
        raise InvalidProblem(f"{found}; expected one value, or values along one axis")
    if PARAMS[name] == "src" and any(size != 1 for size in shape[-rank:]):
        raise InvalidProblem(
            f"{found}, and so varies across the image; expected one value, or one for each "
            f"image or channel, in a shape such as (channels{', 1' * rank})"
        )


class _Arrangement(NamedTuple):
    """One way to bind the arrays to a GEMM. All of them have the same outputs, in one order."""

    matrices: dict[str, Matrix]
    problem: Problem

    def cost(self, room: int) -> tuple[int, int]:
        """The bytes copied beyond `room`, and then all those moved before multiplying."""
        src, weights, dst = self.problem.src, self.problem.weights, self.problem.dst
        copied = sum(matrix.copied_bytes for matrix in self.matrices.values())
        gathered = math.prod(src.shape) * src.type.itemsize if self.problem.window else 0
        staged = math.prod(dst.shape[:-2] + weights.shape[-2:]) * weights.type.itemsize
        return max(copied - room, 0), 2 * copied + gathered + staged


def _arrangements(
    call: Call, geometry: Convolution, operands: dict[str, Strided]
) -> Iterator[_Arrangement]:
    """The first, whose src is the row-major im2col matrix, is the one that decides the bits."""
    several = geometry.batch is not None and geometry.batch > 1
    for lowering in (geometry.lowering, geometry.by_image)[: 1 + several]:
        others = {name: lowering.fold(name, x) for name, x in operands.items() if name != "src"}
        request = call.as_gemm(others)
        im2col = ("src", TensorDesc(lowering.src_shape, call.dtypes["src"]))
        request = request._replace(operands=(im2col, *request.operands), window=geometry.window)
        image = geometry.image(lowering, operands["src"])
        yield _Arrangement({"src": image} | others, describe_call(request))

        # Only a problem with a window may have a scale that varies along both g and oc.
        if geometry.groups == 1 and (src := geometry.in_place(lowering, operands["src"])):
            matrices = {"src": src} | others
            yield _Arrangement(matrices, describe_call(call.as_gemm(matrices)))


def _load_as(plan: Plan, problem: Problem, options: Options) -> Runner:
    """Run the plan's arithmetic on another arrangement. Reports still show the plan itself."""
    twin = replace(plan, problem=problem)
    if plan.strategy.loop_order in TILED_ORDERS:
        twin = with_tiles(twin, plan.strategy, plan.target, plan.why)
    else:
        schedule = ref_matmul.plan(problem, plan.device, None)
        twin = replace(twin, strategy=schedule.strategy, launches=schedule.launches)
    if options.backend != "emulator":
        from emugpu.api.execution import for_backend

        twin = for_backend(twin, options)
    runner = load(twin, options._replace(verbose=False))
    if options.verbose:
        from emugpu.api.verbose import logged

        return logged(runner, plan)
    return runner
