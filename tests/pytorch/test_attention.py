"""`scaled_dot_product_attention` inside `emulate`, on an NVIDIA GPU."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conformance.attention_cases import cost, operands_of, recorded_cases, sha256
from seeds import seeds

import emugpu
from emugpu.problem.foreign import to_torch

torch = pytest.importorskip("torch")
from torch.nn.attention import SDPBackend, sdpa_kernel  # noqa: E402

attend = torch.nn.functional.scaled_dot_product_attention
FORCED = {"flash": SDPBackend.FLASH_ATTENTION, "efficient": SDPBackend.EFFICIENT_ATTENTION}


def repeated(case):
    """The hash of a recorded call's result, and the report."""
    operands = [None if x is None else to_torch(x) for x in operands_of(case)]
    options = {"is_causal": case["causal"], "scale": case["scale"]}
    forced = sdpa_kernel(FORCED[case["force"]]) if case["force"] else contextlib.nullcontext()
    with emugpu.torch.emulate("h100", compare=False) as report, forced:
        result = attend(*operands, **options, enable_gqa=case["h"] != case["hk"])
    return sha256(result.contiguous().view(torch.uint8).numpy()), report


def heads(*shape, dtype=torch.bfloat16):
    return torch.randn(shape).to(dtype)


def emulated(*operands, device="h100", **options):
    with emugpu.torch.emulate(device) as report:
        return attend(*operands, **options), report


def backend_of(*operands, **options):
    layer = emulated(*operands, **options)[1].layers[0]
    return "math" if layer.op == "bmm" else layer.impl


def test_small_recorded_calls():
    for case in recorded_cases():
        if case["kernel"] != "math" and cost(case) < 5e5:
            found, report = repeated(case)
            assert (found, report.layers[0].impl) == (case["sha256"], case["kernel"])
            assert report.exact == (case["kernel"] != "cudnn-long")


@pytest.mark.parametrize("seed", seeds(0, 5))
def test_recorded_calls_of_the_math_back_end(seed):
    for case in [case for case in recorded_cases() if case["kernel"] == "math"][seed::5]:
        found, report = repeated(case)
        assert [(layer.op, layer.kind) for layer in report.layers] == [("bmm", "attention")] * 2
        if case["seed"] == 20983:  # cuBLAS runs another kernel than the one that is predicted
            assert not report.exact
        else:
            assert found == case["sha256"], case["seed"]


def test_the_choice_of_back_end():
    x, mask = heads(2, 4, 8, 16), torch.ones(8, 8, dtype=torch.bool)
    odd, transposed = x[..., :12], heads(2, 4, 16, 8).mT
    assert backend_of(x, x, x, mask) == "cudnn"
    assert backend_of(x, x[:, :2], x[:, :2], enable_gqa=True) == "cudnn"
    assert backend_of(odd, odd, odd) == "flash"
    assert backend_of(x, x[:, :, :1], x[:, :, :1]) == "flash"
    assert backend_of(x, x, x, mask[None]) == "efficient"
    assert backend_of(x, x, x, heads(8, 8).requires_grad_()) == "efficient"
    assert backend_of(*[x.float()] * 3) == "efficient"
    assert backend_of(x.float(), *[x[:, :2].float()] * 2, enable_gqa=True) == "math"
    assert backend_of(odd, odd, odd, mask) == "math"
    assert backend_of(x, transposed, x) == "math"
    assert backend_of(x, x, x, mask.T) == "math"
    assert backend_of(x, x[:1], x[:1]) == "math"
    assert backend_of(x, x[:, :1], x[:, :1]) == "math"
    assert backend_of(x[0], x[0], x[0]) == "math"


def test_pytorchs_switches_and_priority():
    x = heads(1, 2, 8, 16)
    backends = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION]
    with sdpa_kernel(backends):
        assert backend_of(x, x, x) == "flash"
    with sdpa_kernel(backends, set_priority=True):
        assert backend_of(x, x, x) == "efficient"
    with sdpa_kernel(SDPBackend.MATH):
        assert backend_of(x, x, x) == "math"
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION), pytest.raises(RuntimeError, match="No available"):
        backend_of(*[x.float()] * 3)
    torch.use_deterministic_algorithms(True)
    try:
        assert backend_of(x, x, x) == "flash"
    finally:
        torch.use_deterministic_algorithms(False)
    assert backend_of(x, x, x) == "cudnn"


