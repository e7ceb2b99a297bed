"""The problems that the real library leaves to its reference kernel, whatever its catalogue has.

For these, `matmul` sums with a fast kernel and adds a second pass, as a caller could. `replay`
cannot assume that of a logged call. The rules are those of v3.13.1's `gemm/jit.hpp`,
`gemm/jit/pd.cpp` and `gemm/with_post_ops.cpp`.
"""

from __future__ import annotations

from collections.abc import Iterator

from emugpu.devices.device import Device
from emugpu.planning.scaling import is_grouped
from emugpu.plans.obstacles import Obstacle
from emugpu.problem.attributes import SCALES
from emugpu.problem.dtypes import FP8, DType
from emugpu.problem.gemm_desc import is_transposed
from emugpu.problem.post_ops import Binary, PRelu, Select, Sum
from emugpu.problem.problem import Problem
from emugpu.problem.tensor import varying_dims

_WIDE_FLOATS = (DType.F32, DType.F16, DType.BF16)
_FUSED_BINARIES = ("add", "sub", "mul", "div", "min", "max")


def obstacles(problem: Problem, device: Device) -> Iterator[Obstacle]:
    src, weights, dst = problem.src.type, problem.weights.type, problem.dst
    multiplies = (src == weights and src.is_float) or {src, weights} <= set(FP8)
    multiplies |= src.is_8bit and not weights.is_float and weights.bits <= 8
    if not multiplies and not _decompresses(problem):
        yield Obstacle(
            f"it does not multiply {src} by {weights}", "give src and the weights one type"
        )
    elif _decompresses(problem) and not weights.is_float and not problem.attrs.apply_to_int:
        yield Obstacle(
            f"fpmath does not allow {weights} weights to be widened",
            "set fpmath's apply_to_int, which a log shows as attr-fpmath:MODE:true",
        )
    elif _decompresses(problem) and is_transposed(dst) and min(dst.shape[-2:]) > 1:
        yield Obstacle("quantized weights need a row-major dst", "transpose dst afterwards")
    elif any(isinstance(op, Select) for op in problem.attrs.post_ops):
        yield Obstacle("a post-op is a select", "apply the select afterwards")
    elif (unfused := next(_unfused(problem, device), None)) and (
        excluded := next(_beyond_a_second_pass(problem), None)
    ):
        yield Obstacle(
            f"the kernel does not take {unfused}, and a second pass does not take {excluded}",
            f"avoid {unfused}",
        )


def _decompresses(problem: Problem) -> bool:
    src, weights = problem.src.type, problem.weights.type
    return src.is_float and weights.bits <= 8 and weights.bits < src.bits


def _unfused(problem: Problem, device: Device) -> Iterator[str]:
    """The features of the problem that a kernel cannot apply in its own epilogue."""
    attrs, weights, dst = problem.attrs, problem.weights.type, problem.dst.type
    ops, kinds = attrs.post_ops, [type(op) for op in attrs.post_ops]
    if not stores(problem):
        yield f"a result in {dst}"
    if problem.bias is not None and not problem.bias.type.is_float:
        yield "an integer bias"
    if any(isinstance(op, Binary) and op.alg not in _FUSED_BINARIES for op in ops):
        yield "a comparison"
    if kinds.count(Sum) > 1 or kinds.count(PRelu) > 1:
        yield "a second sum or prelu"
    if attrs.dropout is not None:
        yield "dropout"
    if device.arch == "xe_lp" and attrs.params().keys() & SCALES.keys():
        yield "scales on Xe-LP"
    for tensor in ("src", "weights"):
        scale, point = (getattr(attrs, f"{tensor}_{kind}") for kind in ("scale", "zero_point"))
        if scale and point and scale.groups and point.groups and scale.groups != point.groups:
            yield "scales and zero points in different groups"
    if attrs.weights_zero_point is not None and attrs.weights_zero_point.group(-1) > 1:
        yield "zero points in groups of columns"
    if attrs.src_zero_point is not None and attrs.src_zero_point.desc.type.bits == 4:
        yield "4-bit zero points of src"
    if (
        problem.src.type.is_8bit
        and weights.bits == 4
        and problem.attrs.group_along_k("src_zero_point")
    ):
        yield "grouped zero points of src beside 4-bit weights"
    if attrs.dst_scale is not None and attrs.dst_scale.groups:
        is_mx = attrs.dynamic_scale == "mx" and attrs.dst_scale.groups[-2:] == (1, 32)
        if not is_mx or device.arch in ("xe_lp", "xe_hpg"):
            yield "these groups of dst's scales"


def stores(problem: Problem) -> bool:
    """Whether a kernel may write dst's type itself, with no second pass."""
    weights, dst = problem.weights.type, problem.dst.type
    if _decompresses(problem):
        return dst in (*_WIDE_FLOATS, *FP8)
    if not weights.is_float:
        return dst in (*_WIDE_FLOATS, DType.S32) or dst.is_8bit
    return weights.bits != 16 or dst in (weights, DType.F32, *FP8)


def _beyond_a_second_pass(problem: Problem) -> Iterator[str]:
    """The features that oneDNN's own second pass for post-ops cannot apply either."""
    attrs, src, weights, dst = problem.attrs, problem.src.type, problem.weights.type, problem.dst
    if attrs.rounding is not None:
        yield "stochastic rounding"
    if dst.type in (DType.S4, DType.U4):
        yield "4-bit integers"
    if any(param.groups for name, param in attrs.params().items() if name not in SCALES):
        yield "grouped zero points"
    if attrs.src_scale is not None and varying_dims(attrs.src_scale.desc):
        yield "several scales of src"
    widens_integers = src in _WIDE_FLOATS and dst.type in _WIDE_FLOATS and not weights.is_float
    if is_grouped(problem, "weights_scale") and not widens_integers:
        yield "grouped scales"
    is_dynamic = attrs.dynamic_scale is not None and weights.is_float and src.bits <= 8
    if attrs.dst_scale is not None and varying_dims(attrs.dst_scale.desc) and not is_dynamic:
        yield "several scales of dst"
