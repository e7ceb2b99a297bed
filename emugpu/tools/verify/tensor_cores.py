"""The cases for the kernels that use NVIDIA's tensor cores, with each of their tiles."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from emugpu.api.conv import conv
from emugpu.api.plans import plan
from emugpu.devices.device import Device
from emugpu.devices.kernel_order import KernelOrder
from emugpu.devices.strategy import Strategy
from emugpu.devices.units import FORMATS
from emugpu.planning.cublas.arithmetic import input_formats
from emugpu.planning.cublas.kernel_arithmetic import kernel_arithmetic
from emugpu.planning.opencl.tensor_cores import TensorTile, tensor_tiles
from emugpu.problem.dtypes import DType
from emugpu.problem.post_ops import Eltwise, Sum
from emugpu.problem.quantized import quantize
from emugpu.tools.verify.data import Case, Invocation, Rng, extreme, random, random_operands
from emugpu.tools.verify.libraries import format_options

_DEVICE: dict[str, Any] = {"device": "h100"}
_ONE_CHAIN = _DEVICE | {"strategy": Strategy(split_k=1)}
_LAYOUTS = ("TN", "NT", "NN", "TT")  # of the weights, then src
_SPLITS = {"contiguous": (3, None), "panels": (4, 256), "interleaved": (3, 8), "empty": (9, 512)}

_CUTLASS = KernelOrder(multiple=8, first_tile=32)
ORDERS = {
    "first_tile": ("bf16", _CUTLASS, 1),
    "first_tile_split": ("tf32", replace(_CUTLASS, bias="first"), 3),
    "short_instruction": ("f16", replace(_CUTLASS, terms=8), 1),
    "serial": ("bf16", replace(_CUTLASS, terms=8, combine="serial", bias="first"), 3),
    "stored": ("f16", replace(_CUTLASS, partial_sums="dst", bias="first"), 4),
}
"""Formats, orders and numbers of partitions that CUTLASS's kernels have."""


def tensor_core_cases(target: Device) -> Iterator[Case]:
    if target.unit != "hopper":
        return
    layouts = itertools.cycle(_LAYOUTS)
    for tile in tensor_tiles():
        if tile.weights == "quantized":
            for layout in ("TN", "NN"):
                yield (
                    f"tensor/{tile.name}/{layout}",
                    partial(_quantized_weights, "u4", "f16", layout, tile),
                )
            continue
        for format_ in ("f16", "tf32", "f8_e4m3")[: 3 if tile.kernel == "wgmma" else 2]:
            layout = next(layouts) if format_ == "f16" else "TN"
            yield f"tensor/{tile.name}/{format_}", partial(_partial_tiles, format_, layout, tile)
    for format_ in FORMATS:
        for layout in _LAYOUTS:
            yield (
                f"tensor/layouts/{format_}/{layout}",
                partial(_partial_tiles, format_, layout, None),
            )
        yield f"tensor/odd/{format_}", partial(_plain, format_, (2, 131, 301, 259))
        yield f"tensor/many_tiles/{format_}", partial(_plain, format_, (2200, 144, 4112))
    for order, kernel in itertools.product(ORDERS, ("wgmma", "streamed")):
        yield f"tensor/orders/{order}/{kernel}", partial(_cutlass, order, kernel)
    for order in ("first_tile_split", "serial", "stored"):
        yield f"tensor/in_turn/{order}", partial(_cutlass, order, "wgmma", entries=40)
    for format_, layout in (("bf16", "TN"), ("f16", "NT"), ("tf32", "TN")):
        yield f"tensor/realigned/{format_}", partial(_half_sectors, format_, layout)
    for format_, split in itertools.product(("bf16", "f8_e4m3"), _SPLITS):
        yield f"tensor/split/{format_}/{split}", partial(_split, format_, split)
    schemes = ("u4", "s4", "u8", "s8", "f8_e4m3", "f8_e5m2", "mxfp4")
    for scheme, type_, layout in itertools.product(schemes, ("f16", "bf16"), ("TN", "NN")):
        yield (
            f"tensor/narrow/{scheme}/{type_}/{layout}",
            partial(_quantized_weights, scheme, type_, layout, None),
        )
    for rows in (1, 7, 20):
        yield f"tensor/rows/{rows}", partial(_few_rows, rows)
    for type_ in ("f16", "f32", "f8_e4m3"):
        yield f"tensor/epilogue/{type_}", partial(_epilogue, type_)
    for group in (64, 128):
        yield f"tensor/scaled/{group}", partial(_block_scaled, group)
    yield "tensor/rounding", _rounding
    yield "tensor/broadcast", _broadcast
    yield "tensor/conv", _convolution


def _partial_tiles(format_: str, layout: str, tile: TensorTile | None, rng: Rng) -> Invocation:
    """A call with full and partial tiles, and more k panels than buffers, the last one partial."""
    type_, options = format_options(format_)
    if format_ in ("f16", "bf16") and layout != "TT":
        del options["dtype"]
    if tile is not None:
        strategy = tile.strategy(DType(type_).itemsize)
        options["strategy"] = replace(strategy, split_k=1)
        options["accumulate"] = "relaxed" if tile.unroll_m > 128 else None
    return Invocation(
        *random_operands(rng, (type_, type_), (2, 304, 2512, 336), layout), _ONE_CHAIN | options
    )


