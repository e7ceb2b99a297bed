"""Packed buffers, groups, `quantize` and PyTorch tensors as arguments."""

import ml_dtypes
import numpy as np
import pytest

import emugpu
from emugpu import DynamicScale, Grouped, InvalidProblem, Packed, TensorDesc
from emugpu.problem.quantized import SCHEMES

U4, S4, FP4 = ml_dtypes.uint4, ml_dtypes.int4, ml_dtypes.float4_e2m1fn


def codes(rng, shape, dtype=U4):
    return rng.integers(0, 16, shape, np.uint8).view(dtype)


def test_the_even_element_is_the_low_half_of_its_byte():
    packed = Packed(bytes([0x21, 0xF3, 0x08]), TensorDesc((5,), "s4"))
    assert packed.unpack().astype(int).tolist() == [1, 2, 3, -1, -8]
    assert emugpu.pack(packed.unpack()).buffer.tolist() == [0x21, 0xF3, 0x08]


@pytest.mark.parametrize("dtype", [U4, S4, FP4])
@pytest.mark.parametrize("shape", [(7, 5), (2, 3, 9), (1, 1), (0, 4)])
def test_packing_keeps_values_and_transposition(rng, dtype, shape):
    for array in (codes(rng, shape, dtype), codes(rng, shape, dtype).mT):
        packed = emugpu.pack(array)
        assert packed.buffer.nbytes == (array.size + 1) // 2
        assert packed.unpack().tobytes() == array.tobytes()
        assert array.size < 2 or packed.strides == array.strides


@pytest.mark.parametrize("scheme", SCHEMES)
def test_quantizing_errs_by_at_most_half_a_step(rng, scheme):
    w = rng.standard_normal((100, 12), np.float32) * np.logspace(-2, 1, 12, dtype=np.float32)
    w[:32, 0] = 0
    q = emugpu.quantize(w, scheme, group=32)
    assert (q.shape, q.scales.shape, q.groups) == ((100, 12), (4, 12), (32, 1))
    top = np.maximum.reduceat(np.abs(w), [0, 32, 64, 96]).repeat(32, 0)[:100]
    shares = {"u4": 1 / 15, "s4": 1 / 14, "u8": 1 / 255, "s8": 1 / 254, "f8_e4m3": 1 / 16}
    shares |= {"f8_e5m2": 1 / 8, "mxfp8": 1 / 8, "mxfp4": 1 / 4, "nvfp4": 1 / 5}
    assert (np.abs(q.dequantize() - w) <= top * shares[scheme] * 1.001).all()
    assert np.array_equal(q.T.dequantize(), q.dequantize().T)
    along_rows = emugpu.quantize(w.T, scheme, group=32, axis=-1)
    assert np.array_equal(along_rows.dequantize(), q.dequantize().T)


def test_mx_scales_are_the_standard_ones():
    q = emugpu.quantize(np.float32([[5.0, 0.3, 64.0], [-1.0, 0.1, 1.0]]), "mxfp4")
    assert q.scales.astype(np.float32).tolist() == [[1, 2**-4, 16]]
    assert q.dequantize().tolist() == [[4, 0.25, 64], [-1, 0.09375, 0]]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: emugpu.quantize(np.ones((4, 4)), "int3"), "mxfp4"),
        (lambda: emugpu.quantize(np.ones((4, 4)), "u4", group=0), "group"),
        (lambda: emugpu.quantize(np.full((4, 4), np.nan), "u4"), "NaN"),
        (lambda: emugpu.quantize(np.ones((4, 4)), "mxfp4", scale_dtype="f16"), "e8m0"),
        (lambda: Packed(bytes(17), TensorDesc((7, 5), "u4")), r"too short.*\(18,\)"),
        (lambda: Packed(bytes(64), TensorDesc((7, 5), "u8")), "s4, u4, f4_e2m1"),
        (lambda: Packed(np.zeros(64, "u1")[::2], TensorDesc((7, 5), "u4")), "contiguous"),
        (lambda: emugpu.pack(np.ones(4, np.uint8)), "uint4"),
        (lambda: Grouped(np.ones(3), (0, 1)), "group"),
        (lambda: DynamicScale(np.ones(3), "max"), "'mx' or 'fp'"),
    ],
)
def test_bad_values(call, words):
    with pytest.raises(InvalidProblem, match=words):
        call()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"scales": {"weights": np.ones((3, 6))}}, "3x6.*1x6, 2x6, 4x6, 8x6, .*64x6"),
        ({"scales": {"weights": Grouped(np.ones((2, 6)), (24, 1))}}, "expected 3x6"),
        ({"scales": {"src": DynamicScale(np.ones((4, 2), "f4"))}}, r"only scales\['dst'\]"),
        ({"scales": {"dst": DynamicScale(np.ones((4, 2), "i4"))}}, "float type"),
        ({"zero_points": {"weights": 16}}, "16.*u4, from 0 to 15"),
        ({"zero_points": {"weights": [[0.5]]}}, "0.5"),
        ({"fpmath": "fast"}, "tf32"),
        ({"accumulate": ["f32"]}, "relaxed"),
        ({"deterministic": "yes"}, "True or False"),
        ({"race_seed": 0.5}, "race_seed"),
        ({"rounding": "stochastic"}, "Stochastic"),
    ],
)
def test_bad_options_leave_out_untouched(rng, options, words):
    out = np.full((4, 6), 7, np.float32)
    with pytest.raises(InvalidProblem, match=words):
        emugpu.matmul(np.ones((4, 64), "f2"), emugpu.pack(codes(rng, (64, 6))), out=out, **options)
    assert (out == 7).all()


def test_groups_follow_from_shapes_and_broadcasting_keeps_its_meaning():
    def groups(scale):
        operands = TensorDesc((2, 4, 8), "f16"), TensorDesc((2, 8, 4), "u4")
        return emugpu.plan(*operands, scales={"weights": scale}).problem.attrs.weights_scale.groups

    assert groups(np.ones((2, 2, 4))) == groups(Grouped(np.ones((2, 4)), (4, 1))) == (1, 4, 1)
    assert groups(np.ones(4)) == groups(np.ones((8, 1))) == groups(np.ones((2, 1, 1))) == ()
    assert groups(Grouped(np.ones((3, 2)), (3, 3))) == (1, 3, 3)


def test_pytorch_tensors_are_operands(rng):
    torch = pytest.importorskip("torch")
    a, b = (rng.standard_normal(s).astype(ml_dtypes.bfloat16) for s in ((5, 40), (6, 40)))
    x, w = (torch.from_numpy(each.astype("f4")).bfloat16() for each in (a, b))
    out = torch.empty(5, 6)
    assert emugpu.matmul(x, torch.nn.Parameter(w).T, out=out) is out
    assert np.array_equal(out.numpy(), emugpu.matmul(a, b.T, dtype=torch.float32))
    emugpu.testing.assert_close(x @ w.T, x, w.T)
    with pytest.raises(InvalidProblem, match="src is on meta"):
        emugpu.matmul(x.to("meta"), w.T)
