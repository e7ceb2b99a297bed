"""Each product operator has the oracle's bits, or is reported."""

import ml_dtypes
import numpy as np
import oracle
import pytest

import emugpu

torch = pytest.importorskip("torch")
F = torch.nn.functional

FLOATS = [torch.float32, torch.float16, torch.bfloat16]


def array(tensor):
    tensor = tensor.detach()
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def randn(*shape, dtype=torch.float16):
    return torch.randn(shape).to(dtype)


@pytest.fixture(params=[torch.enable_grad, torch.no_grad, torch.inference_mode])
def grad_mode(request):
    with request.param():
        yield


@pytest.mark.usefixtures("grad_mode")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("function", "left", "right"),
    [
        (torch.mm, (9, 70), (70, 5)),
        (torch.bmm, (3, 9, 70), (3, 70, 5)),
        (torch.matmul, (2, 3, 9, 70), (2, 3, 70, 5)),
        (torch.matmul, (9, 70), (70,)),
        (torch.matmul, (70,), (70,)),
        (lambda a, b: torch.einsum("bij,bjk->bik", a, b), (3, 9, 70), (3, 70, 5)),
    ],
)
def test_products(function, left, right, dtype):
    a, b = randn(*left, dtype=dtype), randn(*right, dtype=dtype)
    with emugpu.torch.emulate("uhd-630") as report:
        got = function(a, b)
    oracle.assert_same_bits(array(got), oracle.matmul(array(a), array(b), device="uhd-630"))
    assert [layer.calls for layer in report.layers] == [1]
    assert report.missed == []


@pytest.mark.usefixtures("grad_mode")
@pytest.mark.parametrize("dtype", FLOATS)
def test_linear_has_a_bias_and_transposed_weights(dtype, backend):
    layer, x = torch.nn.Linear(300, 7).to(dtype), randn(2, 5, 300, dtype=dtype)
    with emugpu.torch.emulate(backend=backend) as report:
        got = layer(x)
    expected = oracle.matmul(
        array(x).reshape(10, 300), array(layer.weight).T, bias=array(layer.bias)
    )
    oracle.assert_same_bits(array(got), expected.reshape(2, 5, 7))
    plan = emugpu.plan(array(x).reshape(10, 300), array(layer.weight).T, bias=array(layer.bias))
    assert report.predicted_seconds == plan.predict().seconds


@pytest.mark.parametrize(
    ("function", "addend", "batch", "alpha", "beta"),
    [
        (torch.addmm, (5,), (), 0.3, 1),
        (torch.addmm, (5,), (), 1, 0.7),
        (torch.addmm, (9, 5), (), 1, 1),
        (torch.addmm, (1, 5), (), 1, 1),
        (torch.addmm, (), (), 2, 3),
        (torch.baddbmm, (5,), (3,), 1, 1),
        (torch.baddbmm, (3, 9, 1), (3,), 0.125, 0.3),
    ],
)
def test_any_other_addend_is_a_sum_on_a_copy(function, addend, batch, alpha, beta):
    a, b, c = randn(*batch, 9, 70), randn(*batch, 70, 5), randn(*addend)
    before = c.clone()
    with emugpu.torch.emulate():
        got = function(c, a, b, alpha=alpha, beta=beta)
    old = np.broadcast_to(array(c), got.shape).copy()
    expected = oracle.matmul(
        array(a), array(b), out=old, output_scale=alpha, post_ops=[emugpu.Sum(beta)]
    )
    oracle.assert_same_bits(array(got), expected)
    assert torch.equal(c, before)


def test_a_beta_of_zero_never_reads_the_addend():
    a, b = randn(2, 3, 8), randn(2, 8, 4)
    with emugpu.torch.emulate() as report:
        got = torch.baddbmm(torch.full((2, 3, 4), torch.nan).half(), a, b, beta=0)
    oracle.assert_same_bits(array(got), oracle.matmul(array(a), array(b)))
    assert report.layers[0].relative_error < 1e-2


def test_in_place_and_out():
    a, b, c, out = randn(9, 70), randn(70, 5), randn(9, 5), randn(0)
    with emugpu.torch.emulate() as report:
        expected = torch.addmm(c, a, b, beta=2)
        assert torch.addmm(c, a, b, beta=2, out=out) is out
        assert c.addmm_(a, b, beta=2) is c
    assert torch.equal(out, expected)
    assert torch.equal(c, expected)
    assert [(layer.op, layer.calls) for layer in report.layers] == [("addmm", 3)]


