"""A matrix unit's chain, in float64, where every step but the last is exact."""

import numpy as np

LEAST_NORMAL = {"f16": -14, "bf16": -126, "tf32": -126, "f8_e4m3": -6, "f8_e5m2": -14}
NO_EXPONENT = -5000


def unit_chain(src, weights, start, adder, formats, sums_f16=False):
    """`start + src @ weights` for f32 matrices. `adder` has a unit's parameters as attributes."""
    with np.errstate(all="ignore"):
        a, b = (_read(x, adder).astype(np.float64) for x in (src, weights))
        exponents_a, exponents_b = (
            _exponent(x, LEAST_NORMAL[f]) for x, f in zip((a, b), formats, strict=True)
        )
        total = np.broadcast_to(start, (len(a), b.shape[1])).astype(np.float64)
        for first in range(0, a.shape[1], adder.terms):
            block = slice(first, first + adder.terms)
            products = a[:, block, None] * b[block]
            top = (exponents_a[:, block, None] + exponents_b[block]).max(1)
            total = _instruction(products, top, total, adder, -14 if sums_f16 else -126)
        return total.astype(np.float32)


def _read(factors, adder):
    cut = np.where(np.isnan(factors), factors, (factors.view(np.uint32) & 0xFFFFE000).view("f4"))
    return np.where(adder.flushes & (np.abs(cut) < 2.0**-126), 0, cut)


def _exponent(x, least):
    return np.where(x == 0, NO_EXPONENT, np.maximum(np.frexp(x)[1] - 1, least))


def _instruction(products, top, c, adder, least):
    is_joint, cut = adder.entry == "joint", {"zero": np.trunc, "floor": np.floor}[adder.cut]
    top = np.maximum(top, adder.least_exponent)
    place = np.ldexp(
        1.0, (np.maximum(top, _exponent(c, least)) if is_joint else top) - adder.fraction_bits
    )
    total = cut(products / place[:, None]).sum(1) * place
    total = total + cut(c / place) * place if is_joint else _add_to_odd(total, c)

    last = np.ldexp(1.0, np.maximum(_exponent(total, least), least) - adder.result_bits)
    total = {"zero": np.trunc, "nearest": np.rint}[adder.final](total / last) * last + 0.0
    total = np.where(np.abs(total) >= 2.0 ** (2 - least), total * np.inf, total)
    by_ieee = products.sum(1) + c
    return np.where(np.isfinite(by_ieee), total, by_ieee)


def _add_to_odd(x, y):
    """An inexact sum is moved to the neighbour whose last bit is set, so that it is no tie."""
    total = x + y
    from_y = total - x
    lost = (x - (total - from_y)) + (y - from_y)
    is_even = total.view(np.int64) & 1 == 0
    return np.where((lost != 0) & is_even, np.nextafter(total, lost * np.inf), total)
