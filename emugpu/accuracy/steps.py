"""The post-ops and dropout's mask, in NumPy and float64."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from emugpu.problem.post_ops import Eltwise

_erfc = np.vectorize(math.erfc, otypes=[np.float64])


def _logistic(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _gated(x: Any, gate: Any) -> Any:
    """`x * gate`, but 0 where the gate is 0. That is the limit, even for an infinite x."""
    return np.where(gate == 0, 0.0, x * gate)


def _clip(x: Any, low: float, high: float) -> Any:
    return np.minimum(np.fmax(x, low), high)


def _comparison(compare: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda x, y: compare(x, y).astype(np.float64)


# Each takes x, alpha and beta.
ELTWISE: dict[str, Callable[[Any, float, float], Any]] = {
    "relu": lambda x, a, b: np.where(x > 0, x, x * a) if a else np.fmax(x, 0),
    "abs": lambda x, a, b: np.abs(x),
    "square": lambda x, a, b: x * x,
    "round": lambda x, a, b: np.rint(x),
    "sqrt": lambda x, a, b: np.sqrt(x),
    "exp": lambda x, a, b: np.exp(x),
    "log": lambda x, a, b: np.log(x),
    "tanh": lambda x, a, b: np.tanh(x),
    "pow": lambda x, a, b: a * np.float_power(x, b),
    "clip": _clip,
    "clip_v2": _clip,
    "bounded_relu": lambda x, a, b: _clip(x, 0, a),
    "elu": lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
    "logistic": lambda x, a, b: _logistic(x),
    "swish": lambda x, a, b: _gated(x, _logistic(a * x)),
    "soft_relu": lambda x, a, b: np.logaddexp(0, a * x) / a,
    "logsigmoid": lambda x, a, b: -np.logaddexp(0, -x),
    "mish": lambda x, a, b: _gated(x, np.tanh(np.logaddexp(0, x))),
    "hardsigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "hardswish": lambda x, a, b: x * np.clip(a * x + b, 0, 1),
    "gelu_tanh": lambda x, a, b: _gated(
        x, _logistic(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x))
    ),
    "gelu_erf": lambda x, a, b: _gated(x, _erfc(-x * math.sqrt(0.5)) / 2),
}

BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": lambda x, y: np.where(y < x, y, x),
    "max": lambda x, y: np.where(x < y, y, x),
    "ge": _comparison(np.greater_equal),
    "gt": _comparison(np.greater),
    "le": _comparison(np.less_equal),
    "lt": _comparison(np.less),
    "eq": _comparison(np.equal),
    "ne": _comparison(np.not_equal),
    "prelu": lambda x, y: np.where(x > 0, x, x * y),
}


def turning_points(alg: str, alpha: float, beta: float) -> tuple[float, ...]:
    """Where an activation changes direction or has a kink. The gated ones dip below 0."""
    if alg == "swish" and alpha:
        return (-1.278464543 / alpha,)
    if alg == "hardswish" and alpha:
        return -beta / alpha, -beta / (2 * alpha), (1 - beta) / alpha
    dips = {"gelu_erf": (-0.751791525,), "gelu_tanh": (-0.752461422,), "mish": (-1.192431215,)}
    return dips.get(alg, ())


def instruction_error(op: Eltwise, size: Any) -> Any:
    """The absolute error that Intel's short sequences add for an x of this size, in f32 epsilons.

    Most of them add 1 to a small number, or take it away. `pow` rounds a logarithm.
    """
    if op.alg == "pow":
        power = np.float_power(size, op.beta)
        return np.nan_to_num(abs(op.alpha) * power * np.abs(np.log2(power)), posinf=0.0)
    if op.alg in ("mish", "gelu_erf"):
        return 4 * np.minimum(size, 32)
    factors = {"tanh": 1, "logsigmoid": 1, "elu": op.alpha, "soft_relu": 1 / (op.alpha or 1)}
    return 2 * abs(factors.get(op.alg, 0))


def kept(positions: Any, p: float, seed: int) -> np.ndarray:
    """Whether dropout keeps the elements at these row-major positions (Philox4x32-10)."""
    low = 2**32 - 1
    position = np.asarray(positions, np.uint64) & low
    counter = [(position >> 2 << 2) + word for word in range(4)]
    for turn in range(10):
        first, second = counter[0] * 0xD2511F53, counter[2] * 0xCD9E8D57
        counter = [
            second >> 32 ^ counter[1] ^ (seed + turn * 0x9E3779B9) & low,
            second & low,
            first >> 32 ^ counter[3] ^ (seed + turn * 0xBB67AE85) & low,
            first & low,
        ]
    bits: np.ndarray = np.choose((position & 3).astype(np.intp), counter)
    return bits > max(0, math.ceil(p * 2**32) - 1)
