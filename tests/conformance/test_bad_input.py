"""Bad input raises an error that names the cause, before anything is written."""

import numpy as np
import pytest
from conformance.arrays import F16, F32, U8
from numpy.lib.stride_tricks import as_strided

import emugpu
from emugpu import Binary, Dropout, Eltwise, InvalidProblem, PRelu, Sum, TensorDesc


def ones(*shape, dtype=F32):
    return np.ones(shape, dtype)


def read_only(array):
    array.flags.writeable = False
    return array


# A pattern for the message, and what replaces the arguments of a sound 4x5 times 5x3.
# They are lambdas because a post-op may be refused as soon as it is made.
CASES = {
    "k disagrees": (r"5.*6|6.*5", lambda: {"weights": ones(6, 3)}),
    "k of 1 does not broadcast": ("weights", lambda: {"weights": ones(1, 3)}),
    "batches disagree": (
        "batch|broadcast",
        lambda: {"src": ones(2, 4, 5), "weights": ones(3, 5, 3)},
    ),
    "scalar src": ("src", lambda: {"src": np.float32(1)}),
    "13 dims": ("12", lambda: {"src": ones(*[1] * 11, 4, 5), "out": None}),
    "float64 src": (r"src.*astype", lambda: {"src": ones(4, 5, dtype="f8")}),
    "float64 weights": (r"weights.*astype", lambda: {"weights": ones(5, 3, dtype="f8")}),
    "int64 src": (r"src.*astype", lambda: {"src": ones(4, 5, dtype="i8")}),
    "float64 out": (r"out.*astype", lambda: {"out": ones(4, 3, dtype="f8")}),
    "float64 dtype": ("float64", lambda: {"dtype": np.float64, "out": None}),
    "complex src": ("src", lambda: {"src": ones(4, 5, dtype="c8")}),
    "int16 src": ("src", lambda: {"src": ones(4, 5, dtype="i2")}),
    "object weights": ("weights", lambda: {"weights": ones(5, 3, dtype=object)}),
    "ragged src": ("src", lambda: {"src": [[1], [1, 2]]}),
    "no src": ("src", lambda: {"src": None}),
    "descriptor as src": ("src", lambda: {"src": TensorDesc((4, 5), F32)}),
    "unknown dtype": ("f33", lambda: {"dtype": "f33", "out": None}),
    "dtype unlike out's": ("dtype", lambda: {"dtype": F16}),
    "out of another shape": ("out", lambda: {"out": ones(3, 4)}),
    "out that is too small": ("out", lambda: {"out": ones(1, 3)}),
    "out as a list": ("out", lambda: {"out": ones(4, 3).tolist()}),
    "read-only out": (r"out.*(read-only|writ)", lambda: {"out": read_only(ones(4, 3))}),
    "out with repeated rows": (
        r"out.*overlap",
        lambda: {"out": as_strided(ones(3), (4, 3), (0, 4))},
    ),
    "out with sliding rows": (
        r"out.*overlap",
        lambda: {"out": as_strided(ones(9), (4, 3), (8, 4))},
    ),
    "out with split items": (
        r"out.*overlap",
        lambda: {"out": as_strided(ones(16), (4, 3), (16, 2))},
    ),
    "sum without out": ("out", lambda: {"out": None, "post_ops": [Sum()]}),
    "unknown device": (r"uhd-63.*uhd-630", lambda: {"device": "uhd-63"}),
    "device as a number": ("device", lambda: {"device": 630}),
    "unknown backend": ("cuda", lambda: {"backend": "cuda"}),
    "unknown impl": (r"fast.*nocopy|nocopy.*fast", lambda: {"impl": "fast"}),
    "strategy as text": ("(?i)strategy", lambda: {"strategy": "32x16"}),
    "tile of zero": ("unroll_m", lambda: {"strategy": emugpu.Strategy(unroll_m=0, unroll_n=4)}),
    "device without EUs": ("eu_count", lambda: {"device": emugpu.Device(arch="gen9", eu_count=0)}),
    "unknown arch": ("gen99", lambda: {"device": emugpu.Device(arch="gen99", eu_count=8)}),
    "bias does not broadcast": ("bias", lambda: {"bias": ones(4)}),
    "bias would widen the result": ("bias", lambda: {"bias": ones(2, 4, 3)}),
    "bias as text": ("bias", lambda: {"bias": "1"}),
    "complex bias": ("bias", lambda: {"bias": 1j}),
    "output scale along two axes": ("output_scale", lambda: {"output_scale": ones(4, 3)}),
    "output scale does not broadcast": ("output_scale", lambda: {"output_scale": ones(2)}),
    "scale does not broadcast": (
        r"scale.*weights|weights.*scale",
        lambda: {"scales": {"weights": ones(5)}},
    ),
    "scale of an unknown tensor": ("wei.*weights|weights.*wei", lambda: {"scales": {"wei": 2}}),
    "scales as a number": ("scales", lambda: {"scales": 0.5}),
    "fractional zero point": (r"zero.point.*integer", lambda: {"zero_points": {"src": 1.5}}),
    "fractional zero points": (
        "integer",
        lambda: {"zero_points": {"dst": np.array([1, 2, 2.5], F32)}},
    ),
    "zero point of NaN": ("zero.point", lambda: {"zero_points": {"src": np.nan}}),
    "zero point beyond s32": ("zero.point", lambda: {"zero_points": {"src": 2**32 + 1}}),
    "zero point beyond s64": ("zero.point", lambda: {"zero_points": {"src": 2**70}}),
    "zero point does not broadcast": ("zero.point", lambda: {"zero_points": {"src": [1, 2]}}),
    "fractional sum zero point": ("zero.point", lambda: {"post_ops": [Sum(1, 0.5)]}),
    "sum scale as text": ("scale", lambda: {"post_ops": [Sum("half")]}),
    "unknown eltwise": (r"gelu.*gelu_erf", lambda: {"post_ops": [Eltwise("gelu")]}),
    "unknown binary": (r"plus.*add", lambda: {"post_ops": [Binary("plus", 1)]}),
    "post-op as text": ("post.op", lambda: {"post_ops": ["relu"]}),
    "linear without parameters": ("alpha", lambda: {"post_ops": [Eltwise("linear")]}),
    "clip without beta": ("beta", lambda: {"post_ops": [Eltwise("clip", 0)]}),
    "clip_v2 without alpha": ("alpha", lambda: {"post_ops": [Eltwise("clip_v2", beta=1)]}),
    "pow without beta": ("beta", lambda: {"post_ops": [Eltwise("pow", 1)]}),
    "bounded_relu without alpha": ("alpha", lambda: {"post_ops": [Eltwise("bounded_relu")]}),
    "clip upside down": ("clip", lambda: {"post_ops": [Eltwise("clip", 1, 0)]}),
    "negative bound": ("bounded_relu", lambda: {"post_ops": [Eltwise("bounded_relu", -1)]}),
    "binary does not broadcast": (
        r"(?i)post.op|binary",
        lambda: {"post_ops": [Binary("add", ones(4))]},
    ),
    "prelu does not broadcast": (r"(?i)post.op|prelu", lambda: {"post_ops": [PRelu(ones(2, 3))]}),
    "33 post-ops": ("32", lambda: {"post_ops": [Eltwise("relu")] * 33}),
    "probability below 0": (r"(?i)dropout.*0.*1", lambda: {"dropout": Dropout(-0.1, 1)}),
    "probability above 1": (r"(?i)dropout.*0.*1", lambda: {"dropout": Dropout(1.5, 1)}),
    "probability of NaN": ("(?i)dropout", lambda: {"dropout": Dropout(np.nan, 1)}),
    "fractional seed": ("seed", lambda: {"dropout": Dropout(0.5, 1.5)}),
    "seed beyond 32 bits": ("seed", lambda: {"dropout": Dropout(0.5, 2**32)}),
    "dropout as a number": ("(?i)dropout", lambda: {"dropout": 0.5}),
    "mask of floats": ("mask", lambda: {"dropout": Dropout(0.5, 1, ones(4, 3))}),
    "mask of another shape": ("mask", lambda: {"dropout": Dropout(0.5, 1, ones(3, dtype=U8))}),
    "read-only mask": (
        "mask",
        lambda: {"dropout": Dropout(0.5, 1, read_only(ones(4, 3, dtype=U8)))},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_is_refused(name):
    cause, changes = CASES[name]
    out = ones(4, 3)
    sound = {"src": ones(4, 5), "weights": ones(5, 3), "out": out}
    # A sound call first, so that a cached plan has the chance to let the bad one through.
    emugpu.matmul(**sound | {"out": ones(4, 3)})
    with pytest.raises(InvalidProblem, match=cause):
        emugpu.matmul(**sound | changes())
    assert (out == 1).all()


def test_an_invalid_problem_is_a_value_error():
    assert issubclass(InvalidProblem, ValueError)


def test_the_mask_is_untouched_too():
    mask = np.full((4, 3), 7, U8)
    with pytest.raises(InvalidProblem):
        emugpu.matmul(ones(4, 5), ones(5, 3), bias=ones(4), dropout=Dropout(0.5, 1, mask))
    assert (mask == 7).all()


def test_the_mask_may_not_share_memory_with_out():
    out = ones(4, 3, dtype=U8)
    with pytest.raises(InvalidProblem, match="mask"):
        emugpu.matmul(ones(4, 5), ones(5, 3), out=out, dropout=Dropout(0.5, 1, out))
    assert (out == 1).all()


def test_interleaved_rows_are_no_overlap():
    out = as_strided(np.zeros(8, F32), (3, 2), (8, 12))
    assert (emugpu.matmul(ones(3, 5), ones(5, 2), out=out) == 5).all()


@pytest.mark.parametrize("size", [2**22, 2**31, 2**40])
def test_a_result_that_cannot_fit_in_memory(size):
    column = np.broadcast_to(np.float32(1), (size, 1))
    with pytest.raises((InvalidProblem, MemoryError), match=r"memory|allocate"):
        emugpu.matmul(column, column.T)


@pytest.mark.parametrize(
    ("cause", "fields"),
    [("register", {"unroll_m": 256, "unroll_n": 256}), ("work-group", {"wg_m": 64, "wg_n": 64})],
)
def test_a_strategy_beyond_the_device(cause, fields):
    out, strategy = ones(4, 3), emugpu.Strategy(**{"unroll_m": 8, "unroll_n": 8} | fields)
    with pytest.raises(emugpu.Unsupported, match=cause):
        emugpu.matmul(ones(4, 5), ones(5, 3), out=out, strategy=strategy)
    assert (out == 1).all()


@pytest.mark.parametrize(
    "name", ["EMUGPU_DEVICE", "EMUGPU_BACKEND", "EMUGPU_ISA", "EMUGPU_NUM_THREADS"]
)
def test_nonsense_in_the_environment(name, monkeypatch):
    monkeypatch.setenv(name, "nonsense")
    with pytest.raises((InvalidProblem, emugpu.Unsupported), match="nonsense"):
        emugpu.matmul(ones(400, 500), ones(500, 300))
