"""Convolutions: PyTorch's values, and the bits of a GEMM on an explicit im2col matrix."""

import subprocess
import sys

import numpy as np
import oracle
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import emugpu
from emugpu import Binary, Dropout, Eltwise, InvalidProblem, PRelu, Sum
from emugpu.api import conv as conv_module
from emugpu.api.execution import prepare

# Each random case compiles a kernel of its own.
OPENCL = pytest.param("opencl", marks=[pytest.mark.opencl, pytest.mark.slow])
BACKENDS = pytest.mark.parametrize("backend", ["emulator", OPENCL], indirect=True)


def integers(rng, shape, dtype=np.float32):
    return rng.integers(0 if dtype == np.uint8 else -4, 5, shape).astype(dtype)


def normal(rng, shape, dtype=np.float32):
    if np.dtype(dtype).kind in "iu":
        return rng.integers(0, 256, shape).astype(dtype)
    return rng.standard_normal(shape).astype(dtype)


def random_convolution(rng):
    rank, groups = int(rng.integers(1, 4)), int(rng.choice([1, 1, 2, 3]))
    batch, inputs, outputs = map(int, rng.integers(1, [4, 7, 20]))
    kernel, stride, dilation = rng.integers(1, [[4], [3], [3]], (3, rank))
    padding = rng.integers(0, 3, rank)
    if rng.random() < 0.25:
        kernel[:], padding[:] = 1, 0
    least = np.maximum((kernel - 1) * dilation + 1 - 2 * padding, 1)
    image = least + rng.integers(0, 24 // rank**2 + 1, rank)
    geometry = {"stride": stride, "padding": padding, "dilation": dilation}
    geometry = {name: tuple(values.tolist()) for name, values in geometry.items()}
    shapes = (batch, groups * inputs, *image), (groups * outputs, inputs, *kernel)
    return *shapes, geometry | {"groups": groups}


def by_im2col(src, weights, stride=1, padding=0, dilation=1, groups=1, fill=0, **options):
    """The oracle's GEMM, with the result put back into the convolution's dims."""
    rank, batch = src.ndim - 2, len(src)
    stride, padding, dilation = (np.broadcast_to(x, rank) for x in (stride, padding, dilation))
    padded = np.pad(src, [(0, 0)] * 2 + [(p, p) for p in padding], constant_values=fill)
    reach = (np.array(weights.shape[2:]) - 1) * dilation + 1
    patches = sliding_window_view(padded, reach, range(2, 2 + rank))
    patches = patches[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]
    output = patches.shape[2 : 2 + rank]
    columns = np.moveaxis(patches, 1, 1 + rank).reshape(batch * np.prod(output), groups, -1)
    a = columns.swapaxes(0, 1).copy()
    b = weights.reshape(groups, len(weights) // groups, -1).swapaxes(1, 2)
    product = oracle.matmul(a, b, **options) if groups > 1 else oracle.matmul(a[0], b[0], **options)
    result = product.reshape(groups, -1, b.shape[-1]).swapaxes(0, 1).reshape(batch, *output, -1)
    return np.moveaxis(result, -1, 1)


@pytest.fixture(params=["whole", "by image"])
def each_arrangement(request, monkeypatch):
    """Only large copies make a convolution go image by image; force that too."""
    if request.param == "by image":
        monkeypatch.setattr(conv_module, "_ROOM_FOR_COPIES", 0)
    prepare.cache_clear()
    yield
    prepare.cache_clear()


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@BACKENDS
def test_random_convolutions_agree_with_pytorch(rng, scrambled, backend):
    torch = pytest.importorskip("torch")
    for _ in range(120 if backend == "emulator" else 15):
        *shapes, geometry = random_convolution(rng)
        if max(geometry["stride"]) == 1 and rng.random() < 0.5:
            geometry["padding"] = "same"
        arrays = [integers(rng, shape) for shape in (*shapes, shapes[1][0])]
        if rng.random() < 0.2:
            arrays[0] = arrays[0][0]
        peer = getattr(torch.nn.functional, f"conv{len(shapes[1]) - 2}d")
        expected = peer(*map(torch.from_numpy, arrays), **geometry).numpy()
        src, weights, bias = map(scrambled, arrays)
        result = emugpu.conv(src, weights, bias=bias, backend=backend, **geometry)
        np.testing.assert_array_equal(result, expected, f"{shapes} {geometry}", strict=True)


@pytest.mark.parametrize(
    "dtype", [np.float32, np.float16, oracle.BF16, np.int8], ids=lambda t: np.dtype(t).name
)
@BACKENDS
def test_random_convolutions_have_the_gemms_bits(rng, scrambled, backend, dtype):
    for case in range(30 if backend == "emulator" else 10):
        *shapes, geometry = random_convolution(rng)
        src, weights = (normal(rng, shape, dtype) for shape in shapes)
        device = ("uhd-630", "iris-xe-96")[case % 2]
        result = emugpu.conv(scrambled(src), weights, device=device, backend=backend, **geometry)
        expected = by_im2col(src, weights, device=device, **geometry)
        oracle.assert_same_bits(result, expected, f"{shapes} {geometry}")


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize(
    "dtype", [np.float32, np.float16, oracle.BF16], ids=lambda t: np.dtype(t).name
)
def test_k_blocks_do_not_depend_on_any_layout(rng, scrambled, each_arrangement, dtype, kernel):
    src = normal(rng, (3, 2200 // kernel**2, 4, 5), dtype)
    weights = normal(rng, (9, src.shape[1], kernel, kernel), dtype)
    bias = normal(rng, 9, dtype)
    options = {"padding": kernel // 2, "device": "uhd-630", "post_ops": [Eltwise("relu")]}
    expected = by_im2col(src, weights, bias=bias, **options)
    channels_last = np.moveaxis(np.moveaxis(src, 1, -1).copy(), -1, 1)
    for image in (src, channels_last, scrambled(src)):
        for out in (None, np.empty(expected.shape, dtype), scrambled(np.zeros_like(expected))):
            result = emugpu.conv(image, weights, bias=bias, out=out, **options)
            oracle.assert_same_bits(result, expected)


@pytest.mark.parametrize("outputs", [3, 70])
@pytest.mark.parametrize("dtype", [np.float32, ">f4", np.int8])
def test_pointwise_kernels_on_any_part_of_the_images(rng, cpu_paths, outputs, dtype):
    images, weights = normal(rng, (3, 20, 21, 19), dtype), normal(rng, (outputs, 20, 1, 1), dtype)
    parts = np.s_[...], np.s_[..., ::-1, ::-1], np.s_[..., 1:], np.s_[..., :1], np.s_[::-1, :, 2:]
    for src in (images[part] for part in parts):
        for after in (0, 1):
            padded = np.pad(src, [(0, 0), (0, 0), (0, after), (0, 0)])
            expected = by_im2col(*(x.astype(x.dtype.newbyteorder("=")) for x in (padded, weights)))
            for path in cpu_paths(threads=(2,)):
                result = emugpu.conv(src, weights, padding=[(0, after), (0, 0)])
                oracle.assert_same_bits(result, expected, path)


def test_checked_mode_and_every_cpu_path_agree(rng, cpu_paths):
    src, weights = normal(rng, (2, 6, 19, 17)), normal(rng, (40, 3, 3, 2))
    geometry = {"stride": (1, 2), "padding": 1, "groups": 2}
    expected = by_im2col(src, weights, **geometry)
    oracle.assert_same_bits(emugpu.conv(src, weights, check=True, **geometry), expected)
    for path in cpu_paths():
        oracle.assert_same_bits(emugpu.conv(src, weights, **geometry), expected, path)


@BACKENDS
def test_random_attributes_follow_the_users_dims(rng, scrambled, each_arrangement, backend):
    def one_axis(shape, axes):
        axis = rng.choice(axes)
        return integers(rng, [size if dim == axis else 1 for dim, size in enumerate(shape)])

    for _ in range(40 if backend == "emulator" else 10):
        *shapes, geometry = random_convolution(rng)
        src, weights = (integers(rng, shape, np.int8) for shape in shapes)
        zero_point, scale = one_axis(src.shape, 2), one_axis(weights.shape, weights.ndim)
        product = by_im2col(src - zero_point, weights * scale, **geometry)
        residual, out = (scrambled(integers(rng, product.shape)) for _ in range(2))
        gate = integers(rng, product.shape[:2] + (1,) * (src.ndim - 2))
        slope, offset = (one_axis(product.shape, src.ndim) for _ in range(2))
        expected = (product + out) * gate + residual
        emugpu.conv(
            src,
            scrambled(weights),
            out=out,
            scales={"weights": scale},
            zero_points={"src": zero_point, "dst": offset},
            post_ops=[Sum(), Binary("mul", gate), Binary("add", residual), PRelu(slope)],
            backend=backend,
            **geometry,
        )
        expected = np.where(expected > 0, expected, expected * slope) + offset
        np.testing.assert_array_equal(out, expected, f"{shapes} {geometry}")


def test_padding_holds_the_zero_point(rng, backend):
    src, weights = normal(rng, (2, 5, 6, 7), np.uint8), normal(rng, (4, 5, 3, 3), np.int8)
    options = {"padding": 2, "zero_points": {"src": 131, "weights": -3}}
    expected = by_im2col(src, weights, fill=131, **options)
    oracle.assert_same_bits(emugpu.conv(src, weights, backend=backend, **options), expected)


@pytest.mark.parametrize("groups", [1, 2])
def test_dropout_is_the_gemms(rng, each_arrangement, backend, groups):
    src, weights = normal(rng, (3, 4, 5, 6)), normal(rng, (6, 4 // groups, 2, 2))
    expected = by_im2col(src, weights, groups=groups, dropout=Dropout(0.4, 11))
    dropout = Dropout(0.4, 11, np.empty(expected.shape, np.uint8))
    result = emugpu.conv(src, weights, groups=groups, dropout=dropout, backend=backend)
    oracle.assert_same_bits(result, expected)
    np.testing.assert_array_equal(dropout.mask, expected != 0)


def test_the_log_names_the_im2col_problem(rng, each_arrangement, monkeypatch, capsys):
    monkeypatch.setenv("EMUGPU_VERBOSE", "1")
    emugpu.conv(normal(rng, (2, 4, 9, 9)), normal(rng, (5, 4, 1, 1)))
    (line,) = capsys.readouterr().out.splitlines()
    assert ",162x4:4x5," in line


def test_padding_may_differ_before_and_after(rng):
    src, weights = normal(rng, (1, 2, 5, 6)), normal(rng, (3, 2, 3, 3))
    expected = by_im2col(np.pad(src, [(0, 0), (0, 0), (0, 1), (2, 0)]), weights, stride=2)
    result = emugpu.conv(src, weights, stride=[2], padding=[(0, 1), np.array([2, 0])])
    oracle.assert_same_bits(result, expected)
    assert result.flags.c_contiguous


@pytest.mark.parametrize(
    ("src", "weights", "shape"),
    [
        ((0, 2, 5), (3, 2, 3), (0, 3, 7)),
        ((2, 0, 5), (3, 0, 3), (2, 3, 7)),
        ((2, 2, 0), (3, 2, 3), (2, 3, 2)),
        ((2, 2, 5), (0, 2, 3), (2, 0, 7)),
    ],
)
def test_empty_tensors(rng, src, weights, shape):
    result = emugpu.conv(normal(rng, src), normal(rng, weights), bias=2, padding=2)
    np.testing.assert_array_equal(result, np.full(shape, 2, np.float32), strict=True)


def test_nothing_large_is_allocated(rng, allocated):
    src, weights = normal(rng, (4, 2, 256, 256)), normal(rng, (10, 2, 3, 3))
    out = np.zeros((4, 10, 256, 256), np.float32)
    fresh = allocated(lambda: emugpu.conv(src, weights, padding=1))
    assert fresh < out.nbytes + 2**18
    fused = {"out": np.zeros_like(out), "post_ops": [Binary("add", out)]}
    assert allocated(lambda: emugpu.conv(src, weights, padding=1, **fused)) < 2**18


SRC, WEIGHTS = np.ones((2, 4, 5, 5), np.float32), np.ones((6, 4, 3, 3), np.float32)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"groups": 3}, "groups is 3, which does not divide the 4 input channels"),
        ({"groups": 4}, "groups is 4, which does not divide the 6 output channels"),
        ({"groups": 2}, "with groups=2 the weights need 2 input channels"),
        ({"groups": 0}, "groups has 0"),
        ({"groups": (1, 1)}, r"groups has \(1, 1\)"),
        (
            {"dilation": 3},
            r"kernel \(3x3, 7x7 when dilated\) is larger than the padded input \(5x5\)",
        ),
        ({"src": SRC[..., :2]}, r"kernel \(3x3\) is larger than the padded input \(5x2\)"),
        ({"weights": WEIGHTS[..., :0]}, "the kernel is 3x0"),
        ({"weights": WEIGHTS[0, 0]}, "1 to 3 spatial dims"),
        ({"src": SRC[0, 0, 0]}, "src is 5 and weights is 6x4x3x3"),
        ({"src": SRC.astype(float)}, "src is float64"),
        ({"stride": 0}, "stride has 0"),
        ({"stride": 1.0}, "stride is 1.0"),
        ({"stride": (1, 1, 1)}, "expected 2 values, or one for all"),
        ({"padding": -1}, "padding has -1"),
        ({"padding": 2**30}, "padded input is .* at most"),
        ({"padding": "full"}, "padding is 'full'"),
        ({"padding": "same", "stride": 2}, "'same' needs a stride of 1"),
        ({"bias": np.ones(3)}, "bias has 3 values; expected 6"),
        ({"output_scale": np.ones(6)}, "shape 6, which does not broadcast to 2x6x3x3"),
        ({"output_scale": np.ones((6, 3, 1))}, "values along one axis"),
        ({"scales": {"src": np.ones(5)}}, "varies across the image"),
        ({"out": SRC}, "out has shape 2x4x5x5; expected the result's 2x6x3x3"),
        ({"post_ops": [Sum()]}, "out must be given"),
    ],
)
def test_bad_convolutions(options, cause):
    with pytest.raises(InvalidProblem, match=cause):
        emugpu.conv(**{"src": SRC, "weights": WEIGHTS} | options)


_PEAK_MEMORY = """
import numpy as np, emugpu
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
src, weights = np.ones((32, 64, 56, 56), np.float32), np.ones((256, 64, 3, 3), np.float32)
out = np.ones((32, 256, 56, 56), np.float32)
before = peak()
emugpu.conv(src, weights, padding=1, out=out, post_ops=[emugpu.Sum()])
print(peak() - before, out[-1, -1, 1, 1])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")
def test_a_large_batch_stays_within_64_mb():
    """Its im2col matrix would take 231 MB, and a copy of its result 103 MB."""
    printed = subprocess.check_output([sys.executable, "-c", _PEAK_MEMORY], text=True)
    kilobytes, corner = map(float, printed.split())
    assert corner == 64 * 9 + 1
    assert kilobytes < 64_000
