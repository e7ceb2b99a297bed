"""PyTorch's three packed layouts of 4-bit weights. Each is read as a K by N u4 operand."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import torch

from emugpu.problem.packed import Packed
from emugpu.problem.tensor import TensorDesc
from emugpu.torch._calls import NotEmulated

_BLOCK_ROWS = 64  # every CPU layout keeps this many rows together


def from_words(weights: Any) -> Packed | TensorDesc:
    """Read the XPU layout: N rows of int32, each with eight values from the lowest bits up."""
    if weights.dtype != torch.int32 or weights.ndim != 2:
        raise NotEmulated("the weights are not rows of int32")
    return _as_operand(weights.contiguous().view(torch.uint8))


def from_tiles(weights: Any) -> Packed | TensorDesc:
    """Read the CUDA layout: tiles of 8 rows, with one int32 per lane for every two `mma`s."""
    if weights.dtype != torch.int32 or weights.ndim != 4 or weights.shape[2] != 32:
        raise NotEmulated("the weights are not in CUDA's tiles of int32")
    tiles, outer, _, inner = weights.shape
    # A word holds its lane's four even k elements, 8 apart, and then the four odd ones.
    values = _unpacked(weights).view(tiles, outer, 8, 4, inner, 2, 4).permute(0, 2, 1, 4, 6, 3, 5)
    return _packed(values.reshape(8 * tiles, -1))


def to_words(pairs: Any) -> Any:
    """Write the XPU layout. Each byte of `pairs` has an even k element in its low half."""
    return pairs.clone(memory_format=torch.contiguous_format).view(torch.int32)


def to_tiles(pairs: Any, inner_tiles: int) -> Any:
    """Write the CUDA layout. Each byte of `pairs` has an even k element in its high half."""
    pairs = torch.nn.functional.pad(pairs, (0, 0, 0, -len(pairs) % 8))
    tiles, outer, inner = len(pairs) // 8, pairs.shape[1] // (8 * inner_tiles), inner_tiles // 2
    values = torch.stack((pairs >> 4, pairs & 15), -1).view(tiles, 8, outer, inner, 4, 4, 2)
    values = values.permute(0, 2, 1, 5, 3, 6, 4).reshape(tiles, outer, 32, 8 * inner)
    return (values[..., ::2] | values[..., 1::2] << 4).contiguous().view(torch.int32)


def from_cpu_blocks(weights: Any) -> Packed | TensorDesc:
    """Read the CPU layout, which depends on the instruction set."""
    if weights.dtype != torch.uint8 or weights.ndim != 2 or len(weights) % 16:
        raise NotEmulated("the weights are not uint8, in a multiple of 16 rows")
    if weights.is_meta:
        return _as_operand(weights)
    k = 2 * weights.shape[1]
    blocks = _unpacked(weights).view(-1, k).split(_BLOCK_ROWS)
    return _packed(torch.cat([block.flatten()[_positions(len(block), k)] for block in blocks]))


def dequantized(values: Packed | TensorDesc, scales: Any, offsets: Any) -> Any:
    """The weights as CUDA computes them: `(value - 8) * scale + offset`, by one FMA in bf16."""
    k, n = values.shape
    if isinstance(values, TensorDesc):
        return scales.new_empty(n, k).T
    scales, offsets = (x.T[..., None].float() for x in (scales, offsets))
    # An offset too small for f32 to hold beside the product must still break a tie.
    sticky = offsets.abs().maximum(scales.abs() * 2**-16).copysign(offsets) * (offsets != 0)
    pairs = torch.from_numpy(values.buffer).view(n, -1)
    weights = torch.empty(
        n, scales.shape[1], k // scales.shape[1], dtype=torch.bfloat16, device="cpu"
    )
    steps = torch.arange(-8, 8, device="cpu")
    for start in range(0, n, _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        table = torch.where(steps == 0, offsets[rows], sticky[rows] + steps * scales[rows])
        index = _unpacked(pairs[rows]).long().view(weights[rows].shape)
        torch.gather(table.bfloat16(), 2, index, out=weights[rows])
    return weights.view(n, k).T


@lru_cache(maxsize=32)
def _positions(rows: int, k: int) -> Any:
    """Where PyTorch's CPU packing puts each value, found by packing the digits of its index."""
    index = torch.arange(rows * k, dtype=torch.int32, device="cpu").view(rows, k)
    came_from = sum(
        _unpacked(torch._convert_weight_to_int4pack_for_cpu(index >> shift & 15, 1)).long() << shift
        for shift in range(0, (rows * k).bit_length(), 4)
    )
    return torch.argsort(came_from).view(rows, k)


def _unpacked(packed: Any) -> Any:
    pairs = packed.contiguous().view(torch.uint8)
    return torch.stack((pairs & 15, pairs >> 4), -1).flatten()


def _packed(values: Any) -> Packed | TensorDesc:
    return _as_operand(values[:, ::2] | values[:, 1::2] << 4)


def _as_operand(pairs: Any) -> Packed | TensorDesc:
    desc = TensorDesc((2 * pairs.shape[1], pairs.shape[0]), "u4", tag="ba")
    return desc if pairs.is_meta else Packed(pairs.contiguous().numpy(), desc)