def test_int_mm():
    a, b = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in ((32, 64), (64, 8)))
    with emugpu.torch.emulate() as report:
        got = torch._int_mm(a, b)
    assert got.dtype == torch.int32
    assert torch.equal(got, a.int() @ b.int())
    assert (report.layers[0].dtype, report.layers[0].error) == ("s8", 0)


@pytest.mark.parametrize(("m", "k", "n"), [(0, 4, 3), (2, 0, 3), (2, 4, 0)])
def test_empty(m, k, n):
    a, b, bias = randn(m, k), randn(k, n), randn(n)
    with emugpu.torch.emulate():
        got = torch.addmm(bias, a, b)
    assert torch.equal(got, torch.addmm(bias, a, b))


@pytest.mark.usefixtures("grad_mode")
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: torch.nn.Conv1d(4, 6, 3, dilation=2, padding="same"), (2, 4, 11)),
        (lambda: torch.nn.Conv2d(4, 6, (3, 2), stride=2, padding=1, groups=2), (2, 4, 9, 8)),
        (lambda: torch.nn.Conv2d(4, 6, 3, bias=False), (4, 9, 8)),
        (lambda: torch.nn.Conv3d(4, 6, 2, padding=1, padding_mode="reflect"), (2, 4, 3, 4, 5)),
    ],
)
def test_convolutions(layer, shape):
    layer, x = layer(), torch.randn(shape)
    expected = layer(x)
    with emugpu.torch.emulate() as report:
        got = layer(x)
    torch.testing.assert_close(got, expected, check_stride=True)
    assert [(x.op, x.calls) for x in report.layers] == [("convolution", 1)]
    assert 0 < report.layers[0].relative_error < 1e-6


def test_a_convolution_has_the_gemms_bits_and_keeps_channels_last():
    x, w = randn(2, 8, 6, 6).to(memory_format=torch.channels_last), randn(5, 8, 3, 3)
    with emugpu.torch.emulate():
        got = F.conv2d(x, w)
    columns = array(F.unfold(x, 3).mT.reshape(32, 72))
    expected = oracle.matmul(columns, array(w).reshape(5, 72).T)
    oracle.assert_same_bits(array(got.permute(0, 2, 3, 1)).reshape(32, 5), expected)
    assert got.stride() == F.conv2d(x, w).stride()


@pytest.mark.usefixtures("grad_mode")
@pytest.mark.parametrize(
    ("call", "op", "reason"),
    [
        (lambda x: x.double() @ x.double(), "mm", "float64"),
        (lambda x: x.long() @ x.long(), "mm", "int64"),
        (lambda x: x.cfloat() @ x.cfloat(), "mm", "complex64"),
        (lambda x: torch.mm(x.to_sparse(), x), "mm", "sparse"),
        (lambda x: torch.addbmm(x, x[None], x[None]), "addbmm", "no counterpart"),
        (lambda x: F.bilinear(x, x, x[None]), "_trilinear", "no counterpart"),
        (lambda x: F.conv_transpose1d(x[None], x[:, None]), "convolution", "transposed"),
    ],
)
def test_what_is_not_intercepted_runs_as_usual_and_is_reported(call, op, reason):
    x = torch.randn(4, 4)
    with emugpu.torch.emulate() as report:
        got = call(x)
    assert torch.equal(got, call(x))
    [missed] = report.missed
    assert (missed.op, missed.calls) == (op, 1)
    assert reason in missed.reason
    assert f"not intercepted: 1 x {op}" in str(report)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: torch.mm(x, x),
        lambda x: torch.mm(x[None], x.T),
        lambda x: torch.mm(x, x.T.half()),
        lambda x: torch.bmm(x[None], x.T.expand(2, 4, 3)),
        lambda x: torch.addmm(x[0], x, x.T),
        lambda x: torch.addmm(x[0], x, x.T, beta=0),
        lambda x: x[0, :3].addmm_(x, x.T),
        lambda x: F.conv1d(x[None], x[None, :2]),
    ],
)
def test_a_malformed_call_gets_pytorchs_own_error(call):
    with pytest.raises(RuntimeError) as usual:
        call(torch.ones(3, 4))
    with emugpu.torch.emulate(), pytest.raises(RuntimeError) as emulated:
        call(torch.ones(3, 4))
    assert str(emulated.value) == str(usual.value)


@pytest.mark.parametrize("choice", ["device", "backend", "impl"])
def test_an_unknown_choice_fails_on_entry(choice):
    with pytest.raises(emugpu.InvalidProblem, match="nope"):
        emugpu.torch.emulate(**{choice: "nope"}).__enter__()
