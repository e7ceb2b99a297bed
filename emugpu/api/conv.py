"""`conv`: a forward convolution as one GEMM, whose src is gathered from the image (im2col)."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from emugpu.api.describe import describe
from emugpu.api.execution import Prepared, own_plan, prepare, prepare_plan, returned
from emugpu.api.lowered import Folding, Tensors
from emugpu.api.options import Options, resolve_options, split_options
from emugpu.api.request import Request, collect
from emugpu.api.tap_order import in_tap_order, with_weights_in_tap_order
from emugpu.errors import InvalidProblem
from emugpu.float_mode import DefaultFloatMode
from emugpu.lowering.convolution import Convolution, convolution
from emugpu.lowering.lowering import GemmOperand, Lowering
from emugpu.plans.plan import Plan
from emugpu.problem.attributes import PARAMS
from emugpu.problem.problem import Problem, label
from emugpu.problem.tensor import Strided, TensorDesc, format_shape

# A call may use 64 MB beyond its operands. This much is left beside the emulator's scratch.
_ROOM_FOR_COPIES = 12 * 2**20


def conv(
    src: Any,
    weights: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    **options: Any,
) -> Any:
    """PyTorch's `conv1d`, `conv2d` or `conv3d`, with `matmul`'s arithmetic and keywords.

    On an H100 or an H200 the bits are those of cuDNN's likely kernel. Elsewhere they are those of
    `matmul` on the im2col matrix, with k over (ic, kd, kh, kw), and not oneDNN's own kernels'.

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
    with DefaultFloatMode():
        request, arrays = collect(src, weights, bias=bias, **data, as_matrices=False)
        prepared = prepare(
            prepare_conv,
            request,
            resolve_options(arrays, **choices),
            _hashable(stride, "stride"),
            _hashable(padding, "padding"),
            _hashable(dilation, "dilation"),
            _hashable(groups, "groups"),
        )
        return returned(prepared.run(arrays), options.get("out"))


def _hashable(value: Any, name: str) -> Any:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple([each if type(each) is int else _hashable(each, name) for each in value])
    if isinstance(value, int | np.integer | str):
        return value
    raise InvalidProblem(f"{name} is {value!r}; expected integers")


class _Gemm(NamedTuple):
    """A convolution's arrays viewed as matrices, and the GEMM over them."""

    matrices: dict[str, GemmOperand]
    problem: Problem

    @property
    def copied_bytes(self) -> int:
        return sum(matrix.copied_bytes for matrix in self.matrices.values())


def plan_conv(request: Request, options: Options, *arguments: Any) -> tuple[Plan, tuple[int, ...]]:
    """The plan and the result's shape, for a request whose operands are all `TensorDesc`s."""
    descs: Any = request.operands
    strided = (
        (name, Strided(x.shape, tuple(step * x.dtype.itemsize for step in x.strides), x.dtype))
        for name, x in descs
    )
    tensors = Tensors(request._replace(operands=tuple(strided)))
    geometry, result, operands = _laid_out(tensors, arguments, resident=False)
    problem = _gathered(tensors, geometry, geometry.lowering, operands).problem
    return own_plan(problem, options), result.shape


def _laid_out(
    tensors: Tensors, arguments: tuple[Any, ...], resident: bool
) -> tuple[Convolution, Strided, dict[str, Strided]]:
    """The convolution's geometry, the layout of a new result, and all operands including dst."""
    shapes = (tensors.operands[name].shape for name in ("src", "weights"))
    geometry = convolution(next(shapes), next(shapes), *arguments)
    if any(_is_channels_last(tensors.operands[x], geometry.rank) for x in ("src", "weights")):
        geometry = replace(geometry, window=replace(geometry.window, channels_last=True))
    result = _result(geometry, tensors.result_type, resident)
    return geometry, result, _operands(geometry, tensors.operands, result)


