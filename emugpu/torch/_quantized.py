"""Adapters for PyTorch's quantized and fp8 matmuls. `_operators` says what an adapter does."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from emugpu.errors import Unsupported
from emugpu.planning.cublas import aten
from emugpu.plans.evidence import Hazard
from emugpu.problem.foreign import is_fp4_pairs
from emugpu.problem.groups import Grouped
from emugpu.problem.post_ops import Binary, Eltwise
from emugpu.torch import _int4, _quantized_linear
from emugpu.torch._calls import FLOATS, NotEmulated
from emugpu.torch._operators import require_floats, require_ranks, unsupported
from emugpu.torch._products import MatmulRunner, operand

_SMALL_FLOATS = (torch.float8_e4m3fn, torch.float8_e5m2, torch.float4_e2m1fn_x2)
_BLOCK = 128
# The block size, in rows and k elements, of each blockwise `torch.nn.functional.ScalingType`.
_BLOCK_RECIPES = {2: (1, 16), 3: (1, 32), 4: (1, _BLOCK), 5: (_BLOCK, _BLOCK)}
_NO_BLOCK_SCALES = Hazard(
    "block_scales", "the real GPU refuses MX and NVFP4 scales, which need Blackwell", None, "cuBLAS"
)


def _int_mm(runner: MatmulRunner, left: Any, right: Any) -> Any:
    if left.dtype not in (torch.int8, torch.uint8) or right.dtype != torch.int8:
        raise unsupported(left, right)
    require_ranks(left, right, (2, 2))
    return runner.matmul(left, right, torch.int32)


def _int8_weights(runner: MatmulRunner, x: Any, weights: Any, scales: Any) -> Any:
    require_floats(x, scales)
    require_ranks(x, weights, (2, 2))
    if weights.dtype != torch.int8 or scales.shape != weights.shape[:1]:
        raise NotEmulated("expected int8 weights, with a scale for each row")
    per_column = {"weights": operand(scales[None])}
    return runner.matmul(x, weights.T, x.dtype, aten.INT8_MM, scales=per_column)


def _int4_weights(
    unpack: Callable[[Any], Any], runner: MatmulRunner, x: Any, weights: Any, group: int, pairs: Any
) -> Any:
    """Each weight is `(value - 8) * scale + offset`. `pairs` has each group's scale and offset."""
    require_floats(x, pairs)
    quantized = unpack(weights)
    _require_groups(x, quantized, group, pairs.shape[:2] if pairs.shape[2:] == (2,) else ())
    scales, offsets = pairs.unbind(2)
    params = {"scales": {"weights": operand(scales)}, "zero_points": {"weights": 8}}
    if runner.is_cuda and x.dtype == torch.bfloat16:
        if x.shape[1] % _BLOCK:
            runner.add_caveat("assumed", "the order in the last, partial k block is a guess")
        weights = _int4.dequantized(quantized, scales, offsets)
        result = runner.matmul(x, weights, x.dtype, aten.INT4_MM)
        runner.report_weights(x, quantized, aten.INT4_MM, **params)
        return result
    runner.add_caveat("assumed", "the offsets are assumed to be applied in an f32 epilogue")
    # Zero points are integers, so the offsets' contribution is added in the epilogue.
    shift = x.float().unflatten(1, (-1, group)).sum(2) @ offsets.float()
    return runner.matmul(x, quantized, x.dtype, **params, post_ops=(Binary("add", operand(shift)),))


def _int4_with_zero_points(
    runner: MatmulRunner, x: Any, weights: Any, group: int, scales: Any, zeros: Any
) -> Any:
    require_floats(x, scales)
    quantized = _int4.from_words(weights)
    _require_groups(x, quantized, group, scales.shape if scales.shape == zeros.shape else ())
    params = {"scales": {"weights": operand(scales)}, "zero_points": {"weights": operand(zeros)}}
    return runner.matmul(x, quantized, x.dtype, **params)


def _pack_int4(runner: MatmulRunner, pairs: Any, inner_tiles: int) -> Any:
    if pairs.dtype != torch.uint8 or pairs.ndim != 2 or inner_tiles not in (2, 4, 8):
        raise Unsupported("int4 weights are packed from a uint8 matrix, in 2, 4 or 8 inner tiles")
    step = 16 * inner_tiles if runner.is_cuda else 8
    if 2 * pairs.shape[1] % step:
        raise Unsupported(f"to pack int4 weights, k must be a multiple of {step}")
    return _int4.to_tiles(pairs, inner_tiles) if runner.is_cuda else _int4.to_words(pairs)


