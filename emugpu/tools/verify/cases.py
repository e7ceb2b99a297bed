"""The cases of `emugpu verify`. Each one's random data depends only on the seed and its name."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from emugpu.api.conv import conv
from emugpu.api.plans import plan
from emugpu.devices.catalogue import stock_kernels
from emugpu.devices.device import Device
from emugpu.devices.strategy import Strategy
from emugpu.planning.stock_tiles import legal_strategies
from emugpu.planning.strategy_names import strategy_name
from emugpu.problem.post_ops import (
    BINARY_ALGORITHMS,
    ELTWISE_PARAMETERS,
    Binary,
    Dropout,
    Eltwise,
    PRelu,
    Sum,
)
from emugpu.problem.tensor import TensorDesc
from emugpu.tools.verify.data import Case, Invocation, Rng, extreme, random, random_operands
from emugpu.tools.verify.libraries import library_cases
from emugpu.tools.verify.probes import probe_cases
from emugpu.tools.verify.tensor_cores import tensor_core_cases

_FAMILIES = {"f32": ("f32", "f32"), "f16": ("f16", "f16"), "int8": ("u8", "s8")}
_BYTE_PAIRS = list(itertools.product(("u8", "s8"), ("u8", "s8")))

# The transposes of weights and src, and whether every size is a multiple of 4.
_LAYOUTS = {"NN": True, "TT": True, "NT-odd": False, "TN-odd": False}


def cases(target: Device, own_unit: str | None = None) -> dict[str, Callable[[Rng], Invocation]]:
    """Every case, by a name of the form group/.../case.

    `own_unit` names the preset whose matrix instructions the hardware has natively.
    """
    groups = (_tiles(target), _onednn_kernels(), _arithmetic(), _epilogues(), _types(), _shapes())
    return dict(
        itertools.chain(*groups, library_cases(), tensor_core_cases(target), probe_cases(own_unit))
    )


def _tiles(target: Device) -> Iterator[Case]:
    """A case for each tiling that emugpu's own kernels may use on this hardware."""
    if target.architecture.native_nocopy:
        return
    for family, types in _FAMILIES.items():
        probe = plan(*(TensorDesc((4, 4), type_) for type_ in types), backend="emulator")
        for strategy, layout in itertools.product(legal_strategies(probe, target), _LAYOUTS):
            name = f"tiles/{family}/{strategy_name(strategy)}/{layout}"
            yield name, partial(_over_edges, family, strategy, layout, target)


def _onednn_kernels() -> Iterator[Case]:
    """A case for each strategy that oneDNN selects on an Intel GPU, and its reference kernels."""
    for entry in stock_kernels():
        if entry.is_onednn and entry.selectable:
            layout = "NT"[entry.transa] + "NT"[entry.transb]
            name = f"{entry.arch}/{entry.family}/{strategy_name(entry.strategy)}/{layout}"
            device = Device(entry.arch)
            yield name, partial(_over_edges, entry.family, entry.strategy, layout, device)
    for impl, family in itertools.product(("ref_gemm", "ref_matmul"), _FAMILIES):
        yield f"reference/{impl}/{family}", partial(_reference, impl, family)


def _over_edges(
    family: str, strategy: Strategy, layout: str, device: Device, rng: Rng
) -> Invocation:
    """A call with full and partial work-groups, a partial k panel, and for floats two k blocks."""
    n, m = strategy.unroll_m * strategy.wg_m, strategy.unroll_n * strategy.wg_n
    multiple = 4 if _LAYOUTS.get(layout) else 1
    sizes = [size + multiple * int(rng.integers(1, 8)) for size in (m, 640, n)]
    types = _BYTE_PAIRS[rng.integers(4)] if family == "int8" else _FAMILIES[family]
    options: dict[str, Any] = {"device": device, "strategy": replace(strategy, block_k=392)}
    if family == "int8" and layout.startswith("T"):
        options["zero_points"] = {"src": 3, "weights": -200}
    return Invocation(*random_operands(rng, types, (2, *sizes), layout), options)


def _reference(impl: str, family: str, rng: Rng) -> Invocation:
    src, weights = random_operands(rng, _FAMILIES[family], (3, 37, 70, 45))
    options: dict[str, Any] = {"impl": impl, "bias": random(rng, (45,)).astype(_float_of(src))}
    own = plan(src, weights, backend="emulator", **options).strategy
    return Invocation(src, weights, options | {"strategy": own})


def _float_of(array: np.ndarray) -> Any:
    return array.dtype if array.dtype.kind == "f" else np.float32


def _arithmetic() -> Iterator[Case]:
    for impl, family in itertools.product(("nocopy", "ref_gemm", "ref_matmul"), _FAMILIES):
        for eltwise in ("plain", "linear"):
            yield f"update/{impl}/{family}/{eltwise}", partial(_update, impl, family, eltwise)
    for type_ in ("f32", "f16"):
        yield f"values/{type_}/extreme", partial(_extreme_product, type_)
        yield f"values/{type_}/underflow", partial(_underflow, type_)
    yield "values/int8/wrapping", _wrapping


def _update(impl: str, family: str, eltwise: str, rng: Rng) -> Invocation:
    """A call with a bias or zero points, alpha, beta and an eltwise, over several k blocks."""
    src, weights = random_operands(rng, _FAMILIES[family], (68, 4200, 132))
    post_ops = [Sum(0.3), Eltwise("linear", 1.7, -0.3)][: 1 + (eltwise != "plain")]
    options: dict[str, Any] = {"impl": impl, "output_scale": 0.7, "post_ops": post_ops}
    if family == "int8":
        options["zero_points"] = {"src": 7, "weights": -3, "dst": 11}
    else:
        options["bias"] = random(rng, (132,), family)
    options["out"] = random(rng, (68, 132), "s32" if family == "int8" else family)
    return Invocation(src, weights, options)


