"""PyTorch's quantized products, beside its own kernels and beside the dequantized operands."""

import pytest

import emugpu

torch = pytest.importorskip("torch")
nn, F, aten = torch.nn, torch.nn.functional, torch.ops.aten

DEVICES = ["iris-xe-96", "arc-b580", "h100"]
E4M3 = torch.float8_e4m3fn


def emulated(function, device, op, tolerance=1e-2):
    with emugpu.torch.emulate(device, strict=True) as report:
        result = function()
    assert {layer.op for layer in report.layers} == {op}
    assert max(layer.relative_error for layer in report.layers) < tolerance
    return result


def assert_near(got, expected, tolerance=1e-2):
    atol = tolerance * float(expected.detach().abs().max())
    torch.testing.assert_close(got.double(), expected.double(), atol=atol, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_int8_weights(device, dtype):
    x, scales = torch.randn(3, 64).to(dtype), torch.rand(24).to(dtype)
    weights = torch.randint(-128, 128, (24, 64), dtype=torch.int8)
    got = emulated(
        lambda: torch._weight_int8pack_mm(x, weights, scales), device, "_weight_int8pack_mm"
    )
    assert got.dtype == dtype
    assert_near(got, x.double() @ (weights * scales.double()[:, None]).T)


def int4_case(n, k=128, group=32):
    x, codes = torch.randn(3, k).bfloat16(), torch.randint(16, (n, k), dtype=torch.int32)
    pairs = torch.randn(k // group, n, 2).bfloat16()
    scales, offsets = pairs.double().repeat_interleave(group, 0).unbind(2)
    return x, codes, pairs, x.double() @ ((codes.T - 8) * scales + offsets)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("n", [16, 64, 176])
def test_int4_weights_in_the_cpus_layout(device, n):
    x, codes, pairs, expected = int4_case(n)
    packed = torch._convert_weight_to_int4pack_for_cpu(codes, 1)

    def product():
        return torch._weight_int4pack_mm_for_cpu(x, packed, 32, pairs)

    got = emulated(product, device, "_weight_int4pack_mm_for_cpu")
    assert_near(got, expected)
    assert_near(got, product())


def test_int4_weights_with_zero_points_as_intel_gpus_take_them():
    x, codes, pairs, _ = int4_case(24)
    scales, zeros = pairs[..., 0].contiguous(), torch.randint(16, (4, 24), dtype=torch.int8)
    words = (codes[:, ::2] | codes[:, 1::2] << 4).to(torch.uint8).view(torch.int32)
    op = "_weight_int4pack_mm_with_scales_and_zeros"
    got = emulated(lambda: getattr(aten, op)(x, words, 32, scales, zeros), "arc-b580", op)
    weights = (codes.T - zeros.repeat_interleave(32, 0)) * scales.repeat_interleave(32, 0).double()
    assert_near(got, x.double() @ weights)


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("config", ["default", "per_channel", "float16"])
def test_dynamically_quantized_linears(config):
    quantization = torch.ao.quantization
    model, x = nn.Sequential(nn.Linear(64, 8)), torch.randn(2, 3, 64)
    spec = {nn.Linear: getattr(quantization, f"{config}_dynamic_qconfig")}
    quantized = quantization.quantize_dynamic(model, spec)
    with emugpu.torch.emulate(strict=True) as report:
        got = [quantized(x), quantized(2 * x)]
    torch.testing.assert_close(got, [quantized(x), quantized(2 * x)])
    assert [(layer.name, layer.calls) for layer in report.layers] == [("Sequential.0", 2)]


def fp8_factors(m=256, k=256, n=128):
    return torch.randn(m, k).to(E4M3), torch.randn(n, k).to(E4M3).T


def spread(scale, shape):
    for dim, size in enumerate(shape):
        scale = scale.double().repeat_interleave(size // scale.shape[dim], dim)
    return scale


@pytest.mark.parametrize(
    ("left", "right"),
    [((1, 1), (1, 1)), ((256, 1), (1, 128)), ((256, 2), (2, 1)), ((2, 2), (2, 128))],
)
def test_scaled_mm(left, right):
    (a, b), bias = fp8_factors(), torch.randn(128).bfloat16()
    scales = torch.rand(left) + 0.5, torch.rand(right) + 0.5
    got = emulated(
        lambda: torch._scaled_mm(a, b, *scales, bias, out_dtype=torch.bfloat16),
        "h100",
        "_scaled_mm",
    )
    wide = [x.double() * spread(scale, x.shape) for x, scale in zip((a, b), scales, strict=True)]
    assert_near(got, wide[0] @ wide[1] + bias)


@pytest.mark.parametrize("fast", [False, True])
def test_fast_accumulation_is_relaxed(fast):
    (a, b), one = fp8_factors(16, 1024, 16), torch.tensor(1.0)
    with emugpu.torch.emulate("h100"):
        got = torch._scaled_mm(a, b, one, one, out_dtype=torch.float32, use_fast_accum=fast)
    for mode in (None, "relaxed"):
        direct = emugpu.matmul(a, b, device="h100", accumulate=mode)
        assert (got.numpy() == direct).all() == (bool(mode) == fast)


def test_scaled_mm_with_recipes_and_swizzled_mx_scales():
    from torch.testing._internal.common_quantized import to_blocked

    a, b = fp8_factors(130, 192, 32)
    scales = [torch.randint(124, 130, (rows, 6), dtype=torch.uint8) for rows in (130, 32)]
    left, right = (to_blocked(x).view(torch.float8_e8m0fnu) for x in scales)
    wide = [
        x.double() * spread(2.0 ** (s - 127.0), x.shape)
        for x, s in zip((a, b.T), scales, strict=True)
    ]
    recipe, swizzle = F.ScalingType.BlockWise1x32, F.SwizzleType.SWIZZLE_32_4_4
    for op, call in {
        "_scaled_mm": lambda: torch._scaled_mm(a, b, left, right, out_dtype=torch.bfloat16),
        "_scaled_mm_v2": lambda: F.scaled_mm(a, b, left, recipe, right, recipe, swizzle, swizzle),
    }.items():
        assert_near(emulated(call, "b200", op), wide[0] @ wide[1].T)


@pytest.mark.parametrize(
    ("left", "right", "ends"),
    [
        ((24, 32), (3, 32, 16), [8, 8, 24]),
        ((3, 8, 32), (32, 24), [8, 16, 24]),
        ((8, 32), (32, 16), [8, 8, 32]),
        ((3, 8, 32), (3, 32, 16), None),
    ],
)
def test_grouped_mm(left, right, ends):
    a, b = (torch.randn(shape).bfloat16() for shape in (left, right))
    offs = ends and torch.tensor(ends, dtype=torch.int32)
    got = emulated(lambda: torch._grouped_mm(a, b, offs), "h100", "_grouped_mm")
    assert_near(got, torch._grouped_mm(a, b, offs))


def test_a_malformed_call_gets_pytorchs_own_error():
    x, weights = torch.ones(2, 8), torch.ones(4, 8, dtype=torch.int8)
    with emugpu.torch.emulate(), pytest.raises(RuntimeError, match="expect scales to be 1d"):
        torch._weight_int8pack_mm(x, weights, torch.ones(3))


@pytest.mark.parametrize(
    ("config", "op"),
    [("Int8DynamicActivationInt8WeightConfig", "_int_mm"), ("Int8WeightOnlyConfig", "mm")],
)
def test_a_torchao_model(config, op):
    quantization = pytest.importorskip("torchao.quantization")
    model, x = nn.Sequential(nn.Linear(64, 32)), torch.randn(32, 64)
    quantization.quantize_(model, getattr(quantization, config)())
    # On a CPU without VNNI, oneDNN's int8 products saturate, so it is no reference.
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        assert_near(emulated(lambda: model(x), "arc-b580", op), model(x), 1e-4)
        assert emugpu.torch.compare(model, x).modules[-1].relative_error < 0.05


def test_meta_tensors_are_planned_in_their_own_types():
    with torch.device("meta"), emugpu.torch.emulate("h100", strict=True) as report:
        x, pairs = torch.empty(3, 128).bfloat16(), torch.empty(4, 16, 2).bfloat16()
        torch._weight_int4pack_mm(x, torch.empty(2, 1, 32, 4, dtype=torch.int32), 32, pairs)
        torch._weight_int8pack_mm(x, torch.empty(16, 128, dtype=torch.int8), pairs[0, :, 0])
        torch._scaled_mm(*fp8_factors(), torch.ones(()), torch.ones(()), out_dtype=x.dtype)
    assert [layer.dtype for layer in report.layers] == ["bf16", "bf16", "f8_e4m3"]
    assert all(layer.predicted_seconds > 0 and layer.error is None for layer in report.layers)