def _require_groups(x: Any, quantized: Any, group: int, shape: Any) -> None:
    k, n = quantized.shape
    if x.ndim != 2 or x.shape[1] != k or group < 1 or k % group or tuple(shape) != (k // group, n):
        raise NotEmulated("the shapes do not fit")


def _dynamic_linear(
    post_ops: tuple[Eltwise, ...],
    runner: MatmulRunner,
    x: Any,
    packed: Any,
    reduce_range: bool = False,
) -> Any:
    """x is quantized to u8 as PyTorch would, with one scale and zero point."""
    weights, bias = torch.ops.quantized.linear_unpack(packed)
    if x.dtype != torch.float32 or not x.numel() or not x.isfinite().all():
        raise NotEmulated("the input is not finite f32")
    scale, zero = torch._choose_qparams_per_tensor(x, reduce_range)
    quantized = torch.quantize_per_tensor(x, scale, zero, torch.quint8).int_repr()
    if weights.qscheme() == torch.per_tensor_affine:
        scales, zeros = weights.q_scale(), weights.q_zero_point()
    else:
        scales = operand(weights.q_per_channel_scales().float())
        zeros = weights.q_per_channel_zero_points()
        zeros = operand(zeros.int()) if zeros.any() else 0
    result = runner.matmul(
        quantized.reshape(-1, x.shape[-1]),
        weights.int_repr().T,
        torch.float32,
        bias=operand(bias),
        scales={"src": scale, "weights": scales},
        zero_points={"src": zero, "weights": zeros},
        post_ops=post_ops,
    )
    return result.view(*x.shape[:-1], -1)


def _half_linear(post_ops: tuple[Eltwise, ...], runner: MatmulRunner, x: Any, packed: Any) -> Any:
    weights, bias = torch.ops.quantized.linear_unpack_fp16(packed)
    if x.dtype != torch.float32 or not x.numel():
        raise NotEmulated("the input is not f32")
    rows = x.reshape(-1, x.shape[-1])
    result = runner.matmul(rows, weights.half().T, x.dtype, bias=operand(bias), post_ops=post_ops)
    return result.view(*x.shape[:-1], -1)


def _scaled_mm(
    runner: MatmulRunner,
    left: Any,
    right: Any,
    left_scale: Any,
    right_scale: Any,
    bias: Any = None,
    result_scale: Any = None,
    out_dtype: Any = None,
    fast: bool = False,
) -> Any:
    """The scales' types and shapes tell whether they are per tensor, per row or per block."""
    m, k, n = _scaled_sizes(left, right)

    def scale_of(scale: Any, rows: int, transposed: bool) -> Grouped:
        if scale.dtype in (torch.float8_e8m0fnu, torch.float8_e4m3fn):
            group = 32 if scale.dtype == torch.float8_e8m0fnu else 16
            if runner.is_cuda:
                return Grouped(unswizzled(scale, rows, -(-k // group)), (1, group))
            return Grouped(_plain_blocks(scale, rows, -(-k // group), transposed), (1, group))
        if scale.numel() == 1:
            return Grouped(scale.reshape(1, 1), (1, 1))
        if scale.ndim != 2:
            raise NotEmulated("a scale has neither one value nor two dims")
        scale = scale.T if transposed else scale
        return Grouped(scale, (1 if len(scale) == rows else _BLOCK, _BLOCK))

    scales = scale_of(left_scale, m, False), scale_of(right_scale, n, True)
    post_ops: tuple[Binary, ...] = ()
    if result_scale is not None and (out_dtype or left.dtype) in _SMALL_FLOATS:
        if result_scale.numel() != 1 or result_scale.dtype != torch.float32:
            raise NotEmulated("scale_result is not one f32")
        if result_scale.is_meta or result_scale.item() != 1:
            ignored = "_scaled_mm ignores it on a GPU"
            fixed_in = "2.14" if runner.is_cuda else None
            runner.add_hazard(Hazard("scale_result", ignored, fixed_in, "PyTorch"))
            runner.add_caveat("assumed", "scale_result is assumed to scale the result in f32")
            post_ops = (Binary("mul", operand(result_scale.reshape(1, 1))),)
    return _scaled(runner, left, right, scales, bias, out_dtype, fast, post_ops)


def _scaled_mm_v2(runner: MatmulRunner, left: Any, right: Any, *args: Any) -> Any:
    """`args` starts with three lists for each operand: its scales, their recipes and swizzles."""
    bias, out_dtype, *rest = args[6:]
    dims, fast = rest[0] if rest else (), any(rest[1:])
    m, k, n = _scaled_sizes(left, right)
    if tuple(dims) not in ((), (1, 0), (-1, -2)):
        raise NotEmulated("contraction_dim is not supported")

    def scale_of(rows: int, scales: Any, recipes: Any, swizzles: Any) -> Grouped:
        if not 0 < len(scales) == len(recipes) or any(recipes[1:]):
            raise NotEmulated("these scaling recipes are not supported")
        scale, groups = scales[0], _BLOCK_RECIPES.get(recipes[0], (1, 1))
        if recipes[0] not in _BLOCK_RECIPES:
            scale = scale.reshape(-1, 1)
        elif any(swizzles[:1]):
            scale = unswizzled(scale, rows, -(-k // groups[1]))
        elif groups[0] > 1:  # k comes first, and is padded
            scale = scale[: -(-k // _BLOCK)].T
        for tensor_scale in () if runner.is_cuda else scales[1:]:
            scale = scale.float() * tensor_scale.reshape(1, 1)
        return Grouped(scale, groups)

    scales = scale_of(m, *args[:3]), scale_of(n, *args[3:6])
    post_ops: tuple[Binary, ...] = ()
    if runner.is_cuda and (tensor_scales := [*args[0][1:], *args[3][1:]]):
        # NVFP4's second scales are cuBLAS's alpha, which comes before the bias.
        post_ops = (Binary("mul", operand(math.prod(x.reshape(1, 1) for x in tensor_scales))),)
        if bias is not None:
            post_ops, bias = (*post_ops, Binary("add", operand(bias.reshape(1, -1)))), None
    return _scaled(runner, left, right, scales, bias, out_dtype, fast, post_ops)


def _scaled_sizes(left: Any, right: Any) -> tuple[int, int, int]:
    if left.dtype not in _SMALL_FLOATS or right.dtype not in _SMALL_FLOATS:
        raise unsupported(left, right)
    require_ranks(left, right, (2, 2))
    return left.shape[0], left.shape[1] * (1 + is_fp4_pairs(left)), right.shape[1]


def _scaled(
    runner: MatmulRunner,
    left: Any,
    right: Any,
    scales: tuple[Grouped, Grouped],
    bias: Any,
    out_dtype: Any,
    fast: bool,
    post_ops: tuple[Binary, ...],
) -> Any:
    """Run a scaled matmul. Both of `scales` have k as their second dim."""
    dtype = out_dtype or left.dtype
    if dtype not in (*FLOATS, *_SMALL_FLOATS[:2]):
        raise NotEmulated(f"a result of {dtype} is not supported")
    if any(x.values.dtype != torch.float32 and x.values.element_size() > 1 for x in scales):
        raise unsupported(*(x.values for x in scales))
    if bias is not None and bias.numel() != right.shape[1]:
        raise NotEmulated("the shapes do not fit")
    src, weights = scales
    if runner.is_cuda and runner.unit != "blackwell" and src.values.element_size() == 1:
        runner.add_hazard(_NO_BLOCK_SCALES)
        runner.add_caveat("assumed", "this GPU has no instruction for MX or NVFP4 scales")
    return runner.matmul(
        left,
        right,
        dtype,
        bias=None if bias is None else operand(bias.reshape(-1)),
        scales={
            "src": Grouped(operand(src.values), src.groups),
            "weights": Grouped(operand(weights.values.T), weights.groups[::-1]),
        },
        post_ops=post_ops,
        accumulate="relaxed" if fast and runner.is_cuda else None,
    )


def _plain_blocks(scale: Any, rows: int, columns: int, transposed: bool) -> Any:
    """oneDNN takes block scales as an unswizzled matrix, oriented like the operand they scale."""
    shape = (columns, rows) if transposed else (rows, columns)
    if scale.shape != shape:
        raise Unsupported(f"on an Intel GPU a block scale has shape {shape}, and no swizzle")
    return scale.T if transposed else scale


def swizzled_size(rows: int, columns: int) -> int:
    return -(-rows // 128) * -(-columns // 4) * 512


def unswizzled(scale: Any, rows: int, columns: int) -> Any:
    """Undo cuBLAS's block-scale layout: tiles of 128 by 4, interleaving rows that are 32 apart."""
    down, across = -(-rows // 128), -(-columns // 4)
    if scale.numel() != swizzled_size(rows, columns):
        raise NotEmulated("a block scale does not have whole tiles of 128 by 4")
    tiles = scale.view(torch.uint8).reshape(down, across, 32, 4, 4).permute(0, 3, 2, 1, 4)
    return tiles.reshape(128 * down, 4 * across)[:rows, :columns].view(scale.dtype)


_RELU = (Eltwise("relu"),)
ADAPTERS: dict[str, Callable[..., Any]] = {
    **_quantized_linear.ADAPTERS,
    "_convert_weight_to_int4pack": _pack_int4,
    "_int_mm": _int_mm,
    "_scaled_mm": _scaled_mm,
    "_scaled_mm_v2": _scaled_mm_v2,
    "_weight_int8pack_mm": _int8_weights,
    "_weight_int4pack_mm": partial(_int4_weights, _int4.from_tiles),
    "_weight_int4pack_mm_for_cpu": partial(_int4_weights, _int4.from_cpu_blocks),
    "_weight_int4pack_mm_with_scales_and_zeros": _int4_with_zero_points,
    "quantized.linear_dynamic": partial(_dynamic_linear, ()),
    "quantized.linear_relu_dynamic": partial(_dynamic_linear, _RELU),
    "quantized.linear_dynamic_fp16": partial(_half_linear, ()),
    "quantized.linear_relu_dynamic_fp16": partial(_half_linear, _RELU),
}
