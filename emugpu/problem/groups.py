"""Group-wise scales and zero points, where a block of elements shares one value."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from emugpu.errors import InvalidProblem
from emugpu.problem.post_ops import as_integer
from emugpu.problem.tags import RUNTIME
from emugpu.problem.tensor import format_shape

_Sizes = tuple[int, ...]
_LISTED_DIVISORS = 12


@dataclass(frozen=True, eq=False)
class Grouped:
    """A scale or a zero point with one of `values` for each block of shape `groups`.

    `groups` applies to the tensor's last axes. The last group along an axis may be short.
    """

    values: Any
    groups: _Sizes

    def __post_init__(self) -> None:
        if not isinstance(self.groups, tuple | list):
            raise InvalidProblem(f"groups is {self.groups!r}; expected sizes, such as (128, 1)")
        sizes = (as_integer(size, "a group's size", 1, 2**63 - 1) for size in self.groups)
        self.__dict__["groups"] = tuple(sizes)


@dataclass(frozen=True, eq=False)
class DynamicScale:
    """A dst scale that is computed from the result, and written to the array `out`.

    Its groups follow from the shape of `out`, or from `groups` as in `Grouped`. Mode "mx" gives
    powers of two. "fp" gives the group's largest magnitude divided by the maximum of dst's type.
    """

    out: Any
    mode: str = "mx"
    groups: _Sizes = ()

    def __post_init__(self) -> None:
        if not isinstance(self.mode, str) or self.mode not in ("mx", "fp"):
            raise InvalidProblem(f"DynamicScale's mode is {self.mode!r}; expected 'mx' or 'fp'")
        self.__dict__["groups"] = Grouped(None, self.groups).groups


def groups_of(what: str, shape: _Sizes, full: _Sizes, given: _Sizes = ()) -> _Sizes:
    """The group size along each axis, for scales or zero points of `shape` on a tensor of `full`.

    Sizes that are not `given` follow from the two shapes. Plain broadcasting returns ().
    """
    found = f"{what} has shape {format_shape(shape)}"
    if len(given) > len(full):
        raise InvalidProblem(f"{what} has the groups {given}; expected at most {len(full)} sizes")
    groups = []
    padded = (None,) * (len(full) - len(given)) + given
    for size, whole, group in zip(shape, full, padded, strict=True):
        if group is not None and whole != RUNTIME and size not in (1, -(-whole // group)):
            counts = tuple(
                ours if step is None or total == RUNTIME else -(-total // step)
                for ours, total, step in zip(shape, full, padded, strict=True)
            )
            raise InvalidProblem(
                f"{found}; expected {format_shape(counts)}, "
                f"for groups of {format_shape(given)} in {format_shape(full)}"
            )
        if group is None and size not in (1, whole) and whole != RUNTIME:
            if not 0 < size < whole or whole % size:
                raise InvalidProblem(
                    f"{found}, which does not broadcast to {format_shape(full)} or divide it into "
                    f"groups; expected {_shapes_that_fit(shape, full)}. "
                    "For a shorter last group, use emugpu.Grouped"
                )
            group = whole // size
        groups.append(1 if size == 1 or group is None else group)
    return tuple(groups) if max(groups, default=1) > 1 else ()


def _shapes_that_fit(shape: _Sizes, full: _Sizes) -> str:
    """Valid shapes to suggest. They differ in the first axis that does not divide the tensor's."""
    fits = [
        size == 1 or whole == RUNTIME or (0 < size <= whole and whole % size == 0)
        for size, whole in zip(shape, full, strict=True)
    ]
    axis = fits.index(False)
    repaired = [size if fit else whole for size, whole, fit in zip(shape, full, fits, strict=True)]
    whole = full[axis]
    divisors = [size for size in range(2, min(whole, 4097)) if whole % size == 0]
    divisors.sort(key=lambda size: abs(size - shape[axis]))
    sizes = sorted({1, whole, *divisors[: _LISTED_DIVISORS - 2]})
    shapes = (format_shape((*repaired[:axis], size, *repaired[axis + 1 :])) for size in sizes)
    return f"a shape such as {', '.join(shapes)}"


def spread(values: np.ndarray, groups: _Sizes, shape: _Sizes) -> np.ndarray:
    """The values repeated over their groups, so that they broadcast against `shape`."""
    for axis, group in enumerate(reversed(groups), 1):
        if group > 1 and values.shape[-axis] > 1:
            values = values.take(np.arange(shape[-axis]) // group, -axis)
    return values
