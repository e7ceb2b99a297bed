"""Everything that a matmul does besides multiplying and adding a bias."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from emugpu.errors import InvalidProblem
from emugpu.problem.post_ops import MAX_POST_OPS, Dropout, PostOp, Stochastic, operands_of
from emugpu.problem.tensor import TensorDesc

TENSORS = ("src", "weights", "dst")
SCALES = {f"{tensor}_scale": tensor for tensor in TENSORS}
ZERO_POINTS = {f"{tensor}_zero_point": tensor for tensor in TENSORS}
PARAMS = {"output_scale": "dst", **SCALES, **ZERO_POINTS}
"""Maps the name of each scale and zero point to the tensor against which it broadcasts."""

_CHOICES = {
    "fpmath": ("strict", "tf32", "f16", "bf16", "any"),
    "accumulate": ("strict", "relaxed", "any", "f32", "f16", "s32"),
    "dynamic_scale": ("mx", "fp"),
}


ScalarKind = Literal["zero", "one", "short", "long"]
"""All that a planner may know of a scalar's value. A "short" one fits in 16 bits when negated."""


def kind_of(value: float) -> ScalarKind:
    if value == 0 or value == 1:
        return "one" if value else "zero"
    return "short" if -(2**15) < value <= 2**15 else "long"


@dataclass(frozen=True)
class Param:
    """A scale or a zero point.

    `scalar` is set for a single number that is known when planning. Back ends read that number
    from an array, so one plan serves every number of the same `ScalarKind`. `value` is used only
    in reports, and as the default in `plan.run`.

    Element i along an axis of the tensor uses the value at `i // groups[axis]`; the last group may
    be short. Without `groups`, or along an axis of size 1, the values broadcast as in NumPy.
    """

    desc: TensorDesc
    value: float | None = None
    groups: tuple[int, ...] = ()
    scalar: ScalarKind | None = None

    def __post_init__(self) -> None:
        if self.value is not None:
            self.__dict__["scalar"] = kind_of(self.value)

    def group(self, axis: int) -> int:
        """How many consecutive elements along `axis` share a value; 0 if all of them do."""
        if self.desc.shape[axis] == 1:
            return 0
        return self.groups[axis] if self.groups else 1

    @property
    def has_groups(self) -> bool:
        """Whether it is group-wise, as opposed to per-tensor, per-channel or per-element."""
        return any(self.group(axis) > 1 for axis in range(self.desc.ndim))


@dataclass(frozen=True)
class Attributes:
    output_scale: Param | None = None
    src_scale: Param | None = None
    weights_scale: Param | None = None
    dst_scale: Param | None = None
    src_zero_point: Param | None = None
    weights_zero_point: Param | None = None
    dst_zero_point: Param | None = None
    post_ops: tuple[PostOp, ...] = ()
    dropout: Dropout | None = None
    fpmath: str | None = None
    accumulate: str | None = None
    deterministic: bool = False
    race_seed: int | None = None
    rounding: Stochastic | None = None
    dynamic_scale: str | None = None
    """Either mode, "mx" or "fp", makes `dst_scale` an output, computed from the result."""
    apply_to_int: bool = True
    """Whether integer weights may be converted to a float src's type. Only a log can unset it."""
    neutral: tuple[str, ...] = field(default=(), init=False, compare=False)
    """Names that were given but are ignored, as in oneDNN: output scale 1, or zero point 0."""

    def __post_init__(self) -> None:
        if len(self.post_ops) > MAX_POST_OPS:
            count = len(self.post_ops)
            raise InvalidProblem(f"post_ops has {count} entries; expected at most {MAX_POST_OPS}")
        for name, known in _CHOICES.items():
            chosen = getattr(self, name)
            if chosen is not None and not (isinstance(chosen, str) and chosen in known):
                raise InvalidProblem(f"{name} is {chosen!r}; expected one of {', '.join(known)}")
        neutral = tuple(
            name
            for name, param in self.params().items()
            if name not in SCALES and param.scalar == ("zero" if name in ZERO_POINTS else "one")
        )
        self.__dict__.update(dict.fromkeys(neutral), neutral=neutral)

    def params(self) -> dict[str, Param]:
        """The scales and zero points that are set."""
        return {name: param for name in PARAMS if (param := self.__dict__[name]) is not None}

    def group_along_k(self, name: str) -> int:
        """How many k indices share one value of a scale or zero point; 0 if all of them do."""
        param = getattr(self, name)
        return 0 if param is None else int(param.group(-1 if name.startswith("src") else -2))

    def operands(self) -> dict[str, TensorDesc]:
        found = {name: param.desc for name, param in self.params().items()}
        for index, op in enumerate(self.post_ops):
            found |= operands_of(op, index)
        if self.dropout is not None and self.dropout.mask is not None:
            found["mask"] = self.dropout.mask
        return found
