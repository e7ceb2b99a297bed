"""Seeded random calls: each function returns src, weights and the options of `emugpu.matmul`."""

import numpy as np
import oracle
from conformance.arrays import F16, F32, S8, S32, TYPES, U8, in_any_layout, pick, random
from oracle import BF16

import emugpu

NOCOPY_ELTWISE = ["relu", "abs", "square", "round", "linear", "clip", "logistic"]
EVERY_ELTWISE = [*oracle.EXACT, *oracle.APPROXIMATE]
DEVICES = ["uhd-630", "iris-pro-580", "iris-xe-96", "uhd-770", "h100+onednn-2.3"]


def _sometimes(rng, probability=0.5):
    return rng.random() < probability


def _size(rng):
    return int(rng.integers(1, pick(rng, [3, 9, 21, 70])))


def _tensor(rng, shape, dtype):
    return in_any_layout(rng, random(rng, shape, dtype))


def _collapsed(rng, shape):
    """A shape that broadcasts to this one."""
    shape = tuple(n if _sometimes(rng, 0.6) else 1 for n in shape)
    return shape[rng.integers(len(shape) + 1) :] if _sometimes(rng, 0.3) else shape


def _along_one_axis(rng, shape):
    axis = rng.integers(-1, len(shape))
    return tuple(n if i == axis else 1 for i, n in enumerate(shape))


def _product(rng, types, batch, k, broadcasts=True):
    m, n = _size(rng), _size(rng)
    batches = [_collapsed(rng, batch) if broadcasts else batch for _ in range(2)]
    src = _tensor(rng, (*batches[0], m, k), types[0])
    weights = _tensor(rng, (*batches[1], k, n), types[1])
    return src, weights, (*np.broadcast_shapes(*batches), m, n)


def _eltwise(rng, algorithms):
    alg = pick(rng, algorithms)
    scale = pick(rng, [1, 1, -0.7])
    if alg in ("linear", "clip", "clip_v2", "pow", "bounded_relu") or _sometimes(rng):
        return emugpu.Eltwise(alg, pick(rng, [0.25, 0.7, 1.3]), pick(rng, [1.5, 2, 3]), scale)
    return emugpu.Eltwise(alg, scale=scale)


def _gemm_options(rng, shape, dst, algorithms):
    options = {"dtype": dst, "post_ops": []}
    if _sometimes(rng, 0.7):
        options["out"] = _tensor(rng, shape, dst)
        if _sometimes(rng, 0.7):
            options["post_ops"].append(emugpu.Sum(pick(rng, [1, 0.3, -1.7])))
    if _sometimes(rng):
        options["post_ops"].append(_eltwise(rng, algorithms))
    if _sometimes(rng):
        options["output_scale"] = pick(rng, [0.7, -1.3, 0.013])
    return options


def _zero_points(rng, names):
    return {
        name: int(rng.integers(1, 200)) * pick(rng, [1, -1]) for name in names if _sometimes(rng)
    }


def _byte_pair(rng):
    return pick(rng, [S8, U8]), pick(rng, [S8, U8])


def nocopy_options(rng, shape, dst):
    options = _gemm_options(rng, shape, dst, NOCOPY_ELTWISE)
    if dst == S32:
        options["zero_points"] = _zero_points(rng, ["src", "weights"])
        if _sometimes(rng):
            options["zero_points"]["dst"] = _tensor(rng, _along_one_axis(rng, shape), S32)
    elif _sometimes(rng, 0.7):
        vector = pick(rng, [(1, 1), (1, shape[-1]), (shape[-2], 1)])
        options["bias"] = _tensor(rng, (*_collapsed(rng, shape[:-2]), *vector), dst)
    return options


