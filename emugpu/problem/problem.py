"""A well-formed matmul, in the user's row-major terms."""

from __future__ import annotations

from dataclasses import dataclass, field

from emugpu.errors import InvalidProblem
from emugpu.problem.attributes import PARAMS, Attributes
from emugpu.problem.dtypes import DType
from emugpu.problem.tags import RUNTIME
from emugpu.problem.tensor import TensorDesc, format_shape, is_runtime, varying_dims
from emugpu.problem.window import Window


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
        shape = result_shape(self.src.shape, self.weights.shape)
        for name in ("dst", "mask"):
            if name in operands and operands[name].shape != shape:
                raise InvalidProblem(
                    f"{label(name)} has shape {format_shape(operands[name].shape)}; "
                    f"expected the result's {format_shape(shape)}"
                )
        if "mask" in operands and operands["mask"].type != DType.U8:
            raise InvalidProblem(f"{label('mask')} is {operands['mask'].type}; expected uint8")
        for name, desc in operands.items():
            if name not in ("src", "weights"):
                _check_broadcast(name, desc, operands[PARAMS.get(name, "dst")])
            # In a grouped convolution, the one axis of the channels has become two.
            if name in PARAMS and len(varying_dims(desc)) > 1 + (self.window is not None):
                raise InvalidProblem(
                    f"{label(name)} has shape {format_shape(desc.shape)}; "
                    "expected one value, or values along one axis"
                )

    def operands(self) -> dict[str, TensorDesc]:
        """Every tensor, under the name by which its array is bound."""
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
    """How the user spells the argument that holds an operand."""
    if name in PARAMS and name != "output_scale":
        tensor, kind = name.split("_", 1)
        return f"{kind}s[{tensor!r}]"
    return {"dst": "out", "old": "c", "mask": "dropout's mask"}.get(name, name)


def _check_broadcast(name: str, desc: TensorDesc, against: TensorDesc) -> None:
    for size, full in zip(desc.shape, against.shape, strict=True):
        if size not in (1, full) and full != RUNTIME:
            raise InvalidProblem(
                f"{label(name)} has shape {format_shape(desc.shape)}, "
                f"which does not broadcast to {format_shape(against.shape)}"
            )
