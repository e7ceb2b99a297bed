"""Which implementation takes a call, and how nocopy splits k."""

import math

import numpy as np

from .call import BYTES, Call, kind, type_name

NOCOPY_ELTWISE = {"relu", "abs", "square", "round", "linear", "clip", "logistic"}
PRESETS = {
    "hd-530": ("gen9", 24),
    "uhd-620": ("gen9", 24),
    "uhd-630": ("gen9", 24),
    "iris-pro-580": ("gen9", 72),
    "iris-xe-80": ("xe_lp", 80),
    "iris-xe-96": ("xe_lp", 96),
    "dg1": ("xe_lp", 96),
    "uhd-770": ("xe_lp", 32),
    "h100+onednn-2.3": ("other", 0),
    "h200+onednn-2.3": ("other", 0),
}


def implementation(src, weights, **options):
    return choose(Call(src, weights, **options))


def choose(call):
    if call.impl:
        return call.impl
    if _fits_a_gemm(call):
        if _nocopy_accepts(call):
            return "nocopy"
        if _ref_gemm_accepts(call):
            return "ref_gemm"
    return "ref_matmul"


def _fits_a_gemm(call):
    kinds = [kind(op) for op in call.post_ops]
    return (
        kinds in ([], ["Sum"], ["Eltwise"], ["Sum", "Eltwise"])
        and not ("Sum" in kinds and call.post_op("Sum").zero_point)
        and not call.scales
        and call.dropout is None
        and call.alpha.size == 1
        and call.zero_point("src").size == call.zero_point("weights").size == 1
        and (call.inputs <= BYTES or not call.zero_points)
    )


def _nocopy_accepts(call):
    dst, eltwise = type_name(call.dtype), call.post_op("Eltwise")
    if call.src.shape[-1] == 0 or len(call.shape) > 4:
        return False
    if eltwise is not None and eltwise.alg not in NOCOPY_ELTWISE:
        return False
    if call.inputs <= BYTES:
        return (
            dst == "s32"
            and call.bias is None
            and all(-(2**15) <= -call.zero_point(t).item() < 2**15 for t in ("src", "weights"))
        )
    if dst not in ("f32", "f16") or call.inputs != {dst}:
        return False
    if call.bias is None:
        return True
    # At rank 4 oneDNN never looks at the last dim of the bias.
    is_matrix = call.bias.ndim > 1 and min(call.bias.shape[-2:]) > 1 and len(call.shape) < 4
    return type_name(call.bias.dtype) == dst and not is_matrix


def _ref_gemm_accepts(call):
    batches = {math.prod(operand.shape[:-2]) for operand in (call.src, call.weights)}
    if len(call.shape) > 3 or len(batches) > 1 or call.zero_point("dst").size > 1:
        return False
    outputs = {type_name(t.dtype) for t in (call, call.bias) if t is not None}
    if call.inputs <= BYTES:
        return outputs <= {"f32", "s32", "s8", "u8"}
    allowed = {("f32",): {"f32"}, ("f16",): {"f16"}, ("bf16",): {"bf16", "f32"}}
    return outputs <= allowed.get(tuple(call.inputs), set())


def _is_transposed(operand):
    return operand.strides[-2] == operand.itemsize and operand.strides[-1] > operand.itemsize


def block_k(call):
    """The length of nocopy's k blocks, for f32 and f16."""
    k = call.src.shape[-1]
    if call.strategy is not None:
        return call.strategy.block_k or k
    device = call.device or "iris-xe-96"
    if isinstance(device, str):
        arch, hw_threads = PRESETS[device][0], 7 * PRESETS[device][1]
    else:
        arch, hw_threads = device.arch, device.hw_threads
    if arch not in ("gen9", "xe_lp"):
        return k
    if call.dtype == np.float16:
        return 2048
    transposes = _is_transposed(call.weights), _is_transposed(call.src)
    if transposes == (False, True):
        return 1536
    if transposes == (True, False) and arch == "xe_lp":
        # Only the 16x16 tile differs, and it is chosen when 16x8 tiles outnumber the threads.
        *batch, n, m = call.shape
        if math.ceil(m / 16) * math.ceil(n / 8) * math.prod(batch) > hw_threads:
            return 1536
    return 1024
