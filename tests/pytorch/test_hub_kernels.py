"""A transformers model on the virtual GPU keeps its own code, and fetches no compiled kernel."""

import sys

import pytest

import emugpu

torch = pytest.importorskip("torch")


@pytest.mark.slow
def test_a_model_loaded_before_or_inside_a_block(llama, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    llama.save_pretrained(tmp_path)
    before, tokens = type(llama).from_pretrained(tmp_path), torch.arange(8)[None]
    with emugpu.torch.emulate("h100"):
        inside = type(llama).from_pretrained(tmp_path, device_map="cuda")
        results = [x.cuda().train()(tokens.cuda()).logits.cpu() for x in (before, inside, llama)]
    assert all(torch.equal(x, results[-1]) for x in results)
    modules = [x for name, x in sys.modules.items() if name.startswith("kernels.")]
    assert not any(vars(x).get("_DISABLE_KERNEL_MAPPING") for x in modules)
