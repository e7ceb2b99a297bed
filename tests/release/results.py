"""Seeded calls, and the checksums of their results."""

import itertools
import zlib

import ml_dtypes
import numpy as np

import emugpu
from emugpu import Binary, Dropout, Eltwise, PRelu, Strategy, Sum

_TYPES = {
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "s32": np.int32,
    "s8": np.int8,
    "u8": np.uint8,
}
_MIXES = ["f32:f32:f32", "f16:f16:f16", "bf16:bf16:bf16", "u8:s8:s32", "s8:s8:u8", "f16:f16:f32"]
_DEVICES = ["hd-530", "uhd-620", "uhd-630", "iris-pro-580", "uhd-770", "iris-xe-80"]
_DEVICES += ["iris-xe-96", "dg1", "h100", "h200"]
_UPGRADED = {"h100": "h100+onednn-2.3", "h200": "h200+onednn-2.3"}  # as CHANGELOG.md says
_BOTH = ["uhd-630", "iris-xe-96"]


def _draw(shape, name, salt=0):
    """Values from integer arithmetic alone, so that no NumPy release changes them."""
    x = np.arange(np.prod(shape), dtype=np.uint64) + np.uint64(salt * 1_000_003 + 1)
    for _ in range(2):
        x = (x ^ (x >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
    bits = (x >> np.uint64(40)).astype(np.int64).reshape(shape)
    if np.issubdtype(_TYPES[name], np.integer):
        return (bits % 256).astype(np.uint8).astype(_TYPES[name])
    return (bits / 2**23 - 1).astype(np.float32).astype(_TYPES[name])


def _operands(mix, first, second):
    src, weights, dst = mix.split(":")
    return _draw(first, src), _draw(second, weights, 1), dst


def _matmul(mix, m=19, k=1100, n=35, layout="NN", **options):
    a, b, dst = _operands(mix, (m, k), (k, n))
    a, b = (np.asfortranarray(x) if t == "T" else x for x, t in zip((a, b), layout, strict=True))
    if dst == "u8" and "scales" not in options:
        options.setdefault("output_scale", 2**-11)
    return emugpu.matmul(a, b, dtype=dst, **options)


def _features(mix):
    row, full = _draw((35,), "f32", 2), _draw((19, 35), "f32", 3)
    old = _draw((19, 35), mix.split(":")[2], 4)
    return {
        "bias": {"bias": row},
        "sum": {"out": old, "output_scale": 0.003, "post_ops": [Sum(0.5), Eltwise("relu")]},
        "scales": {"scales": {"src": 0.02, "weights": row, "dst": 3.0}},
        "points": {"zero_points": {"src": 3, "weights": -2, "dst": 5}},
        "chain": {"post_ops": [Binary("mul", full), Eltwise("gelu_erf"), PRelu(row)]},
        "dropout": {"dropout": Dropout(0.25, 7)},
    }


def _featured(mix, feature, device):
    return _matmul(mix, k=300, **_features(mix)[feature], device=device)


def _gemm(mix, device):
    a, b, dst = _operands(mix, (2, 9, 700), (700, 12))
    return emugpu.gemm(a, b, _draw((2, 9, 12), dst, 2), alpha=0.003, beta=2, device=device)


def _einsum(mix, subscripts, device):
    sizes = {"b": 2, "h": 3, "q": 5, "k": 7, "d": 260}
    shapes = [[sizes[x] for x in term] for term in subscripts.split("->")[0].split(",")]
    a, b, dst = _operands(mix, *shapes)
    return emugpu.einsum(subscripts, a, b, dtype=dst, device=device)


def _conv(mix, kind, device):
    image, kernel, options = {
        "3x3": ((2, 130, 6, 6), (8, 130, 3, 3), {"padding": 1}),
        "1x1": ((3, 1100, 4, 4), (20, 1100, 1, 1), {}),
        "groups": ((1, 6, 9, 9), (4, 3, 3, 2), {"groups": 2, "stride": 2, "dilation": (1, 2)}),
        "1d": ((40, 30), (5, 40, 4), {"padding": "same"}),
    }[kind]
    a, b, dst = _operands(mix, image, kernel)
    return emugpu.conv(a, b, bias=_draw(kernel[:1], "f32"), dtype=dst, device=device, **options)


def _calls():
    for mix, device in itertools.product(_MIXES, _DEVICES):
        yield _matmul, {"mix": mix, "device": device}
    for mix, device in itertools.product(_MIXES, _BOTH):
        both = {"mix": mix, "device": device}
        yield from ((_matmul, both | {"layout": x}) for x in ("NT", "TN", "TT"))
        yield from ((_matmul, both | {"impl": x}) for x in ("nocopy", "ref_gemm", "ref_matmul"))
        yield _matmul, both | {"m": 1}
        yield _matmul, both | {"m": 130, "n": 260}
        yield _matmul, both | {"block_k": 64}
        yield from ((_featured, both | {"feature": x}) for x in _features(mix))
        yield _gemm, both
        for subscripts in ("bqhd,bkhd->bhqk", "qhd,dkh->kq"):
            yield _einsum, both | {"subscripts": subscripts}
        yield from ((_conv, both | {"kind": x}) for x in ("3x3", "1x1", "groups", "1d"))


def _outcome(function, arguments):
    arguments["device"] = _UPGRADED.get(arguments["device"], arguments["device"])
    if "block_k" in arguments:
        arguments["strategy"] = Strategy(block_k=arguments.pop("block_k"))
    try:
        result = function(**arguments)
    except emugpu.Unsupported:
        return "Unsupported"
    return f"{result.dtype}{list(result.shape)} {zlib.crc32(result.tobytes()):08x}"


def checksums():
    return {
        " ".join([function.__name__[1:], *map(str, arguments.values())]): _outcome(
            function, arguments
        )
        for function, arguments in _calls()
    }
