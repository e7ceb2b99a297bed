"""Which layer drifts."""

import copy
import json

import pytest

import emugpu

torch = pytest.importorskip("torch")
nn = torch.nn

TOKENS = torch.arange(12)[None]


def mlp():
    return nn.Sequential(nn.Linear(64, 256), nn.ReLU(inplace=True), nn.Linear(256, 8))


def test_errors_are_those_of_the_two_runs():
    model, x = mlp(), torch.randn(5, 64).half().float()
    before = x.clone(), copy.deepcopy(model.state_dict())
    drift = emugpu.torch.compare(model, x, device="uhd-630", dtype=torch.float16)
    torch.testing.assert_close((x, model.state_dict()), before, atol=0, rtol=0)

    with torch.no_grad():
        with emugpu.torch.emulate("uhd-630"):
            half = copy.deepcopy(model).half()
            hidden = half[:2](x.half())
            got = half[2](hidden).double()
        exact, from_hidden = model(x).double(), model[2](hidden.float()).double()
    first, relu, last, whole = drift.modules
    assert [x.name for x in (first, whole)] == ["Sequential.0", "Sequential"]
    assert whole.error == last.error == (got - exact).abs().max()
    assert whole.relative_error == whole.error / exact.abs().max().item()
    assert last.own_error == (got - from_hidden).abs().max() / from_hidden.abs().max()
    assert relu.own_error == whole.own_error == 0 < relu.relative_error
    assert drift.first_not_finite is None


def test_a_planted_fault_is_named(llama):
    faulty = copy.deepcopy(llama)
    faulty.model.layers[2].mlp.up_proj.weight.data[:8] *= -1
    drift = emugpu.torch.compare(faulty, input_ids=TOKENS, dtype="bf16", reference=llama)
    name = "LlamaForCausalLM.model.layers.2.mlp.up_proj"
    assert drift.worst[0].name == name
    assert drift.worst[1].own_error < 0.02
    assert str(drift).splitlines()[1].startswith(name)
    with pytest.raises(AssertionError, match=f"^{name} is off by"):
        drift.assert_within(0.05)
    emugpu.torch.compare(llama, TOKENS, dtype="bf16").assert_within(0.05)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_the_first_overflow_is_named(llama, attention, tmp_path):
    llama.set_attn_implementation(attention)
    mlp = llama.model.layers[1].mlp
    mlp.up_proj.weight.data *= 2e4
    mlp.down_proj.weight.data *= 2e4
    drift = emugpu.torch.compare(llama, TOKENS, dtype=torch.float16)
    name = "LlamaForCausalLM.model.layers.1.mlp.down_proj"
    assert drift.first_not_finite.name == drift.worst[0].name == name
    with pytest.raises(AssertionError, match=f"^{name} is not finite"):
        drift.assert_within(0.1)
    assert json.loads(json.dumps(drift.to_json(), allow_nan=False))["first_not_finite"] == name
    pytest.importorskip("matplotlib")
    drift.plot(tmp_path / "drift.svg")
    assert name in (tmp_path / "drift.svg").read_text()


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_a_quantized_model_shows_its_quantization():
    model, x = mlp(), torch.randn(5, 64)
    x[0, 0] = 300  # an outlier, which coarsens the scale of every input
    quantized = torch.ao.quantization.quantize_dynamic(model, {nn.Linear})
    for reference in (None, model):
        drift = emugpu.torch.compare(quantized, x, reference=reference)
        assert drift.modules[-1].error > 0.1
        assert drift.modules[0].own_error > 1e-2
        assert not drift.report.missed


def test_two_devices():
    model, x = nn.Sequential(nn.Linear(3000, 4)), torch.randn(2, 3000)
    same = emugpu.torch.compare(model, x, device="uhd-630", against="uhd-630", dtype="f16")
    other = emugpu.torch.compare(model, x, device="uhd-630", against="h100+onednn-2.3", dtype="f16")
    assert same.modules[-1].error == 0 < other.modules[-1].error
    assert other.against == "h100+onednn-2.3"


def test_dropout_draws_alike_in_both_models():
    emugpu.torch.compare(mlp().append(nn.Dropout()), torch.randn(5, 64)).assert_within(1e-5)


def test_bad_input():
    x = torch.randn(1, 64)
    for call, message in [
        (lambda: emugpu.torch.compare(torch.relu, x), "expected a torch.nn.Module"),
        (lambda: emugpu.torch.compare(mlp(), x, dtype=torch.int8), "expected f32, f16 or bf16"),
        (lambda: emugpu.torch.compare(mlp(), x, device="nope"), "nope"),
        (lambda: emugpu.torch.compare(mlp(), x).assert_within(-1), "at least 0"),
    ]:
        with pytest.raises(emugpu.InvalidProblem, match=message):
            call()


@pytest.mark.slow
def test_rotary_frequencies_are_not_narrowed(llama):
    positions = 900 + TOKENS
    drift = emugpu.torch.compare(llama, TOKENS, position_ids=positions, device="a100", dtype="bf16")
    (rotary,) = (module for module in drift.modules if "rotary" in module.name)
    assert rotary.own_error <= 2**-8  # its result is rounded, and nothing else


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("llama", {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}),
        ("t5", {"d_model": 32, "d_ff": 32, "d_kv": 8}),  # some weights stay f32 beside f16
        ("xglm", {"d_model": 32, "ffn_dim": 32}),  # its positions' buffer is narrowed
    ],
)
def test_a_converted_model_is_the_one_that_transformers_loads(tmp_path, kind, sizes, dtype):
    transformers = pytest.importorskip("transformers")
    from emugpu.torch._conversion import converted_model

    config = transformers.AutoConfig.for_model(kind, vocab_size=16, num_hidden_layers=1, **sizes)
    model = transformers.AutoModel.from_config(config)
    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModel.from_pretrained(tmp_path, dtype=dtype)
    ours, theirs = (
        dict([*each.named_parameters(), *each.named_buffers()])
        for each in (converted_model(nn.Sequential(model), dtype)[0], loaded)
    )
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)


@pytest.mark.slow
def test_complex_rotations_and_masks_survive_conversion():
    class Rotating(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("turn", torch.tensor(1j))

        def forward(self, x, mask):
            turned = torch.view_as_real(torch.view_as_complex(x.float()) * self.turn)
            return turned.to(x.dtype) + mask.softmax(-1)

    mask = torch.full((4, 2), torch.finfo(torch.float32).min)
    drift = emugpu.torch.compare(Rotating(), torch.randn(4, 2), mask, dtype=torch.bfloat16)
    drift.assert_within(2**-6)


def test_a_model_that_its_config_no_longer_builds(llama):
    usual = emugpu.torch.compare(llama, TOKENS, dtype=torch.bfloat16)
    llama.config.hidden_act = "patched"
    assert emugpu.torch.compare(llama, TOKENS, dtype=torch.bfloat16).modules == usual.modules
