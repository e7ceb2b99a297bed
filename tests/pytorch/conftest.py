import pytest


@pytest.fixture(autouse=True)
def _seeded_and_free_to_set_switches():
    """Importing PyTorch's own test helpers locks some of its switches."""
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    with torch.backends.__allow_nonbracketed_mutation():
        yield


@pytest.fixture
def h100():
    """The report of a virtual H100, as `emugpu exec` gives it to a program."""
    from emugpu.torch._emulate import only_the_gpu

    with only_the_gpu("h100") as report:
        yield report


@pytest.fixture
def llama():
    """A small decoder of transformers' own code, with random weights."""
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(
        vocab_size=96,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    return transformers.LlamaForCausalLM(config).eval()
