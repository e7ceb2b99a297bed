"""Reductions, softmax, norms and losses take whatever PyTorch takes, and say what they miss."""

import math

import pytest
from seeds import seeds

import emugpu

torch = pytest.importorskip("torch")
F = torch.nn.functional

TYPES = [torch.float32, torch.float16, torch.bfloat16]
CALLS = {
    "sum": lambda x, dim: x.sum(dim),
    "sum of all": lambda x, dim: x.sum(),
    "mean": lambda x, dim: x.mean(dim, keepdim=True),
    "mean of all": lambda x, dim: x.mean(),
    "norm": lambda x, dim: torch.ops.aten.norm(x, 1, [dim]),
    "norm of all": lambda x, dim: torch.ops.aten.norm(x),
    "vector_norm": lambda x, dim: torch.linalg.vector_norm(x, 2, dim),
    "var_mean": lambda x, dim: torch.var_mean(x, dim)[0],
    "std": lambda x, dim: x.std(dim, correction=0),
    "softmax": lambda x, dim: x.softmax(dim),
    "log_softmax": lambda x, dim: x.log_softmax(dim),
    "layer_norm": lambda x, dim: F.layer_norm(x[..., None], (*x.shape[dim:], 1)),
    "rms_norm": lambda x, dim: F.rms_norm(x[..., None], (*x.shape[dim:], 1), eps=1e-3),
}


def random_tensor(rng):
    """Empty, 0-d, broadcast, permuted or sliced, and perhaps with a NaN or an infinity."""
    shape = [int(rng.choice([0, 1, 1, 2, 5, 5, 12, 37, 37])) for _ in range(rng.integers(4))]
    stored = [1 if rng.random() < 0.2 else size for size in shape]
    x = torch.from_numpy(rng.standard_normal([2 * size + 1 for size in stored]))
    x = x.to(TYPES[rng.integers(3)])
    x = x[tuple(slice(1, None, 2) if rng.random() < 0.3 else slice(size) for size in stored)]
    if x.numel() and rng.random() < 0.3:
        x[tuple(rng.integers(stored))] = rng.choice([math.nan, math.inf, -math.inf])
    return x.expand(shape).permute(tuple(rng.permutation(len(shape))))


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("seed", seeds(15, 200))
def test_odd_tensors_give_what_float64_does(rng, seed):
    x = random_tensor(rng)
    dim = int(rng.integers(-x.ndim, x.ndim)) if x.ndim else 0
    with emugpu.torch.emulate("h100", strict=True):
        results = {name: call(x, dim) for name, call in CALLS.items()}
    tolerance = 1e-4 if x.dtype == torch.float32 else 2 * torch.finfo(x.dtype).eps
    for name, result in results.items():
        expected = CALLS[name](x.double(), dim).to(x.dtype)
        if name == "rms_norm" and x.isinf().any():
            continue  # One of the GPU's kernels takes the mean first, which makes the row NaNs.
        torch.testing.assert_close(
            result, expected, rtol=tolerance, atol=tolerance, equal_nan=True, msg=name
        )


@pytest.mark.parametrize("dtype", TYPES)
def test_layer_norm_keeps_what_its_gradient_needs(dtype):
    x, weight = (torch.randn(size, dtype=dtype, requires_grad=True) for size in ((5, 3, 40), 40))
    expected = torch.native_layer_norm(x, [40], weight, None, 1e-5)
    with emugpu.torch.emulate("h100", strict=True):
        found = torch.native_layer_norm(x, [40], weight, None, 1e-5)
    tolerance = {"rtol": 16 * torch.finfo(dtype).eps, "atol": 16 * torch.finfo(dtype).eps}
    torch.testing.assert_close(found, expected, **tolerance)
    gradients = [torch.autograd.grad(each[0].sum(), (x, weight)) for each in (found, expected)]
    torch.testing.assert_close(*gradients, **tolerance)


@pytest.mark.parametrize("source", [torch.int64, torch.bool, torch.float32, torch.float64])
def test_a_sum_converts_its_input_first(source):
    x = (100 * torch.randn(300, 7)).to(source).T[1:]
    with emugpu.torch.emulate("h100", strict=True):
        assert torch.equal(x.sum(1, dtype=torch.bfloat16), x.bfloat16().sum(1))


@pytest.mark.filterwarnings("ignore:Mismatch dtype")
def test_rms_norm_with_an_f32_weight_is_separate_operators():
    x, weight = torch.randn(9, 200).bfloat16(), torch.randn(200)
    with emugpu.torch.emulate("h100", strict=True):
        scale = (x.float().pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()
        expected = (x.float() * scale * weight).bfloat16()
        assert torch.equal(F.rms_norm(x, [200], weight, 1e-6), expected)


def test_a_loss_ignores_rows_and_refuses_bad_targets():
    x, targets = torch.tensor([[math.nan, 1.0], [2.0, 4.0]]), torch.tensor
    with emugpu.torch.emulate("h100"):
        assert F.nll_loss(x, targets([-100, 1])) == -4
        assert F.nll_loss(x, targets([-100, -100])).isnan()
        for bad in (2, -1):
            with pytest.raises(IndexError, match=f"Target {bad} is out of bounds"):
                F.nll_loss(x, targets([0, bad]))


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda x: x.double().sum(), "float64"),
        (lambda x: torch.linalg.vector_norm(x, 3), "norms of order"),
        (lambda x: F.nll_loss(x, torch.tensor([0, 1]), x[0]), "class weights"),
        (lambda x: F.layer_norm(x.bfloat16(), [3], x[0]), "another type"),
    ],
)
def test_unknown_bits_are_missed(call, reason):
    x = torch.randn(2, 3)
    with emugpu.torch.emulate("h100") as report:
        result = call(x)
    assert torch.equal(result, call(x))
    assert [reason in each.reason for each in report.missed] == [True]


@pytest.mark.parametrize(
    ("shape", "strides", "reason"), [((2**31,), (0,), r"2\*\*31"), ((2,), (2**29,), "2 GiB")]
)
def test_tensors_that_cuda_splits_are_refused(shape, strides, reason):
    from emugpu.torch._calls import NotEmulated
    from emugpu.torch._reductions import ADAPTERS

    x = torch.empty_strided(shape, strides, device="meta")
    with pytest.raises(NotEmulated, match=reason):
        ADAPTERS["sum.dim_IntList"](None, [torch.empty(())], x, None)
