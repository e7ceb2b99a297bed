"""Triton kernels with special functions, reductions and scans, and their results on a card.

python -m recorder.triton_functions FILE.json [--arrays FILE.npz]
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.tools.tensor_descriptor import TensorDescriptor

from recorder.triton_kernels import TYPES, record_all

_FUNCTIONS = {
    "tl": "exp exp2 log log2 sqrt sqrt_rn rsqrt sigmoid sin cos erf floor",
    "libdevice": "tanh expm1 log1p log10 tan asin atan sinh cbrt erfinv lgamma rint fast_expf",
}


@triton.jit
def _apply(x, y, NAME: tl.constexpr, PLACE: tl.constexpr):
    if PLACE == "tl":
        return getattr(tl, NAME)(x)
    elif PLACE == "libdevice":
        return getattr(libdevice, NAME)(x)
    elif NAME == "quotient":
        return x / y
    elif NAME == "reciprocal":
        return 1 / x
    elif NAME == "by_constant":
        return x / 3.3
    elif NAME == "quotient_plus":
        return x / y + y
    elif NAME == "div_rn":
        return tl.div_rn(x, y)
    elif NAME == "remainder":
        return x % y
    elif NAME == "pow":
        return libdevice.pow(x, y)
    elif NAME == "polynomial":
        return x * y + x * x * 0.3 - y * y
    elif NAME == "shared_product":
        return (x * y + 1) * (x * y)
    elif NAME == "silu":
        return x * tl.sigmoid(x) + y
    elif NAME == "softplus":
        return tl.log(1 + tl.exp(x))
    elif NAME == "gelu":
        return 0.5 * x * (1 + libdevice.tanh(0.79788456 * (x + 0.044715 * x * x * x)))
    elif NAME == "extremes":
        return tl.clamp(tl.maximum(x, y), -2.0, 3.0) + tl.minimum(x, y, tl.PropagateNan.ALL)
    elif NAME == "random":
        return tl.randn(7, tl.arange(0, x.shape[0])) + tl.rand(8, tl.arange(0, x.shape[0]))
    else:
        return tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], x.dtype, True, 1)


@triton.jit
def elementwise(xs, ys, out, NAME: tl.constexpr, PLACE: tl.constexpr):
    places = tl.program_id(0) * 128 + tl.arange(0, 128)
    result = _apply(tl.load(xs + places), tl.load(ys + places), NAME, PLACE)
    tl.store(out + places, tl.where(result == result, result, 7.0))


@triton.jit
def _join_recurrences(a, b, next_a, next_b):
    return a * next_a, b * next_a + next_b


@triton.jit
def rows(xs, out, width, NAME: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    lines, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, BLOCK)[None, :]
    places, inside = lines[:, None] * width + columns, columns < width
    stored = tl.load(xs + places, inside, 0.0)
    x = stored.to(tl.float32)
    if NAME == "softmax":
        x = tl.where(inside, x, -float("inf"))
        powers = tl.exp(x - tl.max(x, 1, keep_dims=True))
        y = powers / tl.sum(powers, 1, keep_dims=True)
    elif NAME == "layer_norm":
        centred = tl.where(inside, x - tl.sum(x, 1, keep_dims=True) / width, 0.0)
        y = centred / tl.sqrt(tl.sum(centred * centred, 1, keep_dims=True) / width + 1e-5)
    elif NAME == "rms_norm":
        y = x * tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / width + 1e-6)
    elif NAME == "log_softmax":
        y = x - tl.log(tl.sum(tl.exp(x), 1, keep_dims=True))
    elif NAME == "sums":
        y = tl.sum(stored, 1, keep_dims=True) + tl.sum(stored, 0, keep_dims=True)
    elif NAME == "argmax":
        y = tl.argmax(stored, 1, keep_dims=True) + x
    elif NAME == "cumsum":
        y = tl.cumsum(stored, 1)
    elif NAME == "cumsum_down":
        y = tl.cumsum(stored, 0, reverse=True)
    elif NAME == "recurrence":
        y = tl.associative_scan((tl.sigmoid(x), x), 1, _join_recurrences)[1]
    else:
        y = tl.sort(stored, 1)
    tl.store(out + places, y, inside)


@triton.jit
def causal_attention(q, keys, values, out, scale, WIDTH: tl.constexpr, TILE: tl.constexpr):
    """Its tensors are descriptors. Each program takes `TILE` queries, and 64 keys at a time."""
    first = tl.program_id(0) * TILE
    queries, acc = q.load([first, 0]), tl.zeros((TILE, WIDTH), tl.float32)
    top, total = tl.full((TILE,), -1e30, tl.float32), tl.zeros((TILE,), tl.float32)
    for start in range(0, first + TILE, 64):
        scores = tl.dot(queries, keys.load([start, 0]).T) * (scale * 1.44269504)
        visible = first + tl.arange(0, TILE)[:, None] >= start + tl.arange(0, 64)[None, :]
        scores += tl.where(visible, 0.0, -1e6)
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
        top, total = new_top, total * decay + tl.sum(weights, 1)
        acc = tl.dot(weights.to(q.dtype), values.load([start, 0]), acc * decay[:, None])
    out.store([first, 0], (acc / total[:, None]).to(q.dtype))


@triton.jit
def product(a, b, scales, out, STYLE: tl.constexpr, ROWS: tl.constexpr):
    """Multiplies `ROWS` x 64 by 64 x 32."""
    lines, ks, columns = tl.arange(0, ROWS)[:, None], tl.arange(0, 64), tl.arange(0, 32)
    x = tl.load(a + lines * 64 + ks[None, :])
    w = tl.load(b + columns[None, :] * 64 + ks[:, None])
    if STYLE == "scaled":
        x_scales = tl.load(scales + lines * 2 + tl.arange(0, 2)[None, :])
        w_scales = tl.load(scales + columns[:, None] * 2 + tl.arange(0, 2)[None, :])
        y = tl.dot_scaled(x, x_scales, "e4m3", w, w_scales, "e4m3")
    elif STYLE == "into_f16":
        y = tl.dot(x, w, out_dtype=tl.float16)
    elif STYLE == "widened":
        y = tl.dot(x.to(tl.float16), w.to(tl.float16))
    elif STYLE == "precise":
        y = tl.dot(x, w, max_num_imprecise_acc=0)
    elif STYLE == "int8":
        y = tl.dot((x * 20).to(tl.int8), (w * 20).to(tl.int8))
    else:
        y = tl.dot(x, w, input_precision=STYLE)
    tl.store(out + lines * 32 + columns[None, :], y)


@triton.jit
def add_atomically(xs, out):
    places = tl.arange(0, 256)
    tl.atomic_add(out + places, tl.load(xs + places))


@triton.jit
def scan_products(xs, out, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    places = xs + tl.arange(0, ROWS)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    products = tl.load(places) * tl.load(places + ROWS * WIDTH)
    tl.store(out + tl.arange(0, ROWS), tl.sum(tl.cumsum(products, 1), 1))


def _normal(seed: int, type_: str, device: str, *shape: int) -> torch.Tensor:
    drawn = np.random.RandomState(seed).standard_normal(shape).astype(np.float32)
    return torch.from_numpy(drawn).to(TYPES[type_]).to(device)


def _elementwise(place: str, name: str, type_: str, device: str) -> torch.Tensor:
    """Half of the inputs are normal, and the rest are special values and any bit patterns."""
    state = np.random.RandomState(1)
    values = (state.standard_normal((2, 4096)) * 3).astype(np.float32)
    values[:, 2048:] = state.randint(0, 2**32, (2, 2048), np.uint32).view(np.float32)
    special = np.float32([0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-40, 3e38, -130, -90])
    values[:, :121] = np.reshape(np.meshgrid(special, special), (2, -1))
    x, y = torch.from_numpy(values).to(TYPES[type_]).to(device)
    out = torch.empty_like(x)
    elementwise[(32,)](x, y, out, name, place)
    return out


def _rows(name: str, type_: str, lines: int, width: int, warps: int, device: str) -> torch.Tensor:
    x = _normal(2, type_, device, 8 * lines, width)
    out = torch.empty_like(x)
    rows[(8,)](x, out, width, name, lines, triton.next_power_of_2(width), num_warps=warps)
    return out


def _attention(type_: str, width: int, tile: int, warps: int, device: str) -> torch.Tensor:
    tensors = [_normal(seed, type_, device, 256, width) for seed in range(4)]
    heights = tile, 64, 64, tile
    descriptors = map(TensorDescriptor.from_tensor, tensors, ([x, width] for x in heights))
    causal_attention[(256 // tile,)](*descriptors, 0.2, width, tile, num_warps=warps)
    return tensors[3]


def _product(style: str, type_: str, lines: int, device: str) -> torch.Tensor:
    a, b = _normal(3, type_, device, lines, 64), _normal(4, type_, device, 32, 64)
    scales = torch.from_numpy(np.random.RandomState(5).randint(120, 134, 256, np.uint8))
    out = torch.empty(lines, 32, dtype=torch.float64 if type_ == "f64" else None, device=device)
    product[(1,)](a, b, scales.to(device), out, style, lines)
    return out


def _scanned_products(lines: int, width: int, warps: int, device: str) -> torch.Tensor:
    out = torch.zeros(width, device=device)
    scan_products[(1,)](
        _normal(2, "f32", device, 2, lines, width), out, lines, width, num_warps=warps
    )
    return out


def _atomic(type_: str, device: str) -> torch.Tensor:
    small = torch.tensor([1, 1e-5, 1e-38, 1e-39]).repeat(64)
    x, out = ((_normal(i, "f32", "cpu", 256) * small).to(TYPES[type_]).to(device) for i in (6, 7))
    add_atomically[(1,)](x, out)
    return out


_FORMULAS = (
    "quotient reciprocal by_constant quotient_plus div_rn remainder pow polynomial shared_product "
    "silu softplus gelu extremes random assembly"
)
_ROWS = "softmax layer_norm rms_norm log_softmax sums argmax cumsum cumsum_down recurrence"
_CALLS = [
    *((_elementwise, "libdevice", x, "f32") for x in ("round", "rcp_rz", "sqrt_ru", "tgamma")),
    (_elementwise, "libdevice", "log1p", "f64"),
    (_scanned_products, 16, 512, 4),
    (_scanned_products, 32, 32, 1),
    *((_elementwise, at, x, "f32") for at, names in _FUNCTIONS.items() for x in names.split()),
    *((_elementwise, "formula", name, "f32") for name in _FORMULAS.split()),
    *((_elementwise, "formula", "polynomial", type_) for type_ in ("f16", "bf16", "f64")),
    *((_elementwise, "tl", name, "f64") for name in ("exp", "log", "sqrt", "sin")),
    (_elementwise, "formula", "pow", "f64"),
    *((_rows, name, "f32", 2, 781, 4) for name in _ROWS.split()),
    *((_rows, name, "bf16", 16, 64, 2) for name in (*_ROWS.split(), "sort")),
    *((_rows, name, "f16", 1, 4096, 8) for name in ("softmax", "layer_norm", "sums", "cumsum")),
    (_attention, "f16", 64, 64, 4),
    (_attention, "bf16", 128, 128, 8),
    (_attention, "f16", 32, 16, 2),
    *(
        (_product, style, "f8_e4m3", lines)
        for style in ("scaled", "into_f16", "widened", "precise")
        for lines in (16, 64)
    ),
    *((_product, style, "f32", 64) for style in ("bf16x3", "bf16x6", "int8")),
    (_product, "int8", "f32", 16),
    (_product, "into_f16", "f16", 64),
    (_product, "ieee", "f64", 16),
    *((_atomic, type_) for type_ in ("f32", "f16", "bf16")),
]
CASES: dict[str, Callable[[str], torch.Tensor]] = {
    "-".join([run.__name__[1:], *map(str, arguments)]): partial(run, *arguments)
    for run, *arguments in _CALLS
}

if __name__ == "__main__":
    record_all(CASES, __doc__)
