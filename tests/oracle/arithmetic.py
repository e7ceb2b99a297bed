"""Single roundings, sums along k, and conversions."""

import ml_dtypes
import numpy as np

BF16 = np.dtype(ml_dtypes.bfloat16)


def f32(value):
    return np.asarray(value).astype(np.float32)


def fma(a, b, c, dtype):
    """a * b + c, rounded once to float32 or float16. The result has at least one dim."""
    product = np.atleast_1d(np.multiply(a, b, dtype=np.float64))  # Exact: 48 bits at most.
    total = np.add(product, c, dtype=np.float64, order="C")
    # Rounding to float64 first does harm only if it lands on a tie of the narrow type, and
    # every such tie ends in 28 zero bits. Move those off the tie, to where the exact sum is.
    suspect = total.view(np.int64) & (2**28 - 1) == 0
    if suspect.any():
        x, y, rounded = (np.broadcast_to(v, total.shape)[suspect] for v in (product, c, total))
        from_y = rounded - x
        lost = (x - (rounded - from_y)) + (y - from_y)
        nudged = np.nextafter(rounded, np.copysign(np.inf, lost))
        total[suspect] = np.where(np.abs(lost) > 0, nudged, rounded)
    return total.astype(dtype)


def chain(src, weights, start, dtype=None):
    """Add the products to `start` in ascending k, each fused and rounded to `dtype` or start's."""
    src, weights = src.astype(np.float64), weights.astype(np.float64, order="C")
    total = start
    for k in range(src.shape[-1]):
        total = fma(src[..., :, k, None], weights[..., None, k, :], total, dtype or start.dtype)
    return total


def integer_product(src, weights, src_zero, weights_zero):
    """The product of the centred operands, modulo 2^32."""
    centred = src.astype(np.int64) - src_zero, weights.astype(np.int64) - weights_zero
    return np.matmul(*centred).astype(np.int32)


def store(value, dtype):
    """Round to nearest even. Integers saturate, and take NaN as 0."""
    if dtype.kind not in "iu":
        return value.astype(dtype)
    limits = np.iinfo(dtype)
    whole = np.rint(np.nan_to_num(value.astype(np.float64)))
    return np.clip(whole, limits.min, limits.max).astype(dtype)