@pytest.mark.parametrize(
    ("backend", "keeps_heads", "keeps_tokens"),
    [
        (SDPBackend.CUDNN_ATTENTION, True, True),
        (SDPBackend.FLASH_ATTENTION, True, True),
        (SDPBackend.EFFICIENT_ATTENTION, False, True),
        (SDPBackend.MATH, True, False),
    ],
)
def test_the_layout_of_the_result(backend, keeps_heads, keeps_tokens):
    by_heads, by_tokens = heads(2, 3, 5, 8), heads(2, 5, 3, 8).transpose(1, 2)
    with sdpa_kernel(backend):
        for x, is_kept in ((by_heads, keeps_heads), (by_tokens, keeps_tokens)):
            other = by_tokens if x is by_heads else by_heads
            assert emulated(x, x, x)[0].stride() == (x if is_kept else other).stride()


def test_views_give_the_bits_of_their_copies():
    query, key = heads(2, 9, 4, 3, 16)[:, 1::2, :, 1].transpose(1, 2), heads(1, 1, 70, 16)
    key, mask = key.expand(2, 4, 70, 16), (torch.rand(2, 1, 1, 70) < 0.5).expand(2, 4, 4, 70)
    views = query, key, torch._neg_view(key), mask
    copies = query.contiguous(), key.contiguous(), -key, mask.contiguous()
    assert torch.equal(emulated(*views)[0], emulated(*copies)[0])


def test_a_tensor_without_memory_is_not_read():
    x = heads(1, 2, 8, 16)
    assert not emulated(x, x, torch._efficientzerotensor(x.shape, dtype=x.dtype))[0].any()


@pytest.mark.parametrize("kind", ["plain", "causal", "bool", "float"])
@pytest.mark.parametrize("queries", [5, pytest.param(128, marks=pytest.mark.slow)])
def test_the_report_has_the_error_against_float64(kind, queries):
    operands = heads(2, 64, queries, 8), heads(2, 2, 200, 8), heads(2, 2, 200, 16)
    mask = {"bool": torch.rand(queries, 200) < 0.5, "float": heads(2, 1, queries, 200)}.get(kind)
    options = {"is_causal": kind == "causal", "enable_gqa": True}
    result, report = emulated(*operands, mask, **options)
    wide_mask = mask.double() if kind == "float" else mask
    exact = attend(*(x.double() for x in operands), wide_mask, **options)
    (layer,) = report.layers
    assert layer.error == pytest.approx(float((result - exact).abs().max()))
    assert layer.relative_error == pytest.approx(layer.error / float(exact.abs().max()))
    assert (layer.kind, layer.shapes) == ("attention", tuple(x.shape for x in operands))
    assert report.exact


def test_meta_tensors_are_planned_and_timed():
    query = torch.empty(1, 32, 2048, 128, dtype=torch.bfloat16, device="meta")
    result, report = emulated(query, query[:, :8], query[:, :8], enable_gqa=True)
    assert (result.is_meta, result.shape, report.layers[0].error) == (True, query.shape, None)
    assert report.predicted_seconds == pytest.approx(108e-6, rel=0.3)  # as an H100 took


def test_a_hidden_row_is_a_hazard_only_where_it_occurs():
    x, mask = heads(1, 1, 4, 8), torch.ones(4, 4, dtype=torch.bool)
    assert emulated(x, x, x, mask.tril())[1].layers[0].hazards == ()
    report = emulated(x, x, x, mask.tril(-1))[1]
    assert [hazard.name for hazard in report.layers[0].hazards] == ["hidden row"]
    assert report.layers[0].relative_error < 0.01
    assert report.exact


def test_decoding_over_a_long_cache_says_that_it_varies():
    query, key = heads(1, 2, 1, 8), heads(1, 2, 300, 8)
    report = emulated(query, key, key)[1]
    assert report.layers[0].varies in str(report)


