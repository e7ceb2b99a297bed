"""Post-ops (fused epilogue operations) and dropout. A `Problem` holds operands as `TensorDesc`s."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emugpu.errors import InvalidProblem
from emugpu.float_mode import in_default_float_mode

MAX_POST_OPS = 32

_PLAIN_ELTWISE = (
    *("abs", "square", "round", "sqrt", "exp", "log", "tanh", "logistic"),
    *("logsigmoid", "mish", "gelu_tanh", "gelu_erf"),
)

# The default of each parameter that an algorithm uses; None where it must be given.
ELTWISE_PARAMETERS: dict[str, dict[str, float | None]] = {
    "relu": {"alpha": 0.0},
    **{alg: {} for alg in _PLAIN_ELTWISE},
    **{alg: {"alpha": 1.0} for alg in ("elu", "swish", "soft_relu")},
    **{alg: {"alpha": 1 / 6, "beta": 0.5} for alg in ("hardsigmoid", "hardswish")},
    **{alg: {"alpha": None, "beta": None} for alg in ("linear", "clip", "clip_v2", "pow")},
    "bounded_relu": {"alpha": None},
}

# These differ from the plain algorithms only in the backward pass.
_DST_VARIANTS = {
    f"{alg}_dst": alg for alg in ("relu", "logistic", "tanh", "elu", "sqrt", "exp", "clip_v2")
}

BINARY_ALGORITHMS = ("add", "sub", "mul", "div", "min", "max", "ge", "gt", "le", "lt", "eq", "ne")


@in_default_float_mode
def as_f32(value: Any, argument: str) -> float:
    """The nearest f32, which is how oneDNN holds every scalar."""
    number = np.asarray(value)
    if number.ndim or not np.can_cast(number.dtype, np.float64):
        raise InvalidProblem(f"{argument} is {value!r}; expected a number")
    with np.errstate(over="ignore"):
        return float(number.astype(np.float32))


def as_integer(value: Any, argument: str, low: int = -(2**31), high: int = 2**31 - 1) -> int:
    is_real = type(value) is int or isinstance(value, numbers.Real)  # the first test is faster
    if is_real and low <= value <= high and value == int(value):
        return int(value)
    raise InvalidProblem(f"{argument} is {value!r}; expected an integer from {low} to {high}")


@dataclass(frozen=True)
class Sum:
    """Add `scale * (old - zero_point)`, where `old` is what `out` held before the call."""

    scale: float = 1.0
    zero_point: int = 0

    def __post_init__(self) -> None:
        self.__dict__.update(
            scale=as_f32(self.scale, "Sum's scale"),
            zero_point=as_integer(self.zero_point, "Sum's zero_point"),
        )


@dataclass(frozen=True, init=False)
class Eltwise:
    """Apply `scale * f(x)`. A parameter left out takes its default, if it has one."""

    alg: str
    alpha: float
    beta: float
    scale: float
    _signs: tuple[float, ...] = field(init=False, repr=False)  # 0.0 == -0.0, but bits differ

    def __init__(
        self, alg: str, alpha: float | None = None, beta: float | None = None, scale: float = 1.0
    ) -> None:
        if not isinstance(alg, str) or _DST_VARIANTS.get(alg, alg) not in ELTWISE_PARAMETERS:
            known = ", ".join(sorted(ELTWISE_PARAMETERS))
            raise InvalidProblem(f"unknown eltwise algorithm {alg!r}; expected one of {known}")
        plain = _DST_VARIANTS.get(alg, alg)
        usual = ELTWISE_PARAMETERS[plain]
        for name, given in (("alpha", alpha), ("beta", beta)):
            value = usual[name] if given is None and name in usual else given
            if value is None and name in usual:
                raise InvalidProblem(f"Eltwise({alg!r}) needs {name}, which has no usual value")
            self.__dict__[name] = as_f32(value, f"{alg}'s {name}") if name in usual else 0.0
        self.__dict__.update(alg=plain, scale=as_f32(scale, f"{alg}'s scale"))
        parameters = (self.alpha, self.beta, self.scale)
        self.__dict__["_signs"] = tuple(math.copysign(1, value) for value in parameters)
        if plain in ("clip", "clip_v2") and self.beta < self.alpha:
            raise InvalidProblem(f"{alg} has alpha {alpha} and beta {beta}; expected alpha <= beta")
        if alg in ("bounded_relu", "relu_dst", "elu_dst") and self.alpha < 0:
            raise InvalidProblem(f"{alg}'s alpha is {alpha}; expected alpha >= 0")


@dataclass(frozen=True)
class Binary:
    """Combine with `operand`, which broadcasts against the result. Comparisons give 1 or 0."""

    alg: str
    operand: Any

    def __post_init__(self) -> None:
        if not isinstance(self.alg, str) or self.alg not in BINARY_ALGORITHMS:
            known = ", ".join(BINARY_ALGORITHMS)
            raise InvalidProblem(f"unknown binary algorithm {self.alg!r}; expected one of {known}")


@dataclass(frozen=True)
class PRelu:
    """Multiply what is not positive by `weights`, which broadcast against the result."""

    weights: Any


@dataclass(frozen=True)
class Select:
    """Keep the value where `condition` is not zero, and take `operand` elsewhere.

    Both broadcast against the result.
    """

    condition: Any
    operand: Any


@dataclass(frozen=True)
class Stochastic:
    """Stochastic rounding: the result rounds up or down at random, and is unbiased."""

    seed: int

    def __post_init__(self) -> None:
        self.__dict__["seed"] = as_integer(self.seed, "Stochastic's seed", high=2**32 - 1) % 2**32


@dataclass(frozen=True)
class Dropout:
    """Zero each element with probability `p` and rescale the rest.

    `mask`, if given, is a uint8 array of the result's shape; it gets 1 where an element is kept.
    """

    p: float
    seed: int
    mask: Any = None

    def __post_init__(self) -> None:
        p = as_f32(self.p, "dropout's p")
        if math.isnan(p) or not 0 <= self.p <= 1:
            raise InvalidProblem(f"dropout's p is {self.p}; expected a probability from 0 to 1")
        seed = as_integer(self.seed, "dropout's seed", high=2**32 - 1)
        self.__dict__.update(p=p, seed=seed % 2**32)


PostOp = Sum | Eltwise | Binary | PRelu | Select


def operand_of(op: PostOp) -> Any:
    """The second tensor of a post-op, or None if it has none."""
    if isinstance(op, Binary | Select):
        return op.operand
    return op.weights if isinstance(op, PRelu) else None


def with_operand(op: PostOp, operand: Any) -> PostOp:
    if isinstance(op, Binary):
        return Binary(op.alg, operand)
    if isinstance(op, Select):
        return Select(op.condition, operand)
    return PRelu(operand) if isinstance(op, PRelu) else op


def post_op_name(index: int) -> str:
    """The key of a post-op's operand in `Problem.operands`."""
    return f"post_ops[{index}]"


def condition_name(index: int) -> str:
    """The key of a `Select`'s condition in `Problem.operands`."""
    return f"{post_op_name(index)}.condition"


def operands_of(op: PostOp, index: int) -> dict[str, Any]:
    """The tensors of the post-op at `index`, by their keys in `Problem.operands`."""
    found = {} if operand_of(op) is None else {post_op_name(index): operand_of(op)}
    return found | {condition_name(index): op.condition} if isinstance(op, Select) else found