def _is_channels_last(array: Strided, rank: int) -> bool:
    """By PyTorch's rule, in which even the stride of a batch of 1 counts.

    It has no such layout for one spatial dim, or for an image without a batch dim.
    """
    if rank == 1 or len(array.shape) < rank + 2 or not array.strides[1]:
        return False
    spanned = 0
    for dim in (1, *range(rank + 1, 1, -1)):
        if array.strides[dim] < spanned:
            return False
        spanned = array.strides[dim] * array.shape[dim]
    return array.strides[1] < spanned <= array.strides[0]


def prepare_conv(request: Request, options: Options, *arguments: Any) -> Prepared:
    """The plan and its runner. `arguments` are the stride, padding, dilation and groups."""
    tensors, resident = Tensors(request), options.resident_on is not None
    geometry, result, operands = _laid_out(tensors, arguments, resident)
    gemm = _gathered(tensors, geometry, geometry.lowering, operands)
    plan = own_plan(gemm.problem, options)
    if gemm.copied_bytes > (0 if resident else _ROOM_FOR_COPIES) and _can_batch_by_image(
        plan, geometry
    ):
        by_image = _gathered(tensors, geometry, geometry.by_image, operands)
        if by_image.copied_bytes < gemm.copied_bytes:
            gemm = by_image
    # If src can be viewed as the im2col matrix, as for a 1x1 kernel, nothing needs gathering.
    order = plan.arithmetic.tap_order
    may_view = order is None and gemm.problem.src.ndim == 2
    if may_view and (src := geometry.in_place(geometry.lowering, operands["src"])):
        matrices = gemm.matrices | {"src": src}
        gemm = _Gemm(matrices, describe(tensors.as_gemm(matrices)))
    if order:
        run = prepare_plan(plan, options, layout=in_tap_order(gemm.problem, order)).run
        run = with_weights_in_tap_order(run, order.columns(geometry.window.kernel))
    else:
        run = prepare_plan(plan, options, layout=gemm.problem).run
    return Prepared(plan, Folding(tensors, gemm.matrices, result, run, resident).run)


def _result(geometry: Convolution, dtype: np.dtype[Any], resident: bool) -> Strided:
    """The layout of a new result. On a GPU it is in C order, which pyopencl can download."""
    if resident or geometry.batch in (None, 1):
        return Strided.dense(geometry.lowering.shapes["dst"], dtype)
    return geometry.lowering.result("mbn", dtype)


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
    if name == "output_scale" and sum(size != 1 for size in shape) > 1:
        raise InvalidProblem(f"{found}; expected one value, or values along one axis")
    if PARAMS[name] == "src" and any(size != 1 for size in shape[-rank:]):
        raise InvalidProblem(
            f"{found}, and so varies across the image; expected one value, or one for each "
            f"image or channel, in a shape such as (channels{', 1' * rank})"
        )


def _gathered(
    tensors: Tensors, geometry: Convolution, lowering: Lowering, operands: dict[str, Strided]
) -> _Gemm:
    """The GEMM whose src is the row-major im2col matrix, which back ends gather from the image."""
    groups = tensors.groups(lowering)
    others = {
        name: lowering.fold(name, array, groups.get(name, ()))
        for name, array in operands.items()
        if name != "src"
    }
    request = tensors.as_gemm(others)
    im2col = ("src", TensorDesc(lowering.src_shape, operands["src"].dtype))
    problem = describe(request._replace(operands=(im2col, *request.operands)), geometry.window)
    return _Gemm({"src": geometry.image(lowering, operands["src"])} | others, problem)


def _can_batch_by_image(plan: Plan, geometry: Convolution) -> bool:
    """Whether each image can be a batch entry: an output's bits must not depend on its tile."""
    reduction = plan.arithmetic.reduction
    by_tile = reduction.exceptions or reduction.race_seed is not None
    grouped = any(param.groups for param in plan.problem.attrs.params().values())
    return (geometry.batch or 1) > 1 and not by_tile and not grouped