def _extreme_product(type_: str, rng: Rng) -> Invocation:
    return Invocation(extreme(rng, (130, 3), type_), extreme(rng, (3, 130), type_), {})


def _underflow(type_: str, rng: Rng) -> Invocation:
    """Products around the smallest subnormal, whose sums include -0."""
    tiny = 2.0 ** (-13 if type_ == "f16" else -75)
    src, weights = (x * tiny for x in random_operands(rng, (type_, type_), (130, 5, 130)))
    return Invocation(src, weights, {})


def _wrapping(rng: Rng) -> Invocation:
    src, weights = (x | 0xC0 for x in random_operands(rng, ("u8", "u8"), (20, 50_000, 20)))
    return Invocation(src, weights, {"impl": "ref_gemm"})


def _epilogues() -> Iterator[Case]:
    for alg in ELTWISE_PARAMETERS:
        yield f"eltwise/{alg}", partial(_eltwise, alg)
    for alg in (*BINARY_ALGORITHMS, "prelu"):
        yield f"binary/{alg}", partial(_binary, alg)
    for type_ in ("f32", "bf16"):
        yield f"dropout/{type_}", partial(_dropout, type_)


def _epilogue_only(rng: Rng, **options: Any) -> Invocation:
    """A call with K = 0, so that the epilogue's input is exactly the bias's extreme values."""
    nothing = np.empty((64, 0), np.float32), np.empty((0, 256), np.float32)
    return Invocation(*nothing, {"impl": "ref_matmul", "bias": extreme(rng, (64, 256)), **options})


def _eltwise(alg: str, rng: Rng) -> Invocation:
    return _epilogue_only(rng, post_ops=[Eltwise(alg, 0.3, 1.7)])


def _binary(alg: str, rng: Rng) -> Invocation:
    operand = extreme(rng, (64, 1))
    return _epilogue_only(
        rng, post_ops=[PRelu(operand) if alg == "prelu" else Binary(alg, operand)]
    )


def _dropout(type_: str, rng: Rng) -> Invocation:
    dropout = Dropout(0.3, int(rng.integers(2**32)), np.zeros((3, 67, 131), np.uint8))
    return Invocation(*random_operands(rng, (type_, type_), (3, 67, 40, 131)), {"dropout": dropout})


def _types() -> Iterator[Case]:
    names = ["f32", "f16", "bf16", "s32", "s8", "u8"]
    for index, type_ in enumerate(names):
        yield f"types/store/{type_}", partial(_epilogue_only, dtype=type_)
        weights, dst, other = (names[(index + shift) % len(names)] for shift in (1, 3, 4))
        yield (
            f"types/staged/{type_}-{weights}-{dst}",
            partial(_dequantized, type_, weights, dst, other),
        )
    for pair in _BYTE_PAIRS:
        yield f"types/bytes/{'-'.join(pair)}", partial(_plain, pair, (70, 203, 133))
    for type_ in ("f8_e4m3", "f8_e5m2", "f4_e2m1", "s4", "u4"):
        yield f"types/store/{type_}", partial(_epilogue_only, dtype=type_)
    yield "types/plain/bf16", partial(_plain, ("bf16", "bf16"), (72, 204, 132))


def _plain(types: tuple[str, str], sizes: tuple[int, ...], rng: Rng) -> Invocation:
    return Invocation(*random_operands(rng, types, sizes), {})


def _dequantized(
    src_type: str, weights_type: str, dst_type: str, other: str, rng: Rng
) -> Invocation:
    """A call with scales and zero points along every axis, and a post-op of type `other`."""
    batch, m, k, n = 2, 68, 76, 132
    src, weights = random_operands(rng, (src_type, weights_type), (batch, m, k, n))
    spread = [float(x.astype(np.float32).std()) for x in (src, weights)]
    options = {
        "out": random(rng, (batch, m, n), dst_type),
        "bias": random(rng, (batch, 1, n)),
        "scales": {
            "src": random(rng, (m, 1)) / spread[0],
            "weights": random(rng, (k, 1)) / spread[1],
            "dst": 0.7,
        },
        "zero_points": {"src": rng.integers(-3, 3, k), "weights": rng.integers(-3, 3, n), "dst": 2},
        "post_ops": [Binary("max", random(rng, (m, n), other)), Sum(0.25, 1)],
    }
    return Invocation(src, weights, options)


def _shapes() -> Iterator[Case]:
    for family, types in _FAMILIES.items():
        yield f"shapes/{family}/one", partial(_plain, types, (1, 1, 1))
        yield f"shapes/{family}/row", partial(_plain, types, (1, 1100, 700))
        yield f"shapes/{family}/batch", partial(_plain, types, (70_000, 2, 3, 2))
        yield f"shapes/{family}/large", partial(_plain, types, (700, 300, 4200))
        yield f"shapes/{family}/broadcast", partial(_broadcast, types)
        yield f"conv/{family}", partial(_convolution, types, {})
    yield "conv/zero_point", partial(_convolution, ("u8", "s8"), {"zero_points": {"src": 300}})
    yield "conv/scale", partial(_convolution, ("u8", "s8"), {"scales": {"src": 0.3}})


def _broadcast(types: tuple[str, str], rng: Rng) -> Invocation:
    return Invocation(random(rng, (3, 1, 33, 50), types[0]), random(rng, (2, 50, 21), types[1]), {})


def _convolution(types: tuple[str, str], options: dict[str, Any], rng: Rng) -> Invocation:
    image, kernel = random(rng, (2, 6, 19, 17), types[0]), random(rng, (40, 3, 3, 2), types[1])
    geometry = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": 2}
    return Invocation(image, kernel, options | geometry, conv)
