"""Whole programs for a GPU: a seeded script beside the card's record, and transformers."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


def test_the_seeded_script_prints_the_cards_hashes(h100, capsys):
    page = (ROOT / "docs/reference/cuda-programs.md").read_text("utf-8")
    runpy.run_path(str(ROOT / "examples/seeded_program.py"), run_name="__main__")
    assert capsys.readouterr().out == re.search(r"```text\n(.*?)```", page, re.DOTALL)[1]
    assert h100.exact


@pytest.mark.parametrize("device_map", ["auto", "cuda", {"": 0}])
def test_a_device_map_puts_a_model_on_the_gpu(h100, llama, tmp_path, device_map):
    llama.save_pretrained(tmp_path)
    model = type(llama).from_pretrained(tmp_path, device_map=device_map)
    assert all(x.is_cuda for x in (*model.parameters(), *model.buffers()))
    prompt = torch.arange(4, device="cuda")[None]
    tokens = model.generate(prompt, max_new_tokens=3)
    assert torch.equal(tokens, llama.cuda().generate(prompt, max_new_tokens=3))


def test_a_pipeline_runs_a_vision_transformer(h100):
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 64}
    config = transformers.ViTConfig(**sizes, num_hidden_layers=1, image_size=32)
    model = transformers.ViTForImageClassification(config)
    processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
    image = pytest.importorskip("PIL.Image").new("RGB", (32, 32), "red")

    def scores(device):
        task = "image-classification"
        classify = transformers.pipeline(task, model, image_processor=processor, device=device)
        return [x["score"] for x in classify(image)]

    on_host = scores("cpu")
    assert not h100.layers
    np.testing.assert_allclose(scores(0), on_host, atol=1e-3)
    assert {layer.kind for layer in h100.layers} == {"convolution", "linear", "attention"}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_trainer_learns_in_mixed_precision(h100, llama, tmp_path, precision):
    text = torch.arange(16)
    options = {"max_steps": 6, "learning_rate": 3e-3, "logging_steps": 1, precision: True}
    arguments = transformers.TrainingArguments(tmp_path, **options)
    data = [{"input_ids": text, "labels": text}] * 2
    trainer = transformers.Trainer(llama, arguments, train_dataset=data)
    try:
        trainer.train()
    finally:
        trainer.accelerator.state._reset_state(reset_partial_state=True)  # It outlives the GPU.
    losses = [step["loss"] for step in trainer.state.log_history if "loss" in step]
    assert losses[-1] < losses[0] - 1
    assert llama.device.type == "cuda"
    assert precision.replace("fp", "f") in {layer.dtype for layer in h100.layers}
