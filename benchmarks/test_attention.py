"""Fused attention on an emulated H100, beside its two products in `emugpu.matmul`."""

import pytest

import emugpu

torch = pytest.importorskip("torch")
attend = torch.nn.functional.scaled_dot_product_attention

# The heads of queries and of keys, and the size of a head.
HEADS = {"smollm2": (9, 3, 64), "llama": (4, 1, 128), "gpt2": (4, 4, 64)}
TOKENS = 2048


def operands(model, queries, dtype):
    heads, key_heads, size = HEADS[model]
    torch.manual_seed(0)
    query = torch.randn(1, queries, heads, size).to(dtype).transpose(1, 2)
    return query, *torch.randn(2, 1, key_heads, TOKENS, size).to(dtype)


def two_products(query, key, value):
    """The heads that share keys are the rows of one product, and the sums stay in f32."""
    rows = query.reshape(key.shape[1], -1, query.shape[-1])
    key, value = key[0], value[0]
    weights = (rows.float() @ key.float().mT / key.shape[-1] ** 0.5).softmax(-1).to(key.dtype)
    scores, result = torch.empty(weights.shape), torch.empty(rows.shape)

    def run():
        emugpu.matmul(rows, key.mT, out=scores, device="h100")
        emugpu.matmul(weights, value, out=result, device="h100")

    return run


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "f16"])
@pytest.mark.parametrize("model", HEADS)
def test_causal_prompt(beside, model, dtype):
    """A query sees half the keys on average, so the peer multiplies by half of them."""
    query, key, value = operands(model, TOKENS, dtype)
    peer = two_products(query, key[:, :, : TOKENS // 2], value[:, :, : TOKENS // 2])
    with emugpu.torch.emulate("h100", compare=False):
        beside(
            lambda: attend(query, key, value, is_causal=True, enable_gqa=True),
            peer,
            "causal attention beside its products",
        )


@pytest.mark.parametrize("model", HEADS)
def test_one_query(beside, model):
    query, key, value = operands(model, 1, torch.bfloat16)
    peer = two_products(query, key, value)
    with emugpu.torch.emulate("h100", compare=False):
        beside(
            lambda: attend(query, key, value, enable_gqa=True),
            peer,
            "one query's attention beside its products",
        )
