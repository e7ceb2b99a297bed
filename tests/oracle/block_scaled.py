"""Blackwell's block-scaled instructions, in float64, where every step but the last is exact."""

import ml_dtypes
import numpy as np

NO_EXPONENT = -5000


def block_scaled_arithmetic(src, weights, src_scales, weights_scales, start):
    """Matrices of their own types, with a scale for each element. `start` is f32."""
    is_fp4 = src.dtype == weights.dtype == ml_dtypes.float4_e2m1fn
    terms, run, fraction_bits, least = (64, 16, 35, -139) if is_fp4 else (32, 1, 25, -133)

    def pairs(combine, left, right):
        joined = combine(left[:, None, :], right.T[None])
        padding = -joined.shape[2] % terms
        return np.pad(joined, ((0, 0), (0, 0), (0, padding))).reshape(*joined.shape[:2], -1, run)

    with np.errstate(all="ignore"):
        wide = [x.astype(np.float64) for x in (src, weights, src_scales, weights_scales)]
        products, scales = pairs(np.multiply, *wide[:2]), pairs(np.multiply, *wide[2:])[..., 0]
        exponents = pairs(np.add, _exponent(src_scales), _exponent(weights_scales))[..., 0]
        if not is_fp4:
            exponents = exponents + pairs(np.add, _exponent(src), _exponent(weights))[..., 0]
        exponents = np.where((products != 0).any(-1), exponents, NO_EXPONENT)
        values = products.sum(-1) * scales
        total = np.broadcast_to(start, values.shape[:2]).astype(np.float32)
        for first in range(0, values.shape[2], terms // run):
            block = np.s_[..., first : first + terms // run]
            top = np.maximum(np.maximum(exponents[block].max(-1), _exponent(total)), least)
            place = np.ldexp(1.0, top - fraction_bits)
            whole = np.trunc(values[block] / place[..., None]).sum(-1) + np.trunc(total / place)
            total = _towards_zero(whole * place)
        return total


def _exponent(x):
    wide = x.astype(np.float64)
    own = np.maximum(np.frexp(wide)[1] - 1, ml_dtypes.finfo(x.dtype).minexp)
    return np.where(wide == 0, NO_EXPONENT, own)


def _towards_zero(x):
    last = np.ldexp(1.0, np.maximum(np.frexp(x)[1] - 1, -126) - 23)
    return (np.trunc(x / last) * last + 0.0).astype(np.float32)
