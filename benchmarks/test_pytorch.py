"""Decoders under `emulate` beside PyTorch's own, and the cost of predicting a large model."""

import copy
import json
import sys
from contextlib import nullcontext
from functools import partial

import pytest
from child_process import run_command

import emugpu

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
from emugpu.torch._emulate import only_the_gpu  # noqa: E402
from emugpu.torch._gpu.keys import keys_off  # noqa: E402

FIELDS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
FIELDS += ("num_key_value_heads", "vocab_size")
SMOLLM2_135M = dict(zip(FIELDS, (576, 1536, 30, 9, 3, 49152), strict=True))
LLAMA_70B = dict(zip(FIELDS, (8192, 28672, 80, 64, 8, 128256), strict=True))


@pytest.fixture(scope="module")
def decode():
    config = transformers.LlamaConfig(**SMOLLM2_135M, tie_word_embeddings=True)
    model = transformers.LlamaForCausalLM(config).eval()
    return lambda: model.generate(torch.tensor([[5]]), max_new_tokens=8, min_new_tokens=8)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("compare", [False, True])
def test_decoding_in_f32(beside, decode, compare, threads):
    def emulated():
        with emugpu.torch.emulate(compare=compare):
            decode()

    torch.set_num_threads(threads)
    beside(emulated, decode, f"decoding under emulate, compare={compare}", threads)


@pytest.fixture(scope="module")
def smollm2():
    config = transformers.LlamaConfig(**SMOLLM2_135M, tie_word_embeddings=True)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


@torch.no_grad()
def language_work(model, work, block):
    """A function that takes a prompt of 300 tokens, or decodes the 16 tokens after it."""
    tokens = torch.randint(SMOLLM2_135M["vocab_size"], (1, 316))
    cache = transformers.DynamicCache(config=model.config)
    if work == "decoding":
        with block():
            model(tokens[:, :300], cache=cache)
        assert cache.get_seq_length() == 300

    @torch.no_grad()
    def run():
        with block():
            if work == "prompt":
                model(tokens[:, :300])
                return
            for token in tokens[:, 300:].split(1, dim=1):
                model(token, cache=cache)
            cache.crop(-16)

    return run


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("work", ["prompt", "decoding"])
@pytest.mark.parametrize("peer", ["f32", "products"])
def test_smollm2_in_bf16(beside, smollm2, peer, work, threads):
    """All operators on an H100, beside plain PyTorch in f32 or beside only the products."""
    h100 = partial(emugpu.torch.emulate, "h100", compare=False)
    if peer == "f32":
        theirs = language_work(copy.deepcopy(smollm2).float(), work, nullcontext)
    else:
        theirs = language_work(smollm2, work, partial(h100, operators="products"))
    torch.set_num_threads(threads)
    beside(language_work(smollm2, work, h100), theirs, f"SmolLM2, {work}, beside {peer}", threads)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("has_report", [False, True])
@pytest.mark.parametrize("in_block", ["cuda", "cpu"])
def test_decoding_under_exec_beside_emulate(beside, smollm2, in_block, has_report, threads):
    """Eight tokens on `cuda` as `exec` runs them, beside a block whose tensors are `in_block`."""

    def decode(model):
        prompt = torch.arange(8, device=model.device)[None]
        model.generate(prompt, max_new_tokens=8, min_new_tokens=8, do_sample=False)

    def under_exec():
        with only_the_gpu("h100", has_reader=has_report):
            decode(on_gpu)

    def in_emulate():
        # A block always has the keys on. Turning them off shows what the virtual device costs.
        model, keys = (on_gpu, nullcontext()) if in_block == "cuda" else (smollm2, keys_off())
        with emugpu.torch.emulate("h100", compare=False), keys:
            decode(model)

    with only_the_gpu("h100"):
        on_gpu = copy.deepcopy(smollm2).cuda()
    torch.set_num_threads(threads)
    group = f"decoding under exec, report={has_report}, beside {in_block}"
    beside(under_exec, in_emulate, group, threads)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize("engine", ["eager", "fused"])
@pytest.mark.parametrize("points", [0, 100])
def test_predicting_70_billion_parameters(benchmark, tmp_path, capsys, engine, points):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama", **LLAMA_70B}))
    arguments = ["predict", tmp_path, "--json", f"--engine={engine}"]
    arguments += [f"--device={name}" for name in ("h100", "rtx-4090", "arc-b580")]
    arguments += [f"--sweep=batch=1:{points}:1"] * bool(points)
    run = benchmark.pedantic(run_command, arguments, rounds=2)
    assert json.loads(run.stdout)["parameters"] > 70e9
    with capsys.disabled():
        print(f"\npeak memory: {run.peak_kib / 1024:.0f} MB")
