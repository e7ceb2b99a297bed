"""The shapes that every survey records: those of common models.

A device file's plans for them count as measured, so the grid must never grow within one format.
"""

from __future__ import annotations

from collections.abc import Collection
from itertools import product
from typing import NamedTuple

from emugpu.devices.survey_shape import Shape, cannot_be_split, dense_pitches

MOST_ELEMENTS = 2**31 - 1
GRID_TYPES = ("f32", "tf32", "f16", "bf16")

MODEL_WIDTHS = (
    *(64, 96, 128, 192, 256, 320, 384, 512, 576, 640, 768, 896, 960, 1024, 1152, 1280, 1536, 1792),
    *(2048, 2304, 2560, 3072, 3584, 4096, 4608, 4864, 5120, 5632, 6144, 6912, 7168, 8192, 8960),
    *(9216, 10240, 11008, 12288, 13824, 14336, 16384, 18944, 28672),
)
OUTPUT_WIDTHS = (*MODEL_WIDTHS, 2, 10, 1000, 30522, 32000, 50257, 128256, 151936)
"""With the classes of classifiers, and the sizes of vocabularies."""

_TOKENS = (
    *(*range(1, 16), *range(16, 32, 4), *range(32, 128, 8), *range(128, 512, 32)),
    *(*range(512, 1024, 64), 1024, 2048, 4096),
)
_HEADS = (2, 4, 6, 8, 12, 14, 16, 20, 24, 28, 32, 40, 64)
_RARER_HEADS = (3, 5, 7, 9, 10, 15, 18, 25, 36, 48)
_LONG_WIDTHS = tuple(width for width in MODEL_WIDTHS if width > 2560)
_HEAD_SIZES = (32, 64, 80, 96, 128, 256)
_PROMPT, _CACHE = range(2, 513), range(2, 1025)


class Block(NamedTuple):
    """Every combination of these values. `m` may instead name the size that it equals."""

    layout: str
    has_bias: Collection[bool]
    batch: Collection[int]
    m: Collection[int] | str
    k: Collection[int]
    n: Collection[int]


def _attention(heads: Collection[int]) -> tuple[Block, ...]:
    """The two products of eager attention, for a prompt and for a decoding step."""
    return (
        Block("kk", (False,), heads, "n", _HEAD_SIZES, _PROMPT),
        Block("k-", (False,), heads, "k", _PROMPT, _HEAD_SIZES),
        Block("kk", (False,), heads, (1,), _HEAD_SIZES, _CACHE),
        Block("k-", (False,), heads, (1,), _CACHE, _HEAD_SIZES),
    )


BLOCKS = (
    # Linear layers, and the gradients of their inputs and of their weights.
    Block("kk", (False, True), (1,), _TOKENS, MODEL_WIDTHS, OUTPUT_WIDTHS),
    Block("k-", (False, True), (1,), _TOKENS, MODEL_WIDTHS, OUTPUT_WIDTHS),
    Block("--", (False,), (1,), MODEL_WIDTHS, _TOKENS[1:], MODEL_WIDTHS),
    *_attention(_HEADS),
)

# One wrong order spoils a whole forward pass, so these fill the gaps that models fall into.
# They have their own types, and leave out the shapes that cannot be split.
_EVERY_PROMPT = Block("kk", (False, True), (1,), range(1, 2049), _LONG_WIDTHS, OUTPUT_WIDTHS)
FINE_BLOCKS = (
    *product(("f16", "bf16"), (_EVERY_PROMPT,)),
    *product(GRID_TYPES, _attention(_RARER_HEADS)),
)


def is_on_grid(shape: Shape) -> bool:
    type_, _, _, batch, m, k, n = shape
    if type_ not in GRID_TYPES or batch * max(m * k, k * n, m * n) > MOST_ELEMENTS:
        return False
    if any(_holds(block, shape) for block in BLOCKS):
        return True
    is_in_fine_block = any(each == type_ and _holds(block, shape) for each, block in FINE_BLOCKS)
    return is_in_fine_block and not cannot_be_split(shape, dense_pitches(shape))


def _holds(block: Block, shape: Shape) -> bool:
    _, layout, has_bias, batch, m, k, n = shape
    return (
        (layout == block.layout and has_bias in block.has_bias and batch in block.batch)
        and (m == getattr(shape, block.m) if isinstance(block.m, str) else m in block.m)
        and (k in block.k and n in block.n)
    )
