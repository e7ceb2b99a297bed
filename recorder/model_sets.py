"""The models that `recorder.models` records. Their configurations are transformers' fields."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any

Case = dict[str, Any]

_TIED = {"tie_word_embeddings": True, "bos_token_id": 1, "eos_token_id": 2}
_SMALL = {"num_hidden_layers": 2, "vocab_size": 2048, "bos_token_id": 1, "eos_token_id": 2}


def _decoder(width: int, inner: int, heads: int, key_heads: int, **more: Any) -> dict[str, Any]:
    sizes = {"hidden_size": width, "intermediate_size": inner, "num_attention_heads": heads}
    return sizes | {"num_key_value_heads": key_heads} | more


def _experts(count: int, chosen: int, name: str = "num_experts") -> dict[str, int]:
    return {name: count, "num_experts_per_tok": chosen}


_DENSE = {
    "llama": _decoder(576, 1536, 9, 3),
    "qwen3": _decoder(512, 1536, 8, 4, head_dim=128),
    "gpt2": {"n_embd": 384, "n_head": 6},
    "gpt_neox": {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8},
    "bert": {"hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 12},
}
_MIXTURES = {
    "mixtral": _decoder(512, 1024, 8, 2, **_experts(8, 2, "num_local_experts")),
    "qwen3_moe": _decoder(512, 1024, 8, 4, moe_intermediate_size=256, **_experts(16, 4)),
    "olmoe": _decoder(512, 256, 8, 8, **_experts(64, 8)),
}


def _case(model: str, config: Case, type_: str, attention: str, tokens: int, **more: Any) -> Case:
    is_encoder = model == "bert"
    head = "AutoModelForMaskedLM" if is_encoder else "AutoModelForCausalLM"
    steps = 0 if is_encoder or "generate" in more else 3
    case = {"model": model, "head": head, "type": type_, "attention": attention, "config": config}
    return case | {"batch": 1, "tokens": tokens, "steps": steps} | more


def _small() -> Iterator[Case]:
    for model, attention in product(_DENSE, ("sdpa", "eager")):
        yield _case(model, _DENSE[model] | _SMALL, "f32", attention, 37)
    for model, experts in product(_MIXTURES, ("grouped_mm", "batched_mm", "eager")):
        yield _case(model, _MIXTURES[model] | _SMALL, "bf16", "sdpa", 24, experts=experts)
    for type_, experts in product(("f16", "f32"), ("grouped_mm", "eager")):
        yield _case("mixtral", _MIXTURES["mixtral"] | _SMALL, type_, "sdpa", 24, experts=experts)
    for model, type_ in product(("llama", "gpt2", "gpt_neox"), ("bf16", "f16", "f32")):
        config = _DENSE[model] | _SMALL
        yield _case(model, config, type_, "sdpa", 21, generate=16)
        yield _case(model, config, type_, "sdpa", 21, generate=8, batch=3, padding=5)


def _full_size() -> Iterator[Case]:
    """The shapes of Llama 3.2 1B, of Granite 3.0 1B's experts, and of SmolLM2-135M."""
    llama = _decoder(2048, 8192, 32, 8, num_hidden_layers=16, vocab_size=128256, **_TIED)
    mixture = _decoder(1024, 512, 16, 8, num_hidden_layers=24, vocab_size=49152, **_TIED)
    mixture |= _experts(32, 8, "num_local_experts")
    small = _decoder(576, 1536, 9, 3, num_hidden_layers=30, vocab_size=49152, **_TIED)
    for more in ({}, {"generate": 64}):
        yield _case("llama", llama, "bf16", "sdpa", 93, **more)
    yield _case("mixtral", mixture, "bf16", "sdpa", 57, experts="grouped_mm")
    yield _case("mixtral", mixture, "bf16", "sdpa", 57, experts="eager", generate=64)
    for type_ in ("bf16", "f32"):
        yield _case("llama", small, type_, "sdpa", 300, generate=64)


def _other_prompts() -> Iterator[Case]:
    """The shapes of Llama 3.2 1B and of Qwen2.5 1.5B, with prompts of no round length."""
    llama = _decoder(2048, 8192, 32, 8, num_hidden_layers=16, vocab_size=128256, **_TIED)
    qwen = _decoder(1536, 8960, 12, 2, num_hidden_layers=28, vocab_size=151936, **_TIED)
    for model, config, type_ in (("llama", llama, "bf16"), ("qwen2", qwen, "f16")):
        yield _case(model, config, type_, "sdpa", 411)
        yield _case(model, config, type_, "sdpa", 139, generate=64)


SETS = {
    "small": lambda: [{"seed": seed} | case for seed, case in enumerate(_small(), 1000)],
    "full-size": lambda: [{"seed": seed} | case for seed, case in enumerate(_full_size(), 2000)],
    "other-prompts": lambda: [{"seed": n} | case for n, case in enumerate(_other_prompts(), 3000)],
}
