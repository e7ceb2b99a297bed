"""Whole models, unchanged, and the report on them."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest

import emugpu
from emugpu.quantities import duration

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

MODES = [torch.enable_grad, torch.no_grad, torch.inference_mode]


def switches():
    cuda = torch.backends.cuda
    return (
        torch.backends.mha.get_fastpath_enabled(),
        cuda.flash_sdp_enabled(),
        cuda.fp16_bf16_reduction_math_sdp_allowed(),
        len(nn.modules.module._global_forward_hooks),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_an_encoder_gives_the_same_bits_in_every_grad_mode(dtype):
    layer = nn.TransformerEncoderLayer(32, 4, 48, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 2).to(dtype).eval(), torch.randn(2, 6, 32).to(dtype)
    padding = torch.arange(6) >= torch.tensor([[6], [4]])
    results = []
    for mode in MODES:
        with mode(), emugpu.torch.emulate() as report:
            results.append(model(x, src_key_padding_mask=padding))
        assert report.missed == []
        # Per layer: the two projections, the two attention products, and the feed-forward pair.
        assert sum(layer.calls for layer in report.layers) == 12
        assert len({layer.dtype for layer in report.layers}) == 1
    assert torch.equal(results[1], results[2])
    for result in results:
        tolerance = 16 * torch.finfo(dtype).eps
        expected = model(x, src_key_padding_mask=padding)
        torch.testing.assert_close(result, expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("need_weights", [False, True])
def test_multi_head_attention_leaves_its_fast_path(mode, need_weights):
    model, x = nn.MultiheadAttention(16, 2, batch_first=True).eval(), torch.randn(3, 5, 16)
    with mode(), emugpu.torch.emulate() as report:
        got = model(x, x, x, need_weights=need_weights)[0]
    torch.testing.assert_close(got, model(x, x, x)[0])
    assert [layer.shapes for layer in report.layers] == [
        ((15, 16), (16, 48)),
        ((6, 5, 8), (6, 8, 5)),
        ((6, 5, 5), (6, 5, 8)),
        ((15, 16), (16, 16)),
    ]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"enable_gqa": True, "scale": 0.1}])
def test_scaled_dot_product_attention_of_f16(mode, options):
    q = torch.randn(2, 4, 7, 16).half()
    k, v = torch.randn(2, 2, 2 if "enable_gqa" in options else 4, 7, 16).half()
    with mode(), emugpu.torch.emulate() as report:
        got = F.scaled_dot_product_attention(q, k, v, **options)
    expected = F.scaled_dot_product_attention(q, k, v, **options)
    torch.testing.assert_close(got, expected, atol=1e-2, rtol=0)
    assert [(x.op, x.dtype, x.impl) for x in report.layers] == [("bmm", "f16", "nocopy")] * 2


def test_a_fused_kernel_that_the_model_insists_on_is_emulated_too():
    q, attention = torch.randn(1, 2, 4, 8), nn.attention
    with (
        emugpu.torch.emulate() as report,
        attention.sdpa_kernel(attention.SDPBackend.FLASH_ATTENTION),
    ):
        F.scaled_dot_product_attention(q, q, q)
    assert ([layer.kind for layer in report.layers], report.missed) == (["attention"] * 2, [])


def test_autograd():
    model = nn.Sequential(nn.Conv1d(2, 3, 2), nn.Linear(7, 6), nn.Tanh(), nn.Linear(6, 1))
    twin, x = copy.deepcopy(model), torch.randn(4, 2, 8)
    twin(x).sum().backward()
    with emugpu.torch.emulate() as report:
        model(x).sum().backward()
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad)
    assert [layer.name for layer in report.layers] == [
        *("Sequential.0", "Sequential.1", "Sequential.3"),
        *["Sequential.3 (backward)"] * 2,
        *["Sequential.1 (backward)"] * 2,
    ]
    assert [(x.name, x.op) for x in report.missed] == [
        ("Sequential.0 (backward)", "convolution_backward")
    ]


def test_an_lstm_is_intercepted_once_pytorchs_own_onednn_is_off(monkeypatch):
    model, x = nn.LSTM(8, 4), torch.randn(3, 2, 8)
    expected = model(x)[0]
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    with emugpu.torch.emulate() as report:
        torch.testing.assert_close(model(x)[0], expected)
    assert (sum(layer.calls for layer in report.layers), report.missed) == (4, [])


def test_autocast():
    with emugpu.torch.emulate() as report, torch.autocast("cpu", torch.bfloat16):
        assert nn.Linear(4, 3)(torch.ones(2, 4)).dtype == torch.bfloat16
    assert [(layer.dtype, layer.impl) for layer in report.layers] == [("bf16", "ref_gemm")]


def test_the_report_shows_a_stalled_f16_sum():
    layer, x = nn.Linear(4096, 2, bias=False).half(), torch.ones(3, 4096).half()
    nn.init.ones_(layer.weight)
    with torch.no_grad(), emugpu.torch.emulate("uhd-630", impl="ref_gemm") as report:
        assert layer(x).tolist() == [[2048, 2048]] * 3
        layer(x)
    [row] = report.layers
    assert (row.name, row.op, row.shapes) == ("Linear", "mm", ((3, 4096), (4096, 2)))
    assert (row.calls, row.error, row.relative_error) == (2, 2048, 0.5)
    weights = layer.weight.detach().numpy().T
    prediction = emugpu.plan(x.numpy(), weights, device="uhd-630", impl="ref_gemm").predict()
    assert report.predicted_seconds == pytest.approx(2 * prediction.seconds)
    assert str(report).endswith(f": {duration(report.predicted_seconds)} predicted (uncalibrated)")
    assert layer(x).tolist() == [[4096, 4096]] * 3


def test_an_overflow_is_an_infinite_error_and_compare_can_be_off():
    x = torch.full((1, 4), 200.0).half()
    for compare, error in ((True, float("inf")), (False, None)):
        with emugpu.torch.emulate(compare=compare) as report:
            x @ x.T
        assert (report.layers[0].name, report.layers[0].error) == ("(no module)", error)


def test_hazards_are_reported():
    a, b = torch.ones(256, 64, dtype=torch.int8), torch.ones(256, 64, dtype=torch.int8)
    with emugpu.torch.emulate("dg1") as report:
        torch._int_mm(a[:, :51], b[:, :51].T)
    assert "hazard in (no module): k_tail_leak" in str(report)


def test_layer_names_stay_text_and_models_stay_apart():
    models = [nn.Sequential(), nn.Sequential()]
    with emugpu.torch.emulate() as report:
        for model in models:
            model.add_module("[/bold]{0}\x1b\n%s", nn.Linear(2, 2))
            model(torch.ones(1, 2))
    assert report.layers[0].name == "Sequential.[/bold]{0}\x1b\n%s"
    assert r"Sequential#2.[/bold]{0}\x1b\n%s  addmm" in str(report)


def test_a_failed_layer_is_left_and_everything_is_restored():
    before, layer = switches(), nn.Linear(2, 2)
    with emugpu.torch.emulate() as report:
        with pytest.raises(RuntimeError):
            layer(torch.ones(1, 3))
        torch.ones(1, 2) @ torch.ones(2, 1)
    assert [row.name for row in report.layers] == ["(no module)"]
    with pytest.raises(ZeroDivisionError), emugpu.torch.emulate():
        _ = 1 / 0
    assert switches() == before


def test_the_innermost_block_wins():
    x = torch.ones(2, 2)
    with emugpu.torch.emulate() as outer:
        with emugpu.torch.emulate("hd-530") as inner:
            x @ x
        assert not torch.backends.mha.get_fastpath_enabled()
    assert (len(inner.layers), outer.layers, outer.missed) == (1, [], [])


def test_another_threads_layers_are_reported():
    layer = nn.Linear(2, 2)
    with emugpu.torch.emulate() as report, ThreadPoolExecutor() as pool:
        pool.submit(layer, torch.ones(1, 2)).result()
    assert report.layers == []
    assert [(x.name, x.reason) for x in report.missed] == [("Linear", "it ran on another thread")]
