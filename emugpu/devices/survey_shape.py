"""A product as a survey of cuBLAS knows it, and the features that predict its kernel.

Device files refer to types, layouts and features by their places here, so only append to them.
The functions take one shape, or a shape of arrays whose type and layout are shared.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from emugpu.problem.dtypes import DType

ELEMENT_BYTES = {"f32": 4, "tf32": 4, "f16": 2, "bf16": 2, "f8_e4m3": 1}
TYPES = tuple(ELEMENT_BYTES)
LAYOUTS = ("kk", "k-", "--", "-k")
"""One character for src and one for the weights: "k" if it is contiguous along k."""

FULL_ALIGNMENT = 16
_TILES = (
    *((32, 32), (64, 64), (32, 128), (128, 32), (64, 128), (128, 64), (128, 128), (128, 256)),
    *((256, 128), (8, 64), (16, 64), (32, 64), (256, 64), (64, 256), (64, 32), (8, 128)),
    *((16, 128), (24, 64), (48, 64), (96, 64)),
)
FEATURES = (
    *(f"tiles of {rows} x {columns}" for rows, columns in _TILES),
    *("m", "n", "k", "batch", "columns in the batch", "outputs / 64", "products / 65536"),
    *("64 k / n", "alignment", "src's alignment", "the weights' alignment", "dst's alignment"),
    *("bias", "bf16", "power of two in m", "power of two in k", "power of two in n"),
)


class Shape(NamedTuple):
    """`batch` dense products of m by k and k by n, each with a row-major result."""

    type: str
    layout: str
    has_bias: bool
    batch: int
    m: int
    k: int
    n: int


class Choice(NamedTuple):
    """The kernel that cuBLAS runs for a shape, and its number of split-K partitions."""

    kernel: str
    parts: int = 1


def input_type(shape: Shape) -> DType:
    return DType.F32 if shape.type == "tf32" else DType(shape.type)


def output_type(shape: Shape) -> DType:
    return DType.BF16 if shape.type == "f8_e4m3" else input_type(shape)


def dense_pitches(shape: Shape) -> tuple[int, int, int]:
    """The bytes in a row of src, of the weights and of dst, as they lie in memory."""
    size = ELEMENT_BYTES[shape.type]
    src = shape.k if shape.layout[0] == "k" else shape.m
    weights = shape.k if shape.layout[1] == "k" else shape.n
    return src * size, weights * size, shape.n * max(size, 2)


def features(shape: Shape, pitches: tuple[int, int, int]) -> list[Any]:
    """The values of `FEATURES`."""
    type_, _, has_bias, batch, m, k, n = shape
    src, weights, dst = pitches
    outputs = batch * m * n
    return [
        *(-(-m // rows) * -(-n // columns) * batch for rows, columns in _TILES),
        *(m, n, k, batch, n * batch, outputs // 64, outputs * k // 2**16, 64 * k // n),
        *(_power_of_two(each, FULL_ALIGNMENT) for each in (src | weights | dst, *pitches)),
        *(has_bias, type_ == "bf16", *(_power_of_two(each, 64) for each in (m, k, n))),
    ]


def cannot_be_split(shape: Shape, pitches: tuple[int, int, int]) -> Any:
    """Whether the product has aligned rows of 8 or 16 bits, and no room for nvjet's split-K.

    nvjet never splits a batch. A partition takes over 20 iterations of 128 bytes, and the partial
    sums must fit in the workspace: 32 MiB, or 1 MiB with a bias or in fp8. Other kernels take a k
    of 1, and some far longer than any model's.
    """
    size, (src, weights, dst) = ELEMENT_BYTES[shape.type], pitches
    is_aligned = (src | weights | dst) % FULL_ALIGNMENT == 0
    two_partial_sums = 8 * shape.m * shape.n
    has_no_room = (shape.batch > 1) | (shape.k * size <= 2 * 20 * 128) | (two_partial_sums >= 2**25)
    has_no_room |= (two_partial_sums >= 2**20) & (shape.has_bias | (size == 1))
    return (size <= 2) & is_aligned & (shape.k > 1) & (shape.k <= 2**16) & has_no_room


def _power_of_two(number: Any, most: int) -> Any:
    """The largest power of two that divides `number`, up to `most`."""
    return (number | most) & -(number | most)
