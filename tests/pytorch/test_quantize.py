"""`emugpu.torch.quantize`."""

import copy
import io

import pytest

import emugpu
from emugpu.problem.foreign import to_torch
from emugpu.problem.quantized import SCHEMES

torch = pytest.importorskip("torch")


def two_layers(dtype=torch.float16):
    layers = torch.nn.Linear(128, 64), torch.nn.ReLU(), torch.nn.Linear(64, 32, bias=False)
    return torch.nn.Sequential(*layers).to(dtype)


@pytest.mark.parametrize("device", ["h100", "arc-b580"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_layer_has_the_bits_of_matmul(scheme, device):
    layer, x = torch.nn.Linear(128, 48).half(), torch.randn(2, 3, 128).half()
    group = SCHEMES[scheme].group or 64
    weights = emugpu.quantize(layer.weight.T, scheme, group=group)
    expected = emugpu.matmul(x.view(6, 128), weights, bias=layer.bias, dtype="f16", device=device)
    assert emugpu.torch.quantize(layer, scheme, group=group) is layer
    with emugpu.torch.emulate(device, strict=True) as report:
        assert torch.equal(layer(x), to_torch(expected).view(2, 3, 48))
    ((row,), plan) = report.layers, emugpu.plan(x[0], weights, dtype="f16", device=device)
    assert (row.name, row.calls, row.impl) == ("QuantizedLinear", 1, plan.impl)
    assert row.predicted_seconds > 0
    assert row.relative_error < 0.01
    assert torch.equal(layer.weight, torch.from_numpy(weights.dequantize().T).half())


def test_outside_a_block_the_dequantized_weights_are_used_and_gradients_pass():
    layer = emugpu.torch.quantize(torch.nn.Linear(33, 7), "u4", group=16)
    plain = torch.nn.Linear(33, 7)
    plain.load_state_dict({"weight": layer.weight, "bias": layer.bias})
    x, results = torch.randn(5, 33, requires_grad=True), []
    for each in (layer, plain):
        y = each(x)
        results.append([y, *torch.autograd.grad(y.square().sum(), (x, each.bias))])
    torch.testing.assert_close(*results)


def test_a_quantized_model_converts_copies_and_saves():
    model = emugpu.torch.quantize(two_layers(torch.float32), "nvfp4")
    other = emugpu.torch.quantize(two_layers(torch.float32), "nvfp4")
    other.load_state_dict(model.state_dict())
    torch.save(model, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for each in (other, loaded, copy.deepcopy(model).bfloat16().float()):
        assert torch.equal(each[0].weight, model[0].weight)
    assert model.half()[0].weight.dtype == torch.float16
    with torch.autocast("cpu"):
        assert other(torch.ones(128)).dtype == torch.bfloat16
    assert other.to("meta")(torch.ones(3, 128, device="meta")).shape == (3, 32)


@pytest.mark.parametrize("moved_first", [False, True])
def test_on_the_virtual_gpu(moved_first, h100):
    model, x = two_layers(torch.float32), torch.randn(4, 128)
    on_host = emugpu.torch.quantize(copy.deepcopy(model), "u4", group=32)
    model = emugpu.torch.quantize(model.cuda() if moved_first else model, "u4", group=32).cuda()
    on_host(x)
    assert not h100.layers
    result = model(on_gpu := x.cuda().requires_grad_())
    result.sum().backward()
    assert (result.is_cuda, model[0].weight.is_cuda, on_gpu.grad.is_cuda) == (True, True, True)
    assert [y.op for y in h100.layers[:2]] == ["emugpu.quantized_linear"] * 2
    with pytest.raises(RuntimeError, match="same device"):
        model(x)
    with emugpu.torch.emulate("h100"):
        assert torch.equal(result.cpu(), on_host(x))


def test_compare_shows_the_error_of_quantizing():
    model, x = two_layers(), torch.randn(4, 128).half()
    quantized = emugpu.torch.quantize(copy.deepcopy(model), "u4", group=32)
    alone, whole = (
        emugpu.torch.compare(quantized, x, device="h100", reference=y).modules[0].relative_error
        for y in (None, model)
    )
    assert 0 < alone < 0.002 < 0.02 < whole < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_every_layer_of_a_decoder_is_in_the_report(family, llama):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=96, n_embd=64, n_layer=1, n_head=2)
    model = llama if family == "llama" else transformers.GPT2LMHeadModel(config).eval()
    tokens = torch.arange(8)[None]
    expected = model(tokens).logits
    emugpu.torch.quantize(model, "s8", group=32, skip="lm_head")
    with emugpu.torch.emulate("h100") as report:
        torch.testing.assert_close(model(tokens).logits, expected, atol=0.02, rtol=0)
    ops = [x.op for x in report.layers if x.kind == "linear"]
    assert ops == ["emugpu.quantized_linear"] * (28 if family == "llama" else 4) + ["mm"]


def test_a_layer_that_its_parent_computes_is_named_in_a_warning():
    block = torch.nn.TransformerEncoderLayer(32, 2, 64)
    with pytest.warns(UserWarning, match="self_attn.out_proj: not quantized"):
        emugpu.torch.quantize(copy.deepcopy(block), "s8")
    emugpu.torch.quantize(block, "s8", skip=["self_attn", "*2"])
    assert (block.linear1.scheme, type(block.linear2)) == ("s8", torch.nn.Linear)


@pytest.mark.parametrize(
    ("scheme", "options", "message"),
    [
        ("int4", {}, "unknown scheme 'int4'; expected one of u4"),
        ("u4", {"group": 0}, "group is 0"),
        ("u4", {"skip": "head"}, "skip has 'head', which names no module"),
        ("u4", {"skip": "*"}, "no torch.nn.Linear left"),
        ("u4", {}, "cannot quantize 2: the tensor holds a NaN"),
    ],
)
def test_a_refusal_leaves_the_model_as_it_was(scheme, options, message):
    model = two_layers()
    model[2].weight.data[0, 0] = torch.nan
    with pytest.raises(emugpu.InvalidProblem, match=message):
        emugpu.torch.quantize(model, scheme, **options)
    assert type(model[0]) is torch.nn.Linear


@pytest.mark.parametrize(("saved", "loaded"), [("s8", "f8_e4m3"), ("f8_e5m2", "f8_e4m3")])
def test_the_bytes_of_another_scheme_are_not_loaded(saved, loaded):
    source, target = (emugpu.torch.quantize(torch.nn.Linear(8, 8), x) for x in (saved, loaded))
    before = target.weight
    with pytest.raises(emugpu.InvalidProblem, match=f"is {loaded} with .* has {saved} with"):
        target.load_state_dict(source.state_dict())
    assert torch.equal(target.weight, before)


@pytest.mark.parametrize("skip", [None, [1]])
def test_skip_takes_only_names(skip):
    with pytest.raises(emugpu.InvalidProblem, match="expected names of modules"):
        emugpu.torch.quantize(torch.nn.Linear(8, 8), "s8", skip=skip)