@pytest.mark.parametrize(("device", "dropout"), [("h100", 0.5), ("a100", 0.0), ("v100", 0.0)])
def test_what_was_not_measured_says_so(device, dropout):
    x = heads(1, 2, 8, 16)
    result, report = emulated(x, x, x, device=device, dropout_p=dropout)
    assert not report.exact
    assert "measured" not in {layer.evidence.level for layer in report.layers}
    assert torch.allclose(result, attend(x, x, x), atol=0.03) == (dropout == 0)


@pytest.mark.parametrize("kind", ["plain", "causal", "bool", "float"])
def test_gradients_of_two_orders_leave_the_result_exact(kind):
    dtype, key_heads = (torch.float32, 4) if kind == "float" else (torch.float16, 2)
    query, (key, value) = heads(2, 4, 5, 8, dtype=dtype), heads(2, 2, key_heads, 7, 8, dtype=dtype)
    mask = {"bool": torch.ones(5, 7, dtype=torch.bool).tril(1), "float": torch.randn(4, 1, 7)}
    operands = query, key, value, mask.get(kind)
    options = {"is_causal": kind == "causal", "enable_gqa": True}

    def derivatives():
        leaves = [
            x.clone().requires_grad_(x.is_floating_point()) for x in operands if x is not None
        ]
        result, inputs = attend(*leaves, **options), [x for x in leaves if x.requires_grad]
        first = torch.autograd.grad(result, inputs, result, create_graph=True)
        return result, *first, *torch.autograd.grad(first, inputs, first)

    with emugpu.torch.emulate("h100") as report:
        got = derivatives()
    with sdpa_kernel(SDPBackend.MATH):
        expected = derivatives()
    assert torch.equal(got[0], emulated(*operands, **options)[0])
    for ours, theirs in zip(got, expected, strict=True):
        limit = 16 * torch.finfo(dtype).eps * float(theirs.detach().abs().max())
        torch.testing.assert_close(ours, theirs, atol=limit, rtol=0)
    levels = {(layer.kind, layer.evidence.level) for layer in report.layers}
    assert levels == {("attention", "measured"), ("backward", "assumed")}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_transforms_and_forward_mode_get_ordinary_operators():
    x = torch.randn(1, 2, 4, 8)

    def derivatives():
        gradient = torch.func.grad(lambda x: attend(x, x, x).square().sum())(x)
        with torch.autograd.forward_ad.dual_level():
            dual = torch.autograd.forward_ad.make_dual(x, x + 1)
            return gradient, *torch.autograd.forward_ad.unpack_dual(attend(dual, dual, dual))

    with sdpa_kernel(SDPBackend.MATH):
        expected = derivatives()
    for device in ("h100", "arc-a770"):
        with emugpu.torch.emulate(device) as report:
            torch.testing.assert_close(derivatives(), expected, atol=1e-4, rtol=1e-4)
        assert not report.exact


@pytest.mark.slow
@pytest.mark.parametrize("device", ["h100", "arc-a770"])
def test_a_tracer_records_the_call_and_not_its_result(device):
    from torch.fx.experimental.proxy_tensor import make_fx

    first, second = heads(2, 1, 2, 8, 16)
    with emugpu.torch.emulate(device) as report:
        traced = make_fx(lambda x: attend(x, x, x))(first)
    assert not report.exact
    torch.testing.assert_close(traced(second), attend(second, second, second), atol=0.02, rtol=0)


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="reads /proc")
def test_a_long_prompt_needs_little_memory():
    def peak_kb():
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    x = heads(1, 1, 32768, 8)
    emulated(*[x[:, :, :8]] * 3)
    Path("/proc/self/clear_refs").write_text("5")  # this resets the peak
    before = peak_kb()
    report = emulated(x, x, x, is_causal=True)[1]
    assert peak_kb() - before < 64 * 1024
    assert 0 < report.layers[0].relative_error < 0.01


