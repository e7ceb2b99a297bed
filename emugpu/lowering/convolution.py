"""Checks a forward convolution's geometry, and lowers it to an implicit GEMM."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from emugpu.errors import InvalidProblem
from emugpu.lowering.expression import Expr, Var
from emugpu.lowering.layout import Layout
from emugpu.lowering.lowering import GemmOperand, Lowering
from emugpu.lowering.view import View
from emugpu.problem.tensor import Strided, format_shape
from emugpu.problem.window import Triple, Window

G, MB, IC, OC = map(Var, ("g", "mb", "ic", "oc"))
INPUT, OUTPUT, KERNEL = (tuple(Var(prefix + axis) for axis in "dhw") for prefix in "iok")

_LARGEST_SIZE = 2**31 - 1  # both back ends may hold a position in the image in 32 bits


@dataclass(frozen=True)
class Convolution:
    """A convolution with `rank` spatial dims, padded to 3 in `window`. Channels are per group."""

    batch: int | None  # None if src has no such axis
    groups: int
    inputs: int
    outputs: int
    rank: int
    window: Window

    @cached_property
    def lowering(self) -> Lowering:
        window, last = self.window, slice(-self.rank, None)
        sizes = {G: self.groups, MB: 1 if self.batch is None else self.batch}
        sizes |= {IC: self.inputs, OC: self.outputs}
        spatial = window.image + window.output + window.kernel
        sizes |= zip(INPUT + OUTPUT + KERNEL, spatial, strict=True)
        leading = () if self.batch is None else ((MB,),)
        axes = {
            "src": (*leading, (G, IC), *zip(INPUT[last])),
            "weights": ((G, OC), (IC,), *zip(KERNEL[last])),
            "dst": (*leading, (G, OC), *zip(OUTPUT[last])),
        }
        shapes = {
            tensor: tuple(sizes[axis[-1]] * (self.groups if G in axis else 1) for axis in its)
            for tensor, its in axes.items()
        }
        b, m, k = (G,) * (self.groups > 1), (MB, *OUTPUT[last]), (IC, *KERNEL[last])
        return Lowering(sizes, b, m, (OC,), k, axes, shapes, transposed_weights=True)

    @cached_property
    def by_image(self) -> Lowering:
        """A lowering with one GEMM per image, which can write an NCHW result without a copy."""
        return replace(self.lowering, b=(*self.lowering.b, MB), m=self.lowering.m[1:])

    def image(self, lowering: Lowering, src: Strided) -> GemmOperand:
        """src as `Window` expects it: the batch dims, then (mb, ic, d, h, w)."""
        strides = lowering.index_strides("src", src)
        indices = (*lowering.b, MB if MB in lowering.m else None, IC, *INPUT)
        return GemmOperand(
            tuple(lowering.sizes[index] if index else 1 for index in indices),
            tuple(strides.get(index, 0) if index else 0 for index in indices),
        )

    def in_place(self, lowering: Lowering, src: Strided) -> GemmOperand | None:
        """The im2col matrix as a strided view of src, if it is one, as in most 1x1 convolutions."""
        if 0 in lowering.sizes.values():
            return None
        view = self._view(lowering, src)
        corners = (view.tensor_index([(size - 1) * end for size in view.shape]) for end in (0, 1))
        bounds = view.layout.shape
        if any(not 0 <= i < size for at in corners for i, size in zip(at, bounds, strict=True)):
            return None
        strides = {view.variables[b.dim]: b.stride or 0 for b in view.pseudo_layout().blocks}
        matrix = lowering.fold_strides("src", strides, src.dtype)
        return None if matrix.copy_of else matrix

    def _view(self, lowering: Lowering, src: Strided) -> View:
        window, sizes = self.window, lowering.sizes
        strides = lowering.index_strides("src", src)
        positions: list[Expr] = [
            window.stride[d] * OUTPUT[d] - window.padding[d] + window.dilation[d] * KERNEL[d]
            for d in range(3)
        ]
        dims = enumerate((G, MB, IC, *INPUT))
        blocks = [(dim, sizes[index], strides.get(index, 0)) for dim, index in dims]
        extents = {index: sizes[index] for index in (G, MB, IC, *OUTPUT, *KERNEL)}
        layout = Layout("u8", len(blocks), reversed(blocks), normalize=False)
        return View(extents, layout, (G, MB, IC, *positions))


def convolution(
    src: tuple[int, ...],
    weights: tuple[int, ...],
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Convolution:
    """Validate the shapes and arguments, which follow PyTorch's, and return the geometry."""
    rank = len(weights) - 2
    shapes = f"src is {format_shape(src)} and weights is {format_shape(weights)}"
    if not 1 <= rank <= 3 or len(src) - rank not in (1, 2):
        raise InvalidProblem(
            f"{shapes}; expected ([batch,] channels, *image) and "
            "(output channels, channels / groups, *kernel), with 1 to 3 spatial dims"
        )
    (*batch, channels), image, kernel = src[:-rank], src[-rank:], weights[2:]
    groups = _integer(groups, "groups", 1)
    for count, side in ((channels, "input"), (weights[0], "output")):
        if count % groups:
            raise InvalidProblem(
                f"groups is {groups}, which does not divide the {count} {side} channels"
            )
    if channels // groups != weights[1]:
        raise InvalidProblem(
            f"shapes disagree: {shapes}, but with groups={groups} the weights need "
            f"{channels // groups} input channels"
        )
    if 0 in kernel:
        raise InvalidProblem(f"the kernel is {format_shape(kernel)}; expected sizes of at least 1")

    strides, dilations = (
        tuple(_integer(each, name, 1) for each in _per_dim(value, name, rank))
        for name, value in (("stride", stride), ("dilation", dilation))
    )
    # How far the dilated kernel extends in each dim.
    spans = tuple((size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True))
    pads = _padding(padding, spans, strides)
    padded = tuple(size + sum(pad) for size, pad in zip(image, pads, strict=True))
    if any(needed > size for needed, size in zip(spans, padded, strict=True)):
        dilated = "" if spans == kernel else f", {format_shape(spans)} when dilated"
        raise InvalidProblem(
            f"the kernel ({format_shape(kernel)}{dilated}) is larger than "
            f"the padded input ({format_shape(padded)})"
        )
    if max(padded) > _LARGEST_SIZE:
        raise InvalidProblem(
            f"the padded input is {format_shape(padded)}; expected sizes of at most {_LARGEST_SIZE}"
        )
    output = tuple((padded[d] - spans[d]) // strides[d] + 1 for d in range(rank))
    window = Window(
        image=_triple(image, 1),
        output=_triple(output, 1),
        kernel=_triple(kernel, 1),
        stride=_triple(strides, 1),
        padding=_triple(tuple(before for before, _ in pads), 0),
        dilation=_triple(dilations, 1),
    )
    outputs = weights[0] // groups
    return Convolution(batch[0] if batch else None, groups, weights[1], outputs, rank, window)


def _padding(
    padding: Any, spans: tuple[int, ...], strides: tuple[int, ...]
) -> list[tuple[int, ...]]:
    """The padding before and after the image, in each dim."""
    if padding == "same":
        if max(strides) > 1:
            raise InvalidProblem(f"padding 'same' needs a stride of 1, but stride is {strides}")
        return [((size - 1) // 2, size // 2) for size in spans]
    if isinstance(padding, str) and padding != "valid":
        raise InvalidProblem(f"padding is {padding!r}; expected 'same', 'valid' or integers")
    return [
        tuple(_integer(side, "padding", 0) for side in _per_dim(sides, "a dim's padding", 2))
        for sides in _per_dim(0 if padding == "valid" else padding, "padding", len(spans))
    ]


def _per_dim(value: Any, name: str, count: int) -> tuple[Any, ...]:
    values = value if isinstance(value, tuple) else (value,)
    if len(values) not in (1, count):
        raise InvalidProblem(f"{name} is {value}; expected {count} values, or one for all")
    return values * (count // len(values))


def _integer(value: Any, name: str, least: int) -> int:
    if not hasattr(value, "__index__") or not least <= value <= _LARGEST_SIZE:
        raise InvalidProblem(
            f"{name} has {value!r}; expected an integer from {least} to {_LARGEST_SIZE}"
        )
    return operator.index(value)


def _triple(values: tuple[int, ...], absent: int) -> Triple:
    depth, height, width = (absent, absent, *values)[-3:]
    return depth, height, width
