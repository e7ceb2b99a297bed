"""What runs outside `emulate` runs inside it, and only the products differ."""

import copy
import dataclasses
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import emugpu

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def calls(report):
    return sum(layer.calls for layer in report.layers)


def test_parameters_and_modules_are_ordinary():
    x = torch.randn(4, 3)
    with emugpu.torch.emulate() as report:
        layer = nn.Linear(3, 2, bias=False)
        layer.weight.data.mul_(2)
        torch.save(layer.state_dict(), io.BytesIO())
        twins = [copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))]
        results = [x @ layer.weight.data.T, *(twin(x) for twin in twins)]
    assert calls(report) == 3
    for result in results:
        torch.testing.assert_close(result, layer(x))


def test_a_module_that_cannot_be_hashed():
    @dataclasses.dataclass
    class Square(nn.Module):
        size: int

        def __post_init__(self):
            super().__init__()

        def forward(self, x):
            return x @ x

    with emugpu.torch.emulate() as report:
        Square(3)(torch.ones(3, 3))
    assert report.layers[0].name == "Square"


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_autocast_keeps_its_types(mode):
    x = torch.ones(1, 2, 4, 4)
    with emugpu.torch.emulate() as report, torch.autocast("cpu", torch.bfloat16), mode():
        results = [torch.einsum("ab,bc", x[0, 0], x[0, 0]), F.scaled_dot_product_attention(x, x, x)]
    assert {result.dtype for result in results} == {torch.bfloat16}
    assert {layer.dtype for layer in report.layers} == {"bf16"}


def test_higher_order_operators_and_transforms():
    x = torch.randn(3, 3)
    with emugpu.torch.emulate(strict=True) as report:
        chosen = torch.cond(torch.tensor(True), lambda t: t @ t, lambda t: t + 1, (x,))
        assert calls(report) == 1
        mapped = torch.vmap(lambda row: row @ x)(x)
        gradient = torch.func.grad(lambda t: (t @ x).sum())(x)
    torch.testing.assert_close([chosen, mapped], [x @ x] * 2)
    torch.testing.assert_close(gradient, torch.ones(3, 3) @ x.T)
    assert calls(report) == 4


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(300, 8)

    def forward(self, x):
        q = self.project(x)
        return F.scaled_dot_product_attention(q, q, q).relu()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "transform",
    [
        lambda model, x: torch.compile(model),
        lambda model, x: torch.compile(model, fullgraph=True),
        lambda model, x: torch.export.export(model, (x,)).module(),
        lambda model, x: torch.export.export(model, (x,), strict=True).module(),
        lambda model, x: torch.fx.symbolic_trace(model),
    ],
)
def test_a_transformed_model_has_the_same_bits(transform):
    model, x = Block().half(), torch.randn(1, 2, 1, 300).half()
    with emugpu.torch.emulate():
        expected = model(x)
    with emugpu.torch.emulate(strict=True) as report:
        transformed = transform(model, x)
        assert not report.layers
        assert torch.equal(transformed(x), expected)
    assert calls(report) == 3
    assert not torch.equal(model(x), expected)


@pytest.fixture
def idle_thread():
    """While it exists, the bridge's kernels stay after a block."""
    with ThreadPoolExecutor() as pool:
        pool.submit(int).result()
        yield


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "transform",
    [
        lambda model, x: model,
        pytest.param(lambda model, x: torch.jit.trace(model, x), marks=pytest.mark.slow),
        pytest.param(
            lambda model, x: torch.compile(model, backend="aot_eager"), marks=pytest.mark.slow
        ),
        pytest.param(
            lambda model, x: torch.export.export(model, (x,)).module(), marks=pytest.mark.slow
        ),
    ],
)
def test_kernels_that_stay_change_nothing(idle_thread, transform):
    torch.manual_seed(0)
    model, x = Block().half(), torch.randn(1, 2, 3, 300).half()
    expected = model(x)
    with emugpu.torch.emulate():
        assert not torch.equal(model(x), expected)
    assert torch.equal(transform(model, x)(x), expected)