@pytest.mark.slow
def test_two_products_have_the_same_bits_on_any_cpu(capsys):
    """PyTorch's own exp and sums differ between its vector and its plain kernels."""
    script = """if True:
        import hashlib, numpy, torch, emugpu
        x = torch.from_numpy(numpy.random.default_rng(0).standard_normal((1, 2, 99, 16), "f4"))
        for device in ("arc-a770", "h100"):
            with emugpu.torch.emulate(device, operators="products"):
                for y in (x, x.half(), x.clone().requires_grad_()):
                    result = torch.nn.functional.scaled_dot_product_attention(y, y, y)
                    print(hashlib.sha256(result.detach().numpy()).hexdigest())
    """
    exec(script, {})
    usual = capsys.readouterr().out.split()
    plain = os.environ | {"ATEN_CPU_CAPABILITY": "default", "EMUGPU_ISA": "portable"}
    other = subprocess.check_output([sys.executable, "-c", script], env=plain, text=True)
    assert other.split() == usual
    assert usual[0::3] == usual[2::3]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_pytorchs_own_samples(dtype):
    pytest.importorskip("expecttest", reason="PyTorch's samples need expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    (info,) = (x for x in op_db if x.name == "nn.functional.scaled_dot_product_attention")
    kernels = set()
    for sample in info.sample_inputs("cpu", dtype):
        arguments, options = (sample.input, *sample.args), sample.kwargs | {"dropout_p": 0.0}
        result, report = emulated(*arguments, **options)
        kernels |= {layer.impl for layer in report.layers}
        tolerance = (2e-5 if dtype == torch.float32 else 1e-2) * float(arguments[2].abs().max())
        torch.testing.assert_close(result, attend(*arguments, **options), atol=tolerance, rtol=0)
    assert {"cublas", "efficient" if dtype == torch.float32 else "cudnn"} <= kernels


@pytest.mark.parametrize(
    "call",
    [
        lambda x: attend(x, x[..., :8], x),
        lambda x: attend(x, x, x[:, :, :3].mT),
        lambda x: attend(x, x.half(), x),
        lambda x: attend(x, x[:, :3], x[:, :3]),
        lambda x: attend(x, x[:, :3], x[:, :3], enable_gqa=True),
        lambda x: attend(x, x.repeat(2, 1, 1, 1)[:3], x.repeat(2, 1, 1, 1)[:3]),
        lambda x: attend(x, x, x, torch.ones(5, 4, dtype=torch.bool)),
        lambda x: attend(x, x, x, torch.ones(5, 5, dtype=torch.int32)),
        lambda x: attend(x, x, x, dropout_p=1.5),
        lambda x: attend(x[0, 0, 0], x, x),
    ],
)
def test_a_malformed_call_gets_pytorchs_error(call):
    x = heads(2, 4, 5, 16)
    with pytest.raises(RuntimeError) as outside:
        call(x)
    with emugpu.torch.emulate("h100"), pytest.raises(RuntimeError) as inside:
        call(x)
    assert str(inside.value) == str(outside.value)


@pytest.mark.parametrize("axis", range(4))
def test_empty_operands_are_left_to_pytorch(axis):
    x = heads(2, 4, 5, 16).narrow(axis, 0, 0)
    assert emulated(x, x, x)[0].shape == attend(x, x, x).shape


def test_the_report_prints_the_measured_errors_of_its_times():
    x = torch.ones(1, 2, 16, 64, dtype=torch.float16)
    with emugpu.torch.emulate("h100") as report:
        torch.nn.functional.scaled_dot_product_attention(x, x, x) @ x.mT
    assert "predicted (attention +-4%, products +-10%)" in str(report)
    with emugpu.torch.emulate("a100") as report:
        torch.nn.functional.scaled_dot_product_attention(x, x, x)
    assert "predicted (uncalibrated)" in str(report)


def test_a_nan_in_the_result_lowers_the_evidence():
    query, key, value = torch.randn(3, 1, 2, 16, 64).bfloat16()
    with emugpu.torch.emulate("h100", compare=False) as report:
        attend(query, key, value)
        query[0, 1, 5, 3] = torch.nan
        attend(query, key, value)
    assert ["NaNs" in "".join(each.evidence.notes) for each in report.layers] == [False, True]
