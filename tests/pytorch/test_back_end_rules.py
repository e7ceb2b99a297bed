"""What PyTorch's CUDA and XPU back ends do around a product, where no hash is on record."""

import numpy as np
import pytest

import emugpu

torch = pytest.importorskip("torch")
from recorder.operators import switched  # noqa: E402

F = torch.nn.functional
E4M3, E8M0 = torch.float8_e4m3fn, torch.float8_e8m0fnu


def on(device, function, **options):
    with emugpu.torch.emulate(device, strict=True, **options) as report:
        return function(), report


@pytest.mark.parametrize("switch", ["tf32", "f16 sums"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("key_heads", [2, 1])
def test_fused_attention_and_its_gradients_ignore_cublass_switches(switch, dtype, key_heads):
    query = torch.randn(1, 2, 48, 32, dtype=dtype, requires_grad=True)
    key, value = (torch.randn(1, key_heads, 48, 32).to(dtype).requires_grad_() for _ in "kv")

    def results():
        out, _ = on(
            "h100", lambda: F.scaled_dot_product_attention(query, key, value, enable_gqa=True)
        )
        with emugpu.torch.emulate("h100") as report:
            gradients = torch.autograd.grad(out, (query, key, value), out)
        assert {missed.op for missed in report.missed} <= {"_softmax_backward_data"}
        assert {layer.evidence.level for layer in report.layers} == {"assumed"}
        return out, *gradients

    usual = results()
    with switched(switch):
        same = {torch.equal(*pair) for pair in zip(usual, results(), strict=True)}
    is_plain_bmm = dtype == torch.float32 and key_heads == 1
    assert same == {not (is_plain_bmm and switch == "tf32")}


def test_dot_sums_in_f32_whatever_is_asked():
    ones = torch.ones(8192).half()
    with switched("f16 sums"):
        assert on("h100", lambda: (ones / 64) @ (ones + 2**-10))[0] == 128.125


@pytest.mark.parametrize(("device", "approximate"), [("h100", "tanh"), ("arc-b580", "none")])
def test_an_unfused_gelu_follows_the_rounded_sum(device, approximate):
    bias, x, w = torch.randn(64).half(), torch.randn(32, 64).half(), torch.randn(64, 64).half() / 4
    got, report = on(device, lambda: torch._addmm_activation(bias, x, w, beta=0.5, use_gelu=True))
    rounded, _ = on(device, lambda: torch.addmm(bias, x, w, beta=0.5))
    assert torch.equal(got, F.gelu(rounded, approximate=approximate))
    assert report.layers[0].evidence.level == "assumed"


def test_cudas_fused_gelu_is_the_tanh_one():
    bias, eye = torch.linspace(-3, 3, 64), torch.eye(64)
    got, _ = on("h100", lambda: torch._addmm_activation(bias, 0 * eye, eye, use_gelu=True))
    torch.testing.assert_close(got[0], F.gelu(bias, approximate="tanh"), atol=1e-6, rtol=0)


def test_xpu_adds_by_a_bias_or_by_three_post_ops_or_in_place():
    c, x, w = torch.randn(3, 64, 64)
    linear, add = (
        (lambda scale: emugpu.Eltwise("linear", scale, 0)),
        emugpu.Binary("add", c.numpy()),
    )
    ratio = float(np.float32(0.3) / np.float32(0.7))
    for call, keywords in (
        (lambda: torch.addmm(c, x, w), {"bias": c.numpy()}),
        (
            lambda: torch.addmm(c, x, w, alpha=0.3, beta=0.7),
            {"post_ops": [linear(ratio), add, linear(0.7)]},
        ),
        (
            lambda: c.clone().addmm_(x, w, alpha=0.3, beta=0.7),
            {"post_ops": [linear(0.3), emugpu.Sum(0.7)], "out": c.numpy().copy()},
        ),
        (lambda: torch.addmm(c * torch.nan, x, w, alpha=0.3, beta=0), {"post_ops": [linear(0.3)]}),
    ):
        expected = emugpu.matmul(x.numpy(), w.numpy(), device="arc-b580", **keywords)
        assert np.array_equal(on("arc-b580", call)[0].numpy(), expected)


def test_xpu_has_no_fast_accumulation():
    a, one = torch.randn(32, 512).to(E4M3), torch.tensor(1.0)
    slow, fast = (
        on("arc-b580", lambda x=x: torch._scaled_mm(a, a.T, one, one, None, None, torch.half, x))[0]
        for x in (False, True)
    )
    assert torch.equal(slow, fast)


@pytest.mark.parametrize("device", ["arc-b580", "iris-xe-96"])
@pytest.mark.parametrize("n", [4, 48, 128])
def test_xpu_takes_block_scales_as_plain_matrices(device, n):
    a, b = torch.ones(128, 128).to(E4M3), torch.ones(n, 128).to(E4M3).T
    left, right = (torch.randint(125, 130, x).byte().view(E8M0) for x in ((128, 4), (4, n)))
    got, _ = on(device, lambda: torch._scaled_mm(a, b, left, right, out_dtype=torch.float32))
    assert torch.equal(got, 32 * left.float() @ right.float())
    with pytest.raises(emugpu.Unsupported, match=r"shape \(128, 4\), and no swizzle"):
        on(device, lambda: torch._scaled_mm(a, b, left.flatten(), right, out_dtype=torch.float32))


@pytest.mark.parametrize("device", ["h100", "arc-b580"])
def test_scale_result_multiplies_an_fp8_result_with_a_hazard(device):
    a, one, bias = torch.ones(16, 64).to(E4M3), torch.tensor(1.0), torch.full((16,), 32.0).half()
    for dtype, expected, hazards in ((E4M3, 24, ["scale_result"]), (torch.half, 96, [])):
        got, report = on(
            device, lambda t=dtype: torch._scaled_mm(a, a.T, one, one, bias, one / 4, t)
        )
        assert (got.float() == expected).all()
        assert [hazard.name for hazard in report.layers[0].hazards] == hazards
        assert ("scale_result" in str(report.layers[0].evidence.notes)) == bool(hazards)


def test_nvfp4s_block_scales_enter_a_b200s_unit_and_the_others_come_before_the_bias():
    a = torch.full((128, 32), 0x22, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    scales = [torch.full((512,), 1.5).to(E4M3), torch.tensor([0.5])]
    recipes = [F.ScalingType.BlockWise1x16, F.ScalingType.TensorWise]
    swizzle, bias = F.SwizzleType.SWIZZLE_32_4_4, torch.ones(128).bfloat16()
    got, report = on(
        "b200",
        lambda: F.scaled_mm(a, a.T, scales, recipes, scales, recipes, swizzle, swizzle, bias),
    )
    assert (got == 64 * 1.5**2 * 0.5**2 + 1).all()
    assert "outside the unit" not in str(report)


def test_a_tiny_int4_offset_breaks_a_tie():
    """3 * (1 + 2^-7) lies halfway between two bf16 values."""
    packed = torch._convert_weight_to_int4pack_for_cpu(torch.full((16, 128), 11).int(), 1)
    x = torch.eye(128)[:1].bfloat16()
    for offset, expected in ((-(2.0**-60), 3 + 2**-6), (2.0**-60, 3 + 2**-5)):
        pairs = torch.tensor([1 + 2**-7, offset]).bfloat16().repeat(1, 16, 1)
        got, _ = on("h100", lambda p=pairs: torch._weight_int4pack_mm_for_cpu(x, packed, 128, p))
        assert (got == expected).all()


def test_int4_weights_are_timed_as_four_bits():
    x, tiles = torch.ones(1, 4096).bfloat16(), torch.zeros(512, 32, 32, 4).int()
    pairs, dense = torch.ones(32, 4096, 2).bfloat16(), torch.ones(4096, 4096).bfloat16()
    narrow = on("h100", lambda: torch._weight_int4pack_mm(x, tiles, 128, pairs), compare=False)[1]
    wide = on("h100", lambda: F.linear(x, dense), compare=False)[1]
    assert narrow.predicted_seconds < wide.predicted_seconds


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_around_attention_changes_no_gradient(reentrant):
    from torch.utils.checkpoint import checkpoint

    layer, x = torch.nn.Linear(64, 96), torch.randn(1, 32, 64, requires_grad=True)

    def block(x):
        return F.scaled_dot_product_attention(
            *layer(x).view(1, 32, 3, 2, 16).permute(2, 0, 3, 1, 4)
        )

    def gradient(forward):
        layer.zero_grad()
        on("h100", lambda: forward(x).square().sum().backward())
        return layer.weight.grad

    with switched("tf32"):
        again = gradient(lambda x: checkpoint(block, x, use_reentrant=reentrant))
        assert torch.equal(again, gradient(block))


def test_a_forced_kernel_is_never_called_measured():
    x = torch.ones(2, 64, 64).bfloat16()
    _, report = on("h100", lambda: torch._grouped_mm(x, x), impl="cublas")
    assert report.layers[0].evidence.level == "assumed"
    with pytest.raises(emugpu.InvalidProblem, match="cannot be forced"):
        emugpu.matmul(x, x, device="h100", impl="aten.int4mm")


def test_xpus_ratio_of_alpha_and_beta_does_not_overflow():
    ones = torch.ones(8, 8)
    got, report = on(
        "arc-b580", lambda: torch.addmm(ones, ones, ones, alpha=2.0**20, beta=2.0**-120)
    )
    assert (got == 2**23).all()
    assert [hazard.name for hazard in report.layers[0].hazards] == ["alpha_over_beta"]


@pytest.mark.parametrize(("alpha", "beta", "value"), [(2.0**-100, 1e-50, 2.0**-97), (1e-50, 1, 1)])
def test_xpus_alpha_and_beta_are_f32_values(alpha, beta, value):
    ones = torch.ones(8, 8)
    got, _ = on("arc-b580", lambda: torch.addmm(ones, ones, ones, alpha=alpha, beta=beta))
    assert (got == value).all()


@pytest.mark.parametrize(("device", "level"), [("h100", "measured"), ("a100", "assumed")])
def test_pytorchs_own_kernels_are_measured_on_hopper_alone(device, level):
    x, weights = torch.ones(2, 64).bfloat16(), torch.ones(16, 64, dtype=torch.int8)
    _, report = on(device, lambda: torch._weight_int8pack_mm(x, weights, x[0, :16]))
    assert report.layers[0].evidence.level == level


@pytest.mark.parametrize("device", ["h100", "arc-b580", "iris-xe-96"])
def test_a_complex_scalar_must_be_real_in_value(device):
    ones = torch.ones(8, 8)
    got, _ = on(device, lambda: torch.addmm(ones, ones, ones, alpha=2 + 0j, beta=3 + 0j))
    assert (got == 19).all()
    with emugpu.torch.emulate(device), pytest.raises(RuntimeError, match="cannot be converted"):
        torch.addmm(ones, ones, ones, alpha=1j)
