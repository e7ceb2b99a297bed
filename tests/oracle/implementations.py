"""The arithmetic of nocopy, ref_gemm and ref_matmul."""

import numpy as np

from . import dispatch
from .arithmetic import BF16, chain, f32, fma, integer_product, store
from .call import BYTES, Call, kind
from .philox import keep_mask
from .steps import BINARY, eltwise, eltwise_float64


@np.errstate(all="ignore")
def matmul(src, weights, *, approximate=eltwise_float64, **options):
    """`approximate(op, x)` evaluates the eltwise algorithms that are not defined to the bit."""
    call = Call(src, weights, **options)

    def activate(x, op=None):
        op = op or call.post_op("Eltwise")
        return x if op is None else eltwise(op, x, approximate)

    nocopy = _nocopy_integer if call.inputs <= BYTES else _nocopy_float
    arithmetic = {"nocopy": nocopy, "ref_gemm": _ref_gemm, "ref_matmul": _ref_matmul}
    result = arithmetic[dispatch.choose(call)](call, activate)
    return result.reshape(call.result_shape)


def _integer_product(call):
    points = (call.zero_point(name).item() for name in ("src", "weights"))
    return integer_product(call.src, call.weights, *points)


def _nocopy_float(call, activate):
    dtype, k, block = call.dtype, call.src.shape[-1], dispatch.block_k(call)
    updates_in_f32 = dtype == np.float16 and call.post_op("Eltwise") is not None
    scalar_type = np.float32 if updates_in_f32 else dtype
    alpha, beta = call.alpha.astype(scalar_type), call.beta.astype(scalar_type)
    c = None if call.out is None else call.spread(call.out)
    for start in range(0, k, block):
        part, is_last = slice(start, start + block), start + block >= k
        total = chain(call.src[..., part], call.weights[..., part, :], np.zeros(call.shape, dtype))
        if is_last and call.bias is not None:
            total = fma(call.spread(call.bias), 1, total, dtype)
        if beta == 0:
            t = total.astype(scalar_type) * alpha
        elif updates_in_f32:
            t = fma(total, alpha, f32(c) * beta, np.float32)
        else:
            t = fma(c, beta, total * alpha, dtype)
        c = (activate(t) if is_last else t).astype(dtype)
        beta = np.float32(1)
    return c


def _nocopy_integer(call, activate):
    t = f32(_integer_product(call)) * call.alpha
    if call.beta != 0:
        t = fma(f32(call.spread(call.out)), call.beta, t, np.float32)
    return store(activate(t), call.dtype) + call.spread(call.zero_point("dst")).astype(np.int32)


def _ref_gemm(call, activate):
    working = np.float16 if call.inputs == {"f16"} else np.float32
    if call.inputs <= BYTES:
        total = _integer_product(call)
    else:
        total = chain(call.src, call.weights, np.zeros(call.shape, working))
    unset = call.bias is None and call.output_scale is None
    if unset and not call.post_ops and not call.zero_points:
        return store(total, call.dtype)
    t = total.astype(working)
    if call.bias is not None:
        t = t + call.spread(call.bias).astype(working)
    t = (f32(t) * call.alpha).astype(working)
    if call.beta != 0:
        t = t + (call.beta * f32(call.spread(call.out))).astype(working)
    t = activate(t).astype(working)
    if "dst" in call.zero_points:
        t = t + f32(call.zero_points["dst"].item())
    return store(t, call.dtype)


def _dequantise(call, name):
    x = f32(getattr(call, name))
    if name in call.zero_points:
        x = x - f32(call.zero_points[name])
    return x * f32(call.scales[name]) if name in call.scales else x


def _post_op(call, op, x, activate):
    match kind(op):
        case "Sum":
            return x + f32(op.scale) * (f32(call.spread(call.out)) - f32(op.zero_point))
        case "Binary":
            return f32(BINARY[op.alg](x, f32(call.spread(op.operand))))
        case "PRelu":
            return np.where(x > 0, x, x * f32(call.spread(op.weights)))
    return activate(x, op)


def _ref_matmul(call, activate):
    start = f32(call.spread(0 if call.bias is None else call.bias))
    x = chain(_dequantise(call, "src"), _dequantise(call, "weights"), start)
    x = x * call.spread(call.alpha)
    if call.dropout is not None:
        p = np.float32(call.dropout.p)
        kept = keep_mask(call.shape, p, call.dropout.seed)
        x = np.where(kept, x * (np.float32(1) / (np.float32(1) - p)), np.float32(0))
    for op in call.post_ops:
        x = _post_op(call, op, x, activate)
    if "dst" in call.scales:
        x = x / f32(call.spread(call.scales["dst"]))
    if "dst" in call.zero_points:
        x = x + f32(call.spread(call.zero_points["dst"]))
    if call.dtype == BF16:
        x = np.where(np.abs(x) < np.finfo(np.float32).tiny, np.copysign(np.float32(0), x), x)
    return store(x, call.dtype)
