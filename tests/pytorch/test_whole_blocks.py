"""What `emulate` does with the operators that are not products, and what its report says."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import emugpu

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


@pytest.fixture
def x():
    return torch.randn(3, 1500)


def on_h100(function, *args, **options):
    with emugpu.torch.emulate("h100", **options) as report:
        return function(*args), report


def test_a_block_of_measured_operators_is_exact(x):
    _, report = on_h100(lambda: (x.softmax(-1) * 3).sum(-1).argmax() + 1)
    assert [(each.op, each.calls) for each in report.operators] == [
        *(("_softmax", 1), ("mul", 1), ("sum", 1))
    ]
    assert report.exact
    assert report.to_json()["exact"] is True
    assert str(report).endswith("exact: every operator has the bits measured on h100")


def test_products_alone_leave_the_rest_to_pytorch(x):
    got, report = on_h100(x.softmax, -1, operators="products", strict=True)
    assert torch.equal(got, x.softmax(-1))
    assert not torch.equal(got, on_h100(x.softmax, -1)[0])
    assert (report.exact, report.missed, report.operators) == (False, [], [])


def test_another_nvidia_card_is_assumed_and_an_intel_one_has_only_products(x):
    with emugpu.torch.emulate("a100") as report:
        got = x.softmax(-1)
    assert torch.equal(got, on_h100(x.softmax, -1)[0])
    assert ([each.evidence.level for each in report.operators], report.exact) == (
        ["assumed"],
        False,
    )
    with emugpu.torch.emulate("arc-b580", strict=True) as report:
        got = x.atan()
    assert torch.equal(got, x.atan())
    assert not report.exact


def test_a_misspelt_choice_is_refused():
    with pytest.raises(emugpu.InvalidProblem, match="operators is 'al'"):
        on_h100(print, operators="al")


@pytest.mark.parametrize(
    ("call", "op"),
    [
        (torch.atan, "atan"),
        (lambda x: x % 2.5, "remainder"),
        (lambda x: x.double().exp(), "exp"),
        (lambda x: x.double().abs().sqrt(), "sqrt"),
        (lambda x: x.long().median(-1)[1], "median"),
        (lambda _: torch.linspace(4.3, -3, 50, dtype=torch.int64), "linspace"),
        (lambda x: torch._foreach_atan([x])[0], "atan"),
        (lambda x: x.clone().tan_(), "tan_"),
        (lambda x: F.group_norm(x, 3), "native_group_norm"),
        (lambda x: torch.randint_like(x, 9, dtype=torch.int64), "random_"),
    ],
)
def test_an_unknown_operator_runs_as_usual_and_is_listed(x, call, op):
    torch.manual_seed(1)
    expected = call(x)
    torch.manual_seed(1)
    got, report = on_h100(call, x)
    assert torch.equal(got, expected)
    assert ([each.op for each in report.missed], report.exact) == ([op], False)
    with pytest.raises(emugpu.Unsupported, match=op):
        on_h100(call, x, strict=True)


@pytest.mark.parametrize(
    "write",
    [
        lambda index, values: torch.zeros(4, 2).index_put_((index,), values),
        lambda index, values: torch.zeros(4, 2).index_copy(0, index, values),
        lambda index, values: torch.zeros(4, 2).scatter_(0, index[:, None], values),
    ],
)
def test_writes_that_collide_vary_on_the_gpu(write):
    values = torch.tensor([[1.0, 1], [1, 1], [2, 2], [torch.nan, 0]])
    assert on_h100(write, torch.tensor([0, 0, 1, 2]), values)[1].exact
    report = on_h100(write, torch.tensor([0, 1, 1, 2]), values)[1]
    assert "varies on the GPU" in str(report)
    assert not report.exact


@pytest.mark.parametrize("values", [[torch.nan, 1.0], [1.0, torch.nan], [0.0, -0.0], [1, 2]])
def test_any_two_different_values_collide(values):
    values, twice = torch.tensor(values), torch.tensor([0, 0])
    assert not on_h100(torch.zeros_like(values).put_, twice, values)[1].exact
    assert not on_h100(values[0].clone().index_copy, 0, twice, values)[1].exact


def test_the_indices_of_a_write_may_be_a_view_of_its_target():
    table = torch.tensor([[0, 5], [1, 6], [2, 7]])
    on_h100(table.scatter_, 0, table[:, :1], torch.tensor([[10], [20], [30]]), strict=True)
    assert table.tolist() == [[10, 5], [20, 6], [30, 7]]


def test_attention_that_no_gpu_confirmed_is_not_exact():
    wide = torch.randn(1, 2, 40, 64).bfloat16()
    aligned, unaligned, values = wide[..., 8:40], wide[..., 1:33], wide[..., :32].clone()
    attend = F.scaled_dot_product_attention
    assert on_h100(attend, aligned, aligned, values)[1].exact
    assert not on_h100(attend, unaligned, unaligned, values)[1].exact
    assert not on_h100(lambda: [attend(x, x, values) for x in (aligned, unaligned)])[1].exact
    values[0, 0, 30, 0] = torch.nan
    assert not on_h100(attend, aligned, aligned, values)[1].exact
    with emugpu.torch.emulate("a100") as report:
        attend(aligned, aligned, aligned)
    assert report.layers[0].impl == "flash"


def test_an_empty_product_rounds_beta_to_the_type():
    addend, nothing = torch.randn(40, 40).bfloat16(), torch.ones(40, 0).bfloat16()
    got = on_h100(lambda: torch.addmm(addend, nothing, nothing.T, beta=0.2))[0]
    assert torch.equal(got, addend * torch.full_like(addend, 0.2))


def test_a_tracer_sees_a_norm_that_has_run_before(x):
    from torch.fx.experimental.proxy_tensor import make_fx

    def twice(x):
        return F.rms_norm(F.rms_norm(x, [1500]), [1500])

    torch.testing.assert_close(on_h100(make_fx(twice), x)[0](x), twice(x))


def test_printing_and_comparing_tensors_miss_nothing(x):
    def inspect():
        torch.testing.assert_close(x, x + 1e-7)
        return str(x), str(x.bfloat16())

    assert on_h100(inspect, strict=True)[0] == inspect()


def test_in_place_and_out_forms_have_the_same_bits(x):
    def forms():
        out = torch.empty(0)
        assert torch.exp(x, out=out) is out
        sums = torch.sum(x, [1], out=torch.empty(3))
        return x.exp(), out, x.clone().exp_(), x.sum(1), sums

    (plain, out, in_place, plain_sums, sums), report = on_h100(forms)
    assert not torch.equal(plain, x.exp())
    assert torch.equal(plain, out)
    assert torch.equal(plain, in_place)
    assert torch.equal(plain_sums, sums)
    assert report.exact


def test_a_repeated_call_still_gets_pytorchs_errors(x):
    with emugpu.torch.emulate("h100"):
        F.cross_entropy(x, torch.tensor([0, 1, 2]))
        with pytest.raises(IndexError, match="out of bounds"):
            F.cross_entropy(x, torch.tensor([0, 1, 1500]))


def test_scalars_that_compare_equal_are_not_confused():
    one, counts = torch.ones(2), torch.ones(2, dtype=torch.int64)
    with emugpu.torch.emulate("h100"):
        assert [bool((one * zero).signbit().all()) for zero in (0.0, -0.0)] == [False, True]
        assert [(counts * two).dtype for two in (2, 2.0)] == [torch.int64, torch.float32]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: F.rms_norm(x, [1500]),
        lambda x: F.layer_norm(x, [1500]),
        lambda x: x.half().softmax(-1, torch.float32),
        lambda x: F.silu(x).var(-1),
    ],
)
def test_gradients_work_and_are_not_exact(x, call):
    def result_and_gradient():
        result = call(x)
        return result, torch.autograd.grad(result.square().sum() + result[0].sum(), x)[0]

    with torch.inference_mode():
        inferred = on_h100(call, x)[0]
    x.requires_grad_()
    (result, gradient), report = on_h100(result_and_gradient)
    assert torch.equal(result, inferred)
    torch.testing.assert_close(gradient, result_and_gradient()[1], atol=1e-4, rtol=1e-2)
    assert not report.exact
    assert "gradients are not exact" in str(report)


def test_other_threads_outer_blocks_and_later_code_are_untouched(x):
    usual, emulated = x.exp(), on_h100(x.exp)[0]
    with ThreadPoolExecutor() as pool, emugpu.torch.emulate("h100"):
        assert torch.equal(pool.submit(x.exp).result(), usual)
        assert torch.equal(on_h100(x.exp, operators="products")[0], usual)
        assert torch.equal(x.exp(), emulated)
    assert torch.equal(x.exp(), usual)


@pytest.mark.parametrize("module", [nn.GRU(4, 4), nn.LSTMCell(4, 4)])
def test_a_module_that_a_gpu_fuses_is_not_exact(module):
    with torch.no_grad():
        _, report = on_h100(module, torch.ones(2, 4))
    assert "fused kernels of its own" in str(report)
    assert not report.exact


@pytest.mark.parametrize(
    "transform",
    [
        torch.vmap,
        lambda f: torch.func.grad(lambda x: f(x).square().sum()),
        lambda f: lambda x: torch.func.jvp(f, (x,), (x,))[1],
        torch.func.functionalize,
        lambda f: lambda x: torch.cond(x.sum() > 0, f, f, (x,)),
        lambda f: (
            lambda x: torch.fx.experimental.proxy_tensor.make_fx(f, tracing_mode="symbolic")(x)(x)
        ),
    ],
)
@pytest.mark.slow
def test_transforms_work_inside(x, transform):
    def function(x):
        return F.rms_norm(F.gelu(x * 2 + 1), [1500]).log_softmax(-1) / 3

    torch.testing.assert_close(
        on_h100(transform(function), x)[0], transform(function)(x), atol=1e-3, rtol=1e-3
    )


def test_a_users_operator_keeps_its_own_kernels(x):
    @torch.library.custom_op("emugpu_tests::own_exp", mutates_args=())
    def own(x: torch.Tensor) -> torch.Tensor:
        assert not x.is_meta
        return x.exp()

    own.register_fake(torch.empty_like)
    assert on_h100(own, x.to("meta"))[0].is_meta
    assert torch.equal(on_h100(own, x)[0], on_h100(x.exp)[0])
