"""The whole `emugpu.matmul` call beside `numpy.matmul` in f32, on random data."""

import itertools
import os

import pytest
from workloads import BERT, LAYERS, THREADS, beside_numpy, random, square

import emugpu
from emugpu import Binary, Eltwise

SQUARES = [
    *((size, "NN") for size in (1000, 1024, 1100, 1537, 2048, 3001, 4096)),
    *((size, layout) for size in (1023, 2048) for layout in ("NT", "TN", "TT")),
]


@THREADS
@pytest.mark.parametrize(("size", "layout"), SQUARES)
def test_square_f32(beside, size, layout, threads):
    beside_numpy(beside, "f32 squares", threads, square(size, layout))


@pytest.mark.parametrize("layer", LAYERS)
def test_layer(beside, layer):
    beside_numpy(beside, "f32 model layers", 2, LAYERS[layer])


@THREADS
@pytest.mark.parametrize("layer", [name for name in LAYERS if name.startswith("m1-")])
def test_one_row(beside, layer, threads):
    beside_numpy(beside, "f32 layers with M = 1", threads, LAYERS[layer])


@THREADS
@pytest.mark.parametrize(("k", "n"), [(2048, 8192), (4096, 4096), (4096, 11008), (11008, 4096)])
def test_decoding(beside, k, n, threads):
    beside_numpy(beside, "Llama's f32 linear layers, M = 1", threads, ((1, k), (k, n), "NT"))


@pytest.mark.parametrize("threads", sorted({1, 2, os.cpu_count() or 1}))
@pytest.mark.parametrize(("type_", "dtype"), [("bf16", "bf16"), ("f16", "f16"), ("bf16", "f32")])
def test_split_k(beside, type_, dtype, threads):
    """Few outputs and a long k, so that threads must share out the partitions."""
    shapes, options = ((16, 14336), (14336, 256), "NT"), {"device": "h100", "dtype": dtype}
    beside_numpy(beside, "16x14336x256 on h100", threads, shapes, (type_, type_), **options)


def test_portable(beside, monkeypatch):
    monkeypatch.setenv("EMUGPU_ISA", "portable")
    beside_numpy(beside, "f32 in portable C", 1, square(1000))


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


@pytest.mark.parametrize("device", ["iris-xe-96", "arc-b580", "h100"])
def test_a_scale_that_changes_on_every_call(beside, device):
    src, weights = random((1, 256)), random((256, 256))

    def scaled_by(scales):
        return lambda: emugpu.matmul(src, weights, scales={"src": next(scales)}, device=device)

    changing, fixed = itertools.count(2.0, 1 / 64), itertools.repeat(2.0)
    beside(scaled_by(changing), scaled_by(fixed), "a changing scale, beside a fixed one", threads=1)