def _plain(format_: str, sizes: tuple[int, ...], rng: Rng) -> Invocation:
    type_, options = format_options(format_)
    return Invocation(*random_operands(rng, (type_, type_), sizes, "TN"), options | _ONE_CHAIN)


def _half_sectors(format_: str, layout: str, rng: Rng) -> Invocation:
    """A call so large that its inputs, whose pitch is an odd multiple of 16 bytes, are copied."""
    type_, options = format_options(format_)
    side = 2052 if format_ == "tf32" else 2056
    operands = random_operands(rng, (type_, type_), (side, side, side), layout)
    return Invocation(*operands, options | _ONE_CHAIN)


def _few_rows(rows: int, rng: Rng) -> Invocation:
    """A call with cuBLAS's own split-K."""
    call = _plain("bf16", (rows, 4104, 520), rng)
    del call.options["strategy"]
    return call


def _cutlass(name: str, kernel: str, rng: Rng, entries: int = 2) -> Invocation:
    format_, order, parts = ORDERS[name]
    type_, options = format_options(format_)
    if parts > 1:  # The partial sums are rounded to dst's type.
        options |= {"dtype": type_, "bias": random(rng, (259,), type_)}
    if kernel == "streamed":
        tile = next(each for each in tensor_tiles() if each.kernel == kernel)
        options["strategy"] = tile.strategy(DType(type_).itemsize)
    operands = random_operands(rng, (type_, type_), (entries, 131, 421, 259), "TN")
    return Invocation(*operands, options | _DEVICE, partial(_matmul_in_order, order, parts))


def _matmul_in_order(order: KernelOrder, parts: int, src: Any, weights: Any, **options: Any) -> Any:
    """`matmul` with the order of one of cuBLAS's kernels, whichever cuBLAS would choose."""
    choices = {name: options.pop(name, None) for name in ("device", "strategy")}
    usual = plan(src, weights, **options | choices | {"backend": "emulator"})
    formats = input_formats(usual.problem, usual.device)
    assert formats is not None
    arithmetic = kernel_arithmetic(usual.problem, usual.device, formats, order, parts)
    return replace(usual, arithmetic=arithmetic).run(src, weights, **options)


def _split(format_: str, split: str, rng: Rng) -> Invocation:
    parts, chunk = _SPLITS[split]
    call = _plain(format_, (2, 70, 1008, 136), rng)
    call.options["strategy"] = Strategy(split_k=parts, split_chunk=chunk)
    return call


def _quantized_weights(
    scheme: str, type_: str, layout: str, tile: TensorTile | None, rng: Rng
) -> Invocation:
    rows = 5 if tile is None else tile.unroll_n * tile.wg_n + 3
    src, weights = random_operands(rng, (type_, type_), (2, rows, 2528, 160), layout)
    strategy = Strategy(split_k=2, split_chunk=1280) if layout == "NN" else Strategy(split_k=1)
    if tile is not None:
        order: dict[str, Any] = {"split_k": strategy.split_k, "split_chunk": strategy.split_chunk}
        strategy = replace(tile.strategy(2), **order)
    options: dict[str, Any] = {"dtype": "f32", "strategy": strategy}
    group = 32 if scheme == "mxfp4" else 128
    return Invocation(src, quantize(weights, scheme, group=group), options | _DEVICE)


def _epilogue(type_: str, rng: Rng) -> Invocation:
    options = {
        "bias": random(rng, (264,), "f16"),
        "out": random(rng, (140, 264), type_),
        "post_ops": [Sum(0.5), Eltwise("gelu_tanh" if type_ == "f16" else "relu")],
    }
    return Invocation(
        *random_operands(rng, ("f16", "f16"), (140, 200, 264), "TN"), options | _ONE_CHAIN
    )


def _block_scaled(group: int, rng: Rng) -> Invocation:
    src, weights = random_operands(rng, ("f32", "f32"), (140, 1040, 264), "TN")
    operands = (
        quantize(src, "f8_e4m3", group=group, axis=-1),
        quantize(weights, "f8_e4m3", group=(group, 128)),
    )
    return Invocation(*operands, {"dtype": "f32"} | _DEVICE)


def _rounding(rng: Rng) -> Invocation:
    """A call with one nonzero product per sum, which shows how each f32 was rounded to tf32."""
    src, weights = extreme(rng, (20_000, 4)), random(rng, (8, 4))
    bits = src.view("u4")
    bits[::2] = bits[::2] & 0xFFFFE000 | 0x1000
    bits[:4, 0] = 0x7F800001, 0x7F7FFFFF, 0x7FFFFFFF, 0x00001001
    src[:, 1:], weights[...] = 0, 1
    return Invocation(src, weights.T, {"fpmath": "tf32"} | _ONE_CHAIN)


def _broadcast(rng: Rng) -> Invocation:
    src, weights = random(rng, (3, 1, 33, 72), "bf16"), random(rng, (2, 72, 64), "bf16")
    return Invocation(src, weights, dict(_ONE_CHAIN))


def _convolution(rng: Rng) -> Invocation:
    image, kernel = random(rng, (2, 6, 19, 17), "f16"), random(rng, (40, 3, 3, 2), "f16")
    return Invocation(image, kernel, {"padding": (1, 2), "groups": 2} | _DEVICE, conv)
