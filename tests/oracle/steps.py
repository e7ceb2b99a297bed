"""The eltwise and binary algorithms."""

import math

import numpy as np

from .arithmetic import f32

USUAL_PARAMETERS = {
    "hardsigmoid": (1 / 6, 0.5),
    "hardswish": (1 / 6, 0.5),
    "soft_relu": (1, 0),
    "elu": (1, 0),
    "swish": (1, 0),
}


def _clip(x, low, high):
    raised = np.where(x > low, x, low)
    return np.where(raised > high, high, raised)


def _clip_v2(x, low, high):
    raised = np.where(x > low, x, low)
    return np.where(raised < high, raised, high)


def _hardsigmoid(x, alpha, beta):
    line = x * alpha + beta
    return np.where(line <= 0, 0, np.where(line >= 1, 1, line))


def _soft_relu(x, alpha):
    overflows = alpha * x > np.log(float(np.finfo(np.float32).max))
    return np.where(overflows, x, np.log1p(np.exp(alpha * x)) / alpha)


def _gated(x, gate):
    """x * gate, or its limit where the gate has closed."""
    return np.where(gate == 0, np.copysign(0, x), x * gate)


def _logistic(x):
    return 1 / (1 + np.exp(-x))


def _gelu_tanh(x):
    return _gated(x, _logistic(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


_erfc = np.vectorize(math.erfc, otypes=[np.float64])

# Evaluated in float32, one rounding per operation.
EXACT = {
    "relu": lambda x, a, b: np.where(x > 0, x, x * a if a else 0),
    "abs": lambda x, a, b: np.abs(x),
    "square": lambda x, a, b: x * x,
    "round": lambda x, a, b: np.rint(x),
    "linear": lambda x, a, b: x * a + b,
    "clip": _clip,
    "clip_v2": _clip_v2,
    "bounded_relu": lambda x, a, b: _clip(x, 0, a),
    "sqrt": lambda x, a, b: np.sqrt(x),
    "hardsigmoid": _hardsigmoid,
    "hardswish": lambda x, a, b: x * _hardsigmoid(x, a, b),
}

# Evaluated in float64.
APPROXIMATE = {
    "exp": lambda x, a, b: np.exp(x),
    "log": lambda x, a, b: np.log(x),
    "tanh": lambda x, a, b: np.tanh(x),
    # With a scalar exponent of 0.5, NumPy takes a square root, which differs at -0 and -inf.
    "pow": lambda x, a, b: a * np.power(x, np.full(x.shape, b)),
    "elu": lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
    "logistic": lambda x, a, b: _logistic(x),
    "swish": lambda x, a, b: _gated(x, _logistic(a * x)),
    "soft_relu": lambda x, a, b: _soft_relu(x, a),
    "logsigmoid": lambda x, a, b: -_soft_relu(-x, 1),
    "mish": lambda x, a, b: _gated(x, np.tanh(_soft_relu(x, 1))),
    "gelu_tanh": lambda x, a, b: _gelu_tanh(x),
    "gelu_erf": lambda x, a, b: _gated(x, _erfc(-x * math.sqrt(0.5)) / 2),
}

BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": lambda x, y: np.where(y < x, y, x),
    "max": lambda x, y: np.where(x < y, y, x),
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "eq": np.equal,
    "ne": np.not_equal,
}


def parameters(op):
    usual = USUAL_PARAMETERS.get(op.alg, (0, 0))
    given = op.alpha, op.beta
    return [np.float32(u if g is None else g) for g, u in zip(given, usual, strict=True)]


@np.errstate(all="ignore")
def eltwise_float64(op, x):
    """An approximate algorithm before any rounding, and without the post-op's own scale."""
    return APPROXIMATE[op.alg](x.astype(np.float64), *map(float, parameters(op)))


def eltwise(op, x, approximate):
    x = f32(x)
    y = EXACT[op.alg](x, *parameters(op)) if op.alg in EXACT else approximate(op, x)
    return f32(y) * f32(op.scale)
