"""The virtual GPU's generators, and which calls use them."""

import copy
import pickle
import struct

import numpy as np
import pytest

import emugpu
from emugpu.backends.cpu.engine.philox import philox_streams

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from emugpu.torch._dispatcher import operator_named
from emugpu.torch._random_kernels import random_operators

BLOCKS = [("h100", "cuda", "all"), ("h100", "cuda", "products"), ("arc-b580", "xpu", "all")]
DRAWS = {
    "randn": lambda x: torch.randn(9, device=x.device),
    "poisson": lambda x: torch.poisson(x * 50),
    "dropout": lambda x: F.dropout(x, 0.5),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5),
    "attention in f64": lambda x: F.scaled_dot_product_attention(*[x.double()] * 3, dropout_p=0.5),
    "randperm": lambda x: torch.randperm(50, device=x.device),
}


def test_philox_gives_the_published_words():
    """The known answer of Random123 for a counter and a key of all ones."""
    ones = 2**64 - 1
    words = philox_streams(ones, ones, 1, np.array([ones], np.uint64), 10)
    assert words.ravel().tolist() == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]


def test_every_operator_that_takes_a_generator_is_known():
    names = (x for x in torch._C._dispatch_get_all_op_names() if x.startswith("aten::"))
    on_cpu = (x for x in names if torch._C._dispatch_has_kernel_for_dispatch_key(x, "CPU"))
    drawing = {x for x in map(operator_named, on_cpu) if x and "Generator" in str(x._schema)}
    assert drawing == set(random_operators()) - {torch.ops.aten.native_dropout.default}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
@pytest.mark.parametrize(("device", "backend", "operators"), BLOCKS)
def test_a_draw_on_the_gpu_repeats_and_leaves_the_host_alone(draw, device, backend, operators):
    host = torch.get_rng_state()
    with emugpu.torch.emulate(device, operators=operators):
        x, results = torch.ones(1, 2, 8, 8, device=backend), []
        for _ in range(2):
            getattr(torch, backend).manual_seed(3)
            results += [draw(x), draw(x)]
        assert results[0].device.type == backend
    assert torch.equal(results[0], results[2])
    assert not torch.equal(results[0], results[1])
    assert torch.equal(torch.get_rng_state(), host)


@pytest.mark.parametrize("name", ["randn", "poisson", "dropout", "randperm"])
def test_a_plain_tensor_keeps_the_hosts_numbers(name):
    x = torch.ones(8, 8)
    with torch.random.fork_rng([]):
        expected = DRAWS[name](x)
    with emugpu.torch.emulate("h100") as report:
        assert torch.equal(DRAWS[name](x), expected)
        assert torch.cuda.default_generators[0].get_offset() == 0
    assert "on the host" in report.missed[0].reason


def test_the_hosts_draws_are_not_in_the_report_of_a_program(h100):
    torch.randn(9).cuda() + torch.randn(9, device="cuda")
    assert h100.exact


@pytest.mark.parametrize(
    ("draw", "into"),
    [
        (torch.bernoulli, lambda x: x.bernoulli_(x)),
        (torch.bernoulli, lambda x: torch.bernoulli(x, out=x)),
        (torch.normal, lambda x: torch.normal(x, out=x.new_empty(x.shape))),
    ],
)
def test_a_draw_into_a_tensor_equals_a_new_one(h100, draw, into):
    x = torch.rand(50, device="cuda")
    with torch.random.fork_rng():
        expected = draw(x)
    assert torch.equal(into(x), expected)


def test_what_is_not_known_says_so():
    with emugpu.torch.emulate("arc-b580") as report:
        torch.rand(3, device="xpu")
    assert [x.op for x in report.missed] == ["uniform_"]
    with emugpu.torch.emulate("a100") as report:
        torch.rand(3, device="cuda")
    assert [x.evidence.level for x in report.operators] == ["assumed"]
    with emugpu.torch.emulate("h100") as report:
        torch.poisson(torch.ones(3, device="cuda"))
    assert [x.op for x in report.missed] == ["poisson"]


def test_a_seed_before_the_block_counts_once():
    def draw():
        with emugpu.torch.emulate("h100"):
            return torch.rand(4, device="cuda").tolist()

    torch.manual_seed(5)
    first, second = draw(), draw()
    with emugpu.torch.emulate("h100"):
        torch.manual_seed(5)
    assert [draw(), draw()] == [first, second] != [first, first]


def test_the_state_is_the_seed_and_the_offset(h100):
    torch.manual_seed(2**40 + 3)
    torch.rand(3, device="cuda")
    state = torch.cuda.get_rng_state()
    assert bytes(state.tolist()) == struct.pack("<QQ", 2**40 + 3, 4)
    assert torch.cuda.initial_seed() == 2**40 + 3
    with torch.random.fork_rng():
        expected = torch.rand(3, device="cuda")
    assert torch.equal(torch.rand(3, device="cuda"), expected)
    torch.cuda.set_rng_state_all([state])
    assert torch.equal(torch.rand(3, device="cuda"), expected)


@pytest.mark.parametrize("device", ["cuda", "cuda:0", 0])
def test_a_generator_has_its_own_stream(h100, device):
    generator = torch.Generator(device=device).manual_seed(0)
    assert isinstance(generator, torch.Generator)
    assert generator.device.type == "cuda"
    draws = [torch.rand(3, device="cuda", generator=x).tolist() for x in (generator, None)]
    assert draws[0] == draws[1]
    copies = copy.deepcopy(generator), pickle.loads(pickle.dumps(generator))
    later = {torch.rand((), device="cuda", generator=x).item() for x in (generator, *copies, None)}
    assert len(later) == 1


def test_a_second_gpu_has_no_generator(h100):
    with pytest.raises(emugpu.Unsupported, match="second GPU"):
        torch.Generator("cuda:1")


def test_the_class_is_pytorchs_own_afterwards():
    with emugpu.torch.emulate("h100"):
        assert type(torch.Generator()) is torch._C.Generator
    assert torch.Generator is torch._C.Generator
    assert torch.cuda.default_generators == ()


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_repeats_the_masks(h100, use_reentrant):
    def layer(x):
        return F.dropout(F.scaled_dot_product_attention(x, x, x, dropout_p=0.3).softmax(-1), 0.3)

    def gradient(function):
        torch.manual_seed(1)
        x = torch.randn(1, 2, 8, 8, device="cuda", requires_grad=True)
        with torch.autocast("cuda", torch.bfloat16):
            loss = function(x).square().sum()
        loss.backward()
        return x.grad.tolist(), torch.cuda.get_rng_state().tolist()

    assert gradient(lambda x: checkpoint(layer, x, use_reentrant=use_reentrant)) == gradient(layer)