def nocopy(rng):
    *types, dst = pick(rng, [[F32] * 3, [F16] * 3, [*_byte_pair(rng), S32]])
    batch = tuple(rng.integers(1, 4, rng.integers(3)).tolist())
    k = int(rng.integers(1000, 2200)) if not batch and _sometimes(rng, 0.3) else _size(rng)
    src, weights, shape = _product(rng, types, batch, k)
    return src, weights, nocopy_options(rng, shape, dst) | {"device": pick(rng, DEVICES)}


def ref_gemm(rng):
    rows = [
        (_byte_pair(rng), [F32, S32, S8, U8]),
        ((F32, F32), [F32]),
        ((F16, F16), [F16]),
        ((BF16, BF16), [BF16, F32]),
    ]
    types, outputs = pick(rng, rows)
    batch = pick(rng, [(), (), (1,), (3,)])
    src, weights, shape = _product(rng, types, batch, _size(rng) - 1, broadcasts=False)
    options = _gemm_options(rng, shape, pick(rng, outputs), EVERY_ELTWISE)
    if _sometimes(rng):
        options["bias"] = _tensor(rng, _collapsed(rng, shape), pick(rng, outputs))
    if S8 in outputs:
        options["zero_points"] = _zero_points(rng, ["src", "weights", "dst"])
    return src, weights, options | {"impl": "ref_gemm"}


def _any_post_op(rng, shape, has_out):
    operand_shape = _collapsed(rng, shape)
    match rng.integers(0 if has_out else 1, 6):
        case 0:
            return emugpu.Sum(pick(rng, [1, 0.3]), pick(rng, [0, 0, 3]))
        case 1:
            return emugpu.PRelu(_tensor(rng, operand_shape, F32))
        case 2 | 3:
            return _eltwise(rng, EVERY_ELTWISE)
    # A comparison would hide every fault before it, so most draws leave those out.
    alg = pick(rng, oracle.BINARY if _sometimes(rng, 0.3) else ["add", "sub", "mul", "div"])
    return emugpu.Binary(alg, _tensor(rng, operand_shape, pick(rng, TYPES.values())))


def anything(rng):
    """Any types, rank and attributes. Dispatch decides, and mostly reaches ref_matmul."""
    *types, dst, bias = (pick(rng, TYPES.values()) for _ in range(4))
    batch_rank = pick(rng, [0, 0, 1, 1, 2, 3, 10])
    batch = tuple(rng.integers(1, 3 if batch_rank > 3 else 4, batch_rank).tolist())
    src, weights, shape = _product(rng, types, batch, _size(rng) - 1)
    options = {"dtype": pick(rng, [dst, F32]), "scales": {}, "zero_points": {}}
    if _sometimes(rng):
        options["out"] = _tensor(rng, shape, options["dtype"])
    if _sometimes(rng):
        options["bias"] = _tensor(rng, _collapsed(rng, shape), bias)
    if _sometimes(rng, 0.3):
        options["output_scale"] = rng.uniform(0.1, 0.9, pick(rng, [(), shape[-1:]])).astype(F32)
    for name, dims in {"src": src.shape, "weights": weights.shape, "dst": shape}.items():
        if _sometimes(rng, 0.3):
            scale = rng.uniform(0.01, 0.9, _along_one_axis(rng, dims))
            options["scales"][name] = in_any_layout(rng, scale.astype(pick(rng, [F32, F16, BF16])))
        if _sometimes(rng, 0.3):
            point = rng.integers(1, 99, _along_one_axis(rng, dims))
            options["zero_points"][name] = in_any_layout(
                rng, point.astype(pick(rng, [S32, S8, U8]))
            )
    if _sometimes(rng, 0.2):
        mask = _tensor(rng, shape, U8) if _sometimes(rng) else None
        options["dropout"] = emugpu.Dropout(rng.random(), int(rng.integers(2**32)), mask)
    count = pick(rng, [0, 1, 1, 2, 3, 5])
    options["post_ops"] = [_any_post_op(rng, shape, "out" in options) for _ in range(count)]
    return src, weights, options
