"""`record`, and `compare` and `assert_matches_golden` with what it gives."""

import copy
import json
from dataclasses import replace

import pytest

import emugpu

torch = pytest.importorskip("torch")

TOKENS = torch.tensor([[5, 9, 2, 77, 31]])
GENERATE = {"max_new_tokens": 3, "min_new_tokens": 3, "do_sample": False}


def recorded(model, *inputs, **keywords):
    """A golden as an H100 would give it."""
    with emugpu.torch.emulate("h100", compare=False):
        golden = emugpu.torch.record(model, *inputs, **keywords)
    assert golden.gpu == "CPU"
    return replace(golden, gpu="NVIDIA H100 80GB HBM3")


@pytest.fixture
def saved(tmp_path):
    layer, x = torch.nn.Linear(8, 8), torch.randn(2, 8)
    recorded(layer, x).save(tmp_path / "golden.json")
    return layer, x, tmp_path / "golden.json"


def test_generate_matches_its_saved_golden(llama, tmp_path):
    recorded(llama.generate, TOKENS, **GENERATE).save(tmp_path / "golden.json")
    found = emugpu.torch.compare(
        llama.generate, TOKENS, golden=tmp_path / "golden.json", **GENERATE
    )
    assert found
    assert (found.module, found.notes, found.report.device) == (None, [], "h100")


def test_a_changed_weight_is_named_with_its_module(llama):
    golden = recorded(llama, TOKENS)
    llama.model.layers[2].mlp.up_proj.weight.data[0] *= 2
    with pytest.raises(AssertionError) as caught:
        emugpu.torch.assert_matches_golden(llama, TOKENS, golden=golden)
    assert "bits differ is LlamaForCausalLM.model.layers.2.mlp.up_proj\n" in str(caught.value)
    assert "1 tensor, first model.layers.2.mlp.up_proj.weight" in str(caught.value)


def test_a_modules_own_code_is_not_blamed_on_the_next_submodule(llama):
    golden = recorded(llama, TOKENS)
    llama.model.layers[1].self_attn.scaling *= 1.5
    found = emugpu.torch.compare(llama, TOKENS, golden=golden)
    assert not found
    assert found.module == "LlamaForCausalLM.model.layers.1.self_attn"
    assert found.difference.endswith("self_attn.o_proj")


@pytest.mark.parametrize(("tokens", "words"), [(2, "ran less often"), (4, "ran more often")])
def test_another_number_of_calls_is_a_difference(llama, tokens, words):
    golden = recorded(llama.generate, TOKENS, **GENERATE)
    other = GENERATE | {"max_new_tokens": tokens, "min_new_tokens": tokens}
    assert words in emugpu.torch.compare(llama.generate, TOKENS, golden=golden, **other).difference


def test_another_hosts_rotary_frequencies_are_used_and_then_put_back(llama):
    theirs = copy.deepcopy(llama)
    with torch.inference_mode():
        ours = llama.model.rotary_emb.inv_freq = llama.model.rotary_emb.inv_freq.clone()
    theirs.model.rotary_emb.inv_freq.view(torch.int32).add_(1)
    found = emugpu.torch.compare(llama, TOKENS, golden=recorded(theirs, TOKENS))
    assert found.equal
    assert "inv_freq" in str(found)
    assert llama.model.rotary_emb.inv_freq is ours

    theirs.model.rotary_emb.inv_freq.mul_(1.001)
    found = emugpu.torch.compare(llama, TOKENS, golden=recorded(theirs, TOKENS))
    assert found.module == "LlamaForCausalLM.model.rotary_emb"


def test_a_shared_buffer_is_replaced_in_each_of_its_modules():
    def model_with(factor):
        layers = [torch.nn.Identity(), torch.nn.Identity()]
        for layer in layers:
            layer.register_buffer("factor", factor, persistent=False)
            layer.register_forward_hook(lambda layer, _, x: x * layer.factor)
        return torch.nn.Sequential(*layers)

    golden = recorded(model_with(torch.tensor([1 + 2**-23])), torch.ones(1))
    assert emugpu.torch.compare(model_with(torch.ones(1)), torch.ones(1), golden=golden).equal


def test_other_inputs_and_settings_are_named(saved):
    layer, x, path = saved
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        notes = emugpu.torch.compare(layer, x + 1, golden=path).notes
    assert "the inputs are not the recorded ones" in notes
    assert "fused attention is none here, and was cudnn flash mem_efficient" in notes


def test_all_nans_are_equal_but_zeros_have_signs():
    def hashed(bits):
        x = torch.tensor(bits, dtype=torch.int16).view(torch.bfloat16)
        return emugpu.torch.record(torch.nn.Identity(), x).result

    assert hashed([0x7FFF, 1]) == hashed([0x7FC0, 1]) == hashed([-1, 1])
    assert len({hashed([0]), hashed([-0x8000]), hashed([[0]]), hashed(0), hashed([])}) == 5


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_golden_opens_as_an_editor_saves_it(saved, encoding):
    layer, x, path = saved
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert emugpu.torch.compare(layer, x, golden=str(path)).equal


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format_version": 2}, "format_version is 2"),
        ({"modules": {"Linear": "12"}}, "expected pairs of hashes"),
        ({"buffers": {"x": ["1"]}}, "not a floating-point number"),
        ({"weights": []}, "expected named entries"),
        ({"gpu": "NVIDIA H100 PCIe"}, "name one with device="),
    ],
)
def test_a_bad_golden_is_refused(saved, change, words):
    layer, x, path = saved
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(emugpu.InvalidProblem, match=words):
        emugpu.torch.compare(layer, x, golden=path)


def test_bad_arguments_are_refused(saved):
    layer, x, path = saved
    with pytest.raises(emugpu.InvalidProblem, match="a method of one"):
        emugpu.torch.record(torch.relu, x)
    with pytest.raises(emugpu.InvalidProblem, match="cannot be combined"):
        emugpu.torch.compare(layer, x, golden=path, dtype="f16")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(emugpu.InvalidProblem, match="golden file"):
        emugpu.torch.compare(layer, x, golden=path)