@pytest.mark.parametrize("inside", [False, True])
def test_another_mode_still_sees_the_products(inside):
    from torch.utils.flop_counter import FlopCounterMode

    counter, block = FlopCounterMode(display=False), emugpu.torch.emulate()
    first, second = (block, counter) if inside else (counter, block)
    with first as one, second as other:
        torch.ones(2, 3) @ torch.ones(3, 5)
    assert counter.get_total_flops() == 2 * 2 * 3 * 5
    assert calls(one if inside else other) == 1


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d])
def test_a_convolution_has_pytorchs_layout(layout, batch):
    x, w = torch.ones(batch, 3, 4, 4, 4).to(memory_format=layout), torch.ones(4, 3, 2, 2, 2)
    with emugpu.torch.emulate():
        got = F.conv3d(x, w)
    torch.testing.assert_close(got, F.conv3d(x, w), check_stride=True)


def test_an_alpha_of_zero_leaves_the_product_out():
    addend, left, right = torch.arange(3.0), torch.full((2, 5), torch.nan), torch.ones(5, 3)
    with emugpu.torch.emulate(strict=True):
        assert torch.equal(torch.addmm(addend, left, right, alpha=0), addend.expand(2, 3))


def attention_in_float64(q, k, v, mask):
    return (q.double() @ k.double().mT / q.shape[-1] ** 0.5 + mask).softmax(-1) @ v.double()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_attention_has_f32_scores_and_takes_an_f32_mask(dtype):
    q, v = torch.full((1, 1, 3, 64), 200.0).to(dtype), torch.randn(1, 1, 3, 64).to(dtype)
    mask = torch.tensor([0.0, 1, -2])  # beside scores of 320,000, which 16 bits cannot resolve
    with emugpu.torch.emulate():
        got = F.scaled_dot_product_attention(q, q, v, mask)
    assert got.dtype == dtype
    torch.testing.assert_close(got.double(), attention_in_float64(q, q, v, mask), atol=0.02, rtol=0)


def test_attention_gives_zeros_for_a_fully_masked_row():
    q, mask = torch.randn(1, 1, 2, 4), torch.tensor([[True, True], [False, False]])
    with emugpu.torch.emulate():
        got = F.scaled_dot_product_attention(q, q, q, mask)
    torch.testing.assert_close(got, F.scaled_dot_product_attention(q, q, q, mask))


def test_strict_makes_a_missed_product_an_error():
    x = torch.ones(2, 2).double()
    with pytest.raises(emugpu.Unsupported, match=r"addmm in Linear .*float64"):  # noqa: SIM117
        with emugpu.torch.emulate(strict=True):
            nn.Linear(2, 2).double()(x)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_meta_tensors_get_the_same_report_without_data(mode):
    def report_on(place):
        layers = [nn.Conv1d(2, 4, 3), nn.Linear(8, 16), nn.TransformerEncoderLayer(16, 2, 24)]
        model = nn.Sequential(*layers).eval().to(place, torch.float16)
        with mode(), emugpu.torch.emulate(compare=False, strict=True) as report:
            assert model(torch.ones(2, 2, 10).to(place, torch.float16)).shape == (2, 4, 16)
        return report

    assert report_on("meta").layers == report_on("cpu").layers


@pytest.mark.parametrize("kernels_stay", [False, True])
def test_a_users_own_operator_may_be_defined_again(request, kernels_stay):
    if kernels_stay:
        request.getfixturevalue("idle_thread")
    for factor in (2, 3):

        @torch.library.custom_op("emugpu_tests::own_mm", mutates_args=())
        def own(x: torch.Tensor) -> torch.Tensor:
            return x * factor  # noqa: B023

        with emugpu.torch.emulate() as report:
            assert own(torch.ones(1)).item() == factor
        assert [missed.op for missed in report.missed] == ["emugpu_tests.own_mm"]
        assert own(torch.ones(1)).item() == factor
