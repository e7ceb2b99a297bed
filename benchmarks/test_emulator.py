"""The whole `emugpu.matmul` call beside `numpy.matmul` in f32, on random data."""

import ml_dtypes
import numpy as np
import pytest

import emugpu
from emugpu import Binary, Eltwise

TYPES = {
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "u8": np.uint8,
    "s8": np.int8,
}
THREADS = pytest.mark.parametrize("threads", [1, 2], ids=["1-thread", "2-threads"])

# Layouts are those of src and the weights; "NT" is how PyTorch holds a linear layer.
SQUARES = [
    *((size, "NN") for size in (1000, 1024, 1537, 2048, 3001, 4096)),
    *((size, layout) for size in (1023, 2048) for layout in ("NT", "TN", "TT")),
]
BERT = {
    "bert-qkv": ((512, 768), (768, 768), "NN"),
    "bert-up": ((512, 768), (768, 3072), "NN"),
    "bert-down": ((512, 3072), (3072, 768), "NN"),
    "bert-128-linear": ((128, 768), (768, 3072), "NT"),
}
LAYERS = BERT | {
    "gpt2-qkv": ((1024, 768), (768, 2304), "NN"),
    "gpt2-logits": ((64, 768), (768, 50257), "NT"),
    "resnet-stem": ((12544, 147), (147, 64), "NN"),
    "resnet-conv2": ((3136, 576), (576, 64), "NN"),
    "resnet-expand": ((3136, 64), (64, 256), "NN"),
    "resnet-conv4": ((196, 2304), (2304, 256), "NN"),
    "resnet-conv5": ((49, 4608), (4608, 512), "NN"),
    "attention-scores": ((8, 12, 128, 64), (8, 12, 64, 128), "NT"),
    "attention-values": ((8, 12, 128, 128), (8, 12, 128, 64), "NN"),
    "attention-512": ((12, 512, 64), (12, 64, 512), "NT"),
    "m1-768": ((1, 768), (768, 768), "NN"),
    "m1-up": ((1, 768), (768, 3072), "NN"),
    "m1-linear": ((1, 768), (768, 3072), "NT"),
    "m1-4096": ((1, 4096), (4096, 4096), "NN"),
    "m1-logits": ((1, 768), (768, 50257), "NT"),
    "m16-up": ((16, 768), (768, 3072), "NN"),
    "m16-linear": ((16, 768), (768, 3072), "NT"),
    "m16-4096": ((16, 4096), (4096, 4096), "NN"),
}


def random(shape, type_="f32", layout="N"):
    rng = np.random.default_rng(sum(shape))
    if layout == "T":
        return random((*shape[:-2], shape[-1], shape[-2]), type_).swapaxes(-1, -2)
    if type_ in ("u8", "s8"):
        return rng.integers(0, 256, shape, np.uint8).view(TYPES[type_])
    return rng.standard_normal(shape, np.float32).astype(TYPES[type_])


def beside_numpy(beside, group, threads, shapes, types=("f32", "f32"), **options):
    src_shape, weights_shape, layout = shapes
    src, weights = (
        random(src_shape, types[0], layout[0]),
        random(weights_shape, types[1], layout[1]),
    )
    src32, weights32 = src.astype(np.float32, copy=False), weights.astype(np.float32, copy=False)
    beside(
        lambda: emugpu.matmul(src, weights, **options),
        lambda: np.matmul(src32, weights32),
        f"{group}, {threads} thread{'s' * (threads > 1)}",
        threads,
    )


def square(size, layout="NN"):
    return (size, size), (size, size), layout


@THREADS
@pytest.mark.parametrize(("size", "layout"), SQUARES)
def test_square_f32(beside, size, layout, threads):
    beside_numpy(beside, "f32 squares", threads, square(size, layout))


@pytest.mark.parametrize("layer", LAYERS)
def test_layer(beside, layer):
    beside_numpy(beside, "f32 model layers", 2, LAYERS[layer])


@THREADS
@pytest.mark.parametrize(("size", "layout"), [(1000, "NN"), (1023, "NT"), (2048, "NN")])
def test_square_int8(beside, size, layout, threads):
    beside_numpy(beside, "int8 squares", threads, square(size, layout), ("u8", "s8"))


@THREADS
@pytest.mark.parametrize(("size", "layout"), [(1000, "NN"), (1023, "NT"), (2048, "NN")])
def test_square_half(beside, size, layout, threads):
    beside_numpy(beside, "f16 squares", threads, square(size, layout), ("f16", "f16"))


def test_small_call(beside):
    beside_numpy(beside, "a repeated 32x32x32 call", 1, square(32))


REFERENCE_SHAPES = pytest.mark.parametrize(
    "shapes", [square(1024), *BERT.values()], ids=["1024", *BERT]
)


@REFERENCE_SHAPES
@pytest.mark.parametrize("type_", ["f32", "bf16"])
@pytest.mark.parametrize("impl", ["ref_gemm", "ref_matmul"])
def test_reference(beside, impl, type_, shapes):
    beside_numpy(beside, f"{impl} {type_}", 2, shapes, (type_, type_), impl=impl)


@REFERENCE_SHAPES
@pytest.mark.parametrize("impl", ["ref_gemm", "ref_matmul"])
def test_reference_quantised(beside, impl, shapes):
    options = {"zero_points": {"src": 128, "weights": 3, "dst": 5}, "dtype": "u8", "impl": impl}
    if impl == "ref_gemm":
        options["output_scale"] = 1e-4
    else:
        options["scales"] = {"src": 0.02, "weights": abs(random(shapes[1][-1:])), "dst": 200}
    beside_numpy(beside, f"{impl} u8 x s8, scaled", 2, shapes, ("u8", "s8"), **options)


@pytest.mark.parametrize("gelu", ["gelu_erf", "gelu_tanh"])
def test_bias_gelu_residual(beside, gelu):
    src, weights = random((512, 768)), random((768, 3072)) / 28
    bias, post_ops = random((3072,)), [Eltwise(gelu), Binary("add", random((512, 3072)))]
    beside(
        lambda: emugpu.matmul(src, weights, bias=bias, post_ops=post_ops),
        lambda: emugpu.matmul(src, weights),
        "bias, GELU and residual, beside emugpu's bare product",
    )
