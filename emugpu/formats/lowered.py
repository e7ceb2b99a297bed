"""Parses an einsum or a convolution that is given as a command's PROBLEM, and lowers it to GEMM."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from emugpu.errors import InvalidProblem
from emugpu.lowering.contraction import contraction_result, lower_contraction
from emugpu.lowering.convolution import Convolution, convolution
from emugpu.lowering.lowering import GemmOperand, Lowering
from emugpu.lowering.mappers import KINDS
from emugpu.problem.dtypes import DType
from emugpu.problem.tensor import Strided, format_shape
from emugpu.problem.window import Window

_CONTRACTION = "bhqd,bhkd->bhqk:8x12x128x64:8x12x128x64"
_CONVOLUTION = "mb1ic64ih56oc64kh3ph1"
_ENTRY = re.compile(r"_?(g|mb|ic|oc|[iokspd][dhw])([0-9]{1,10})")
_DEFAULT_BATCH = 2  # benchdnn's


@dataclass(frozen=True)
class GemmView:
    """The GEMM's src, weights and dst, with strides in elements, and lines that explain them."""

    matrices: Mapping[str, GemmOperand]
    notes: tuple[tuple[str, str], ...]
    window: Window | None = None


def recognise(text: str) -> GemmView | None:
    """The GEMM for an einsum or a convolution; None if the text is neither."""
    if re.match(r"[A-Za-z. ]*(,|->)", text):
        return _contraction(text)
    return read_convolution(text) if is_convolution(text) else None


def is_convolution(text: str) -> bool:
    return bool(re.match(r"(_?(g|mb)[0-9]+)*_?(ic|oc|[iokspd][dhw])[0-9]", text))


def _contraction(text: str) -> GemmView:
    subscripts, *shapes = text.split(":")
    if len(shapes) != 2 or not all(
        re.fullmatch(r"([0-9]{1,18}(x[0-9]{1,18})*)?", s) for s in shapes
    ):
        raise InvalidProblem(
            f"cannot read the contraction {text!r}; expected subscripts and the shapes of "
            f"two operands, in quotes, as in '{_CONTRACTION}'"
        )
    operands = {
        name: Strided.dense(tuple(map(int, re.findall("[0-9]+", shape))))
        for name, shape in zip(("src", "weights"), shapes, strict=True)
    }
    lowering = lower_contraction(subscripts, operands)
    operands["dst"] = contraction_result(lowering, DType.U8.numpy)
    matrices = {name: lowering.fold(name, array) for name, array in operands.items()}
    copied = " and ".join(name for name, matrix in matrices.items() if matrix.copy_of)
    notes = [("contraction", f"{subscripts}: {_shapes_text(lowering)}"), *_bmnk_notes(lowering)]
    return GemmView(matrices, (*notes, ("copied", copied or "nothing")))


def read_convolution(text: str) -> GemmView:
    """The GEMM for a benchdnn convolution descriptor, which verbose logs use too."""
    geometry = _read_descriptor(text)
    lowering, window = geometry.lowering, geometry.window
    im2col = Strided.dense(lowering.src_shape)
    matrices = {
        "src": GemmOperand(im2col.shape, im2col.strides),
        "weights": lowering.fold("weights", Strided.dense(lowering.shapes["weights"])),
        "dst": lowering.fold("dst", lowering.result("mbn", DType.U8.numpy)),
    }
    steps = {"stride": window.stride, "padding": window.padding, "dilation": window.dilation}
    shown = ", ".join(f"{name} {format_shape(x[-geometry.rank :])}" for name, x in steps.items())
    notes = [("convolution", f"{_shapes_text(lowering)}; {shown}"), *_bmnk_notes(lowering)]
    return GemmView(matrices, tuple(notes), window)


def _read_descriptor(text: str) -> Convolution:
    """Parse a descriptor. As in benchdnn, a missing spatial dim copies the one before it."""
    entries: dict[str, int] = {}
    position = 0
    while match := _ENTRY.match(text, position):
        entries[match[1]], position = int(match[2]), match.end()
    fault = f"cannot read the convolution {text!r}"
    if not re.fullmatch("_?(n.*)?", text[position:]):
        raise InvalidProblem(f"{fault} from {text[position:]!r} on; expected, say, {_CONVOLUTION}")
    given = [axis for axis in "dhw" if any(name[1:] == axis for name in entries)]
    for name in ("ic", "oc", *(f"i{axis}" for axis in given or "h")):
        if name not in entries:
            raise InvalidProblem(f"{fault}: it has no {name}; expected, say, {_CONVOLUTION}")
    axes = given[:1]
    for axis in "dhw".partition(given[0])[2]:
        axes.append(axis if axis in given else axes[-1])
    image, kernel, stride, padding, dilation = zip(*(_axis(entries, x) for x in axes), strict=True)
    groups = entries.get("g", 1)
    src = (entries.get("mb", _DEFAULT_BATCH), entries["ic"], *image)
    weights = (entries["oc"], entries["ic"] // max(groups, 1), *kernel)
    geometry = convolution(src, weights, stride, padding, dilation, groups)
    for axis, size in zip(axes, geometry.window.output[-len(axes) :], strict=True):
        if entries.get(f"o{axis}", size) != size:
            raise InvalidProblem(f"{fault}: the other sizes make o{axis} at least {size}")
    return geometry


def _axis(entries: Mapping[str, int], axis: str) -> tuple[int, int, int, tuple[int, int], int]:
    """One dim's image size, kernel size, stride, padding and dilation (0-based in benchdnn)."""
    image, kernel, stride, gap, output, before = (
        entries.get(letter + axis, default)
        for letter, default in zip("iksdop", (1, 1, 1, 0, -1, -1), strict=True)
    )
    if output < 0:
        return image, kernel, stride, (max(before, 0),) * 2, gap + 1
    # The output's size is given, so the padding follows from it.
    total = (output - 1) * stride + (kernel - 1) * (gap + 1) + 1 - image
    before = max(total // 2, 0) if before < 0 else before
    return image, kernel, stride, (before, max(total - before, 0)), gap + 1


def _shapes_text(lowering: Lowering) -> str:
    return "{} and {} give {}".format(*map(format_shape, lowering.shapes.values()))


def _bmnk_notes(lowering: Lowering) -> list[tuple[str, str]]:
    rows = []
    for kind in KINDS:
        sizes = {index.name: lowering.sizes[index] for index in lowering.indices(kind)}
        parts = " x ".join(f"{name} {size}" for name, size in sizes.items())
        total = f" = {lowering.extent(kind)}" if len(sizes) > 1 else ""
        rows.append((f"{kind} dims", parts + total or "none"))
    return rows
