"""A well-formed matmul, in the user's row-major terms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from emugpu.errors import InvalidProblem
from emugpu.problem.attributes import PARAMS, TENSORS, Attributes, Param
from emugpu.problem.dtypes import DType
from emugpu.problem.groups import groups_of
from emugpu.problem.post_ops import Sum
from emugpu.problem.tags import RUNTIME
from emugpu.problem.tensor import TensorDesc, format_shape, is_runtime, varying_dims
from emugpu.problem.window import Window

_Record = TypeVar("_Record")


@dataclass(frozen=True)
class Problem:
    """`dst[..., M, N] = src[..., M, K] @ weights[..., K, N]`. Creating one validates it.

    Every descriptor, those in the attributes too, has the same rank, from 2 to 12.
    """

    src: TensorDesc
    weights: TensorDesc
    dst: TensorDesc
    bias: TensorDesc | None = None
    attrs: Attributes = field(default_factory=Attributes)
    window: Window | None = None

    def __post_init__(self) -> None:
        operands = self.operands()
        for name, desc in operands.items():
            if desc.ndim != self.dst.ndim or desc.ndim < 2:
                raise InvalidProblem(
                    f"{label(name)} has {desc.ndim} dims and the result {self.dst.ndim}; "
                    "expected equal ranks of at least 2"
                )
        check_shape("dst", self.dst.shape, result_shape(self.src.shape, self.weights.shape))
        if "mask" in operands and operands["mask"].type != DType.U8:
            raise InvalidProblem(f"{label('mask')} is {operands['mask'].type}; expected uint8")
        params = self.attrs.params()
        for name, desc in operands.items():
            against = operands[PARAMS.get(name, "dst")]
            if name in params and params[name].groups:
                _check_groups(name, params[name], against)
            elif name not in TENSORS:
                check_shape(name, desc.shape, against.shape)
        # In a grouped convolution, the channel axis is split in two.
        scale = self.attrs.output_scale
        if scale is not None and len(varying_dims(scale.desc)) > 1 + (self.window is not None):
            raise InvalidProblem(
                f"output_scale has shape {format_shape(scale.desc.shape)}; "
                "expected one value, or values along one axis"
            )
        for name in ("src", "weights", "dst", "bias"):
            if name in operands and operands[name].type == DType.E8M0:
                raise InvalidProblem(f"{label(name)} is e8m0, which is a type for scales only")
        if self.attrs.rounding is not None and not self.dst.type.is_float:
            raise InvalidProblem(
                f"stochastic rounding needs a float result, and the result is {self.dst.type}"
            )

    def operands(self) -> dict[str, TensorDesc]:
        """Every tensor, under the name by which back ends look up its array."""
        found = {"src": self.src, "weights": self.weights, "dst": self.dst}
        if self.bias is not None:
            found["bias"] = self.bias
        return found | self.attrs.operands()

    @property
    def has_runtime_dims(self) -> bool:
        return any(is_runtime(desc) for desc in self.operands().values())

    def __str__(self) -> str:
        shapes = f"{format_shape(self.src.shape)}:{format_shape(self.weights.shape)}"
        return f"{shapes} {self.src.type}:{self.weights.type}:{self.dst.type}"


def with_values(problem: Problem, values: Mapping[str, float]) -> Problem:
    """A copy whose scalar scales and zero points have these values. Those left out have none."""
    params = problem.attrs.params().items()
    scalars = {name: copied(x, value=values.get(name)) for name, x in params if x.scalar}
    return copied(problem, attrs=copied(problem.attrs, **scalars)) if scalars else problem


def copied(record: _Record, **changes: object) -> _Record:
    """Like `dataclasses.replace`, but fast enough for every call, since it validates nothing."""
    copy = object.__new__(type(record))
    copy.__dict__.update(record.__dict__, **changes)
    return copy


def beta_of(problem: Problem) -> float:
    """BLAS's beta: the scale of the `Sum` post-op, or 0 if there is none."""
    return next((op.scale for op in problem.attrs.post_ops if isinstance(op, Sum)), 0.0)


def result_shape(src: tuple[int, ...], weights: tuple[int, ...]) -> tuple[int, ...]:
    """dst's shape, from two shapes of equal rank."""
    operands = f"src is {format_shape(src)} and weights is {format_shape(weights)}"
    if src[-1] != weights[-2]:
        raise InvalidProblem(
            f"shapes disagree: {operands}, but src's last dim must equal the weights' second-last"
        )
    pairs = list(zip(src[:-2], weights[:-2], strict=True))
    if any(ours != theirs and 1 not in (ours, theirs) for ours, theirs in pairs):
        raise InvalidProblem(f"shapes disagree: {operands}, and the batch dims do not broadcast")
    return (*(theirs if ours == 1 else ours for ours, theirs in pairs), src[-2], weights[-1])


def label(name: str) -> str:
    """An operand's name in messages: the argument through which the user passed it."""
    if name in PARAMS and name != "output_scale":
        tensor, kind = name.split("_", 1)
        return f"{kind}s[{tensor!r}]"
    return {"dst": "out", "old": "c", "mask": "dropout's mask"}.get(name, name)


def check_shape(name: str, shape: tuple[int, ...], full: tuple[int, ...]) -> None:
    """Raise unless an operand broadcasts to `full`. Outputs must have exactly that shape."""
    sizes = zip(reversed(shape), reversed(full), strict=False)
    if name in ("dst", "mask") and shape != full:
        fault = "; expected the result's"
    elif len(shape) > len(full) or any(x not in (1, y) and y != RUNTIME for x, y in sizes):
        fault = ", which does not broadcast to"
    else:
        return
    raise InvalidProblem(
        f"{label(name)} has shape {format_shape(shape)}{fault} {format_shape(full)}"
    )


def _check_groups(name: str, param: Param, against: TensorDesc) -> None:
    if len(param.groups) != against.ndim or min(param.groups) < 1:
        raise InvalidProblem(
            f"{label(name)} has the groups {param.groups}; expected {against.ndim} positive sizes"
        )
    groups_of(label(name), param.desc.shape, against.shape, param.groups)  # raises on a mismatch
