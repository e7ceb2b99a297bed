"""`emugpu.probe` on functions whose arithmetic it is not told."""

import itertools
import json
from dataclasses import asdict
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from oracle import assert_same_bits, fma
from oracle.units import unit_chain

import emugpu
from emugpu.cli.main import main
from emugpu.devices.files import device_json, presets
from emugpu.devices.units import UNITS, Adder

slow = pytest.mark.slow
ONE_PRESET_OF = {
    each.unit: name for name, each in presets().items() if each.library != "onednn-2.3"
}
INSTRUCTIONS = [
    pytest.param(unit, *key, marks=[slow] * (key != ("f16", "f32")), id=f"{unit}-{key[0]}-{key[1]}")
    for unit, adders in UNITS.items()
    for key in adders
]


def product(**options):
    return lambda a, b: emugpu.matmul(a, b, **options)


def assert_reproduces(found, function, shape, type_, rng):
    assert found.explained, found.reason
    assert found.calls < 200
    a, b = (rng.standard_normal(each).astype(type_) for each in (shape[:2], shape[1:]))
    expected = function(a, b)
    assert_same_bits(emugpu.matmul(a, b, dtype=expected.dtype, device=found.device), expected)


@pytest.mark.parametrize(("unit", "factors", "sums"), INSTRUCTIONS)
def test_every_presets_unit_is_recovered_blind(unit, factors, sums):
    def function(a, b):
        start = np.zeros((len(a), b.shape[1]), np.float16 if sums == "f16" else np.float32)
        return emugpu.mma(a, b, start, device=ONE_PRESET_OF[unit])

    found = emugpu.probe(function, 8, 128, 64, factors.replace("tf32", "f32"))
    assert found.explained
    expected = asdict(UNITS[unit][factors, sums])
    if sums == "f32" and factors not in ("bf16", "tf32"):  # no product is small enough to show it
        expected["least_exponent"] = found.unit.least_exponent
    assert asdict(found.unit) == expected


@pytest.mark.parametrize(
    "adder", [Adder(8, 26, "floor", "joint", "nearest"), Adder(32, 22, "zero", "late", "zero")]
)
def test_a_unit_that_no_preset_has(adder, rng):
    def function(a, b):
        return unit_chain(a.astype("f4"), b.astype("f4"), 0, adder, ("f16", "f16"))

    found = emugpu.probe(function, 4, 96, 64, np.float16)
    assert found.unit == adder
    assert_reproduces(found, function, (4, 96, 64), np.float16, rng)


@pytest.mark.parametrize(
    ("type_", "parts", "chunk"),
    [
        (ml_dtypes.bfloat16, 3, 448),
        (np.float32, 5, 8),
        pytest.param(np.float16, 4, 64, marks=slow),
        pytest.param(ml_dtypes.float8_e4m3fn, 3, 512, marks=slow),
    ],
)
def test_splits_even_through_a_narrow_result(type_, parts, chunk, rng):
    strategy = emugpu.Strategy(split_k=parts, split_chunk=chunk)
    function = product(device="h100", strategy=strategy)
    assert_reproduces(
        emugpu.probe(function, 3, 1280, 128, type_), function, (3, 1280, 128), type_, rng
    )


def chain(a, b):
    total = np.zeros((len(a), b.shape[1]), np.float32)
    for term in range(len(b)):
        total = fma(a[:, term, None], b[term], total, np.float32)
    return total


def tree(a, b):
    sums = [chain(a[:, lane::8], b[lane::8]) for lane in range(8)]
    for half in (4, 2, 1):
        sums = [sums[lane] + sums[lane + half] for lane in range(half)]
    return sums[0]


def uneven(a, b):
    return sum(chain(a[:, i:j], b[i:j]) for i, j in itertools.pairwise((0, 32, 64, 85, 100)))


def narrowed(a, b):
    return chain(*(each.astype(ml_dtypes.bfloat16).astype(np.float32) for each in (a, b)))


def unfused(a, b):
    return np.cumsum(a[:, :, None] * b, axis=1)[:, -1]


@pytest.mark.parametrize("function", [chain, tree, uneven, narrowed, unfused])
def test_orders_written_in_numpy_and_their_device_file(function, rng, tmp_path):
    found = emugpu.probe(function, 96, 100, 2, np.float32)
    assert_reproduces(found, function, (96, 100, 2), np.float32, rng)
    (tmp_path / "found.json").write_text(json.dumps(device_json(found.device)))
    a, b = rng.standard_normal((96, 100), np.float32), rng.standard_normal((100, 2), np.float32)
    assert_same_bits(emugpu.matmul(a, b, device=tmp_path / "found.json"), function(a, b))
    assert emugpu.plan(a, b, device=found.device).evidence.level == "measured"
    assert emugpu.plan(a[:5], b, device=found.device).impl != "probed"


def test_a_bias_and_a_batch():
    def rounded_first(a, b, bias):
        return emugpu.matmul(a, b, device="a100") + bias

    found = emugpu.probe(rounded_first, 8, 64, 64, np.float16, bias=True)
    assert (found.explained, found.order.bias) == (True, "after_rounding")
    assert emugpu.probe(product(device="v100"), 8, 64, 64, np.float16, batch=3).order.batch == 3


def one_output_off(a, b):
    result = chain(a, b)
    result[-1, -1] = np.nextafter(result[-1, -1], np.float32(np.inf))
    return result


@pytest.mark.parametrize(
    "function",
    [
        one_output_off,
        lambda a, b: (a.astype(np.float64) @ b).astype(np.float32),
        lambda a, b: chain(a[:, ::-1], b[::-1]),
        lambda a, b: np.zeros((len(a), b.shape[1]), np.float32),
    ],
)
def test_what_it_cannot_reproduce_is_not_explained(function):
    found = emugpu.probe(function, 4, 24, 48, np.float32)
    assert (found.explained, found.device, found.varies) == (False, None, False)
    assert str(found) == f"not explained: {found.reason}"
    assert found.calls < 200


def test_results_that_vary_are_reported(rng):
    def racing(a, b):
        order = rng.permutation(len(b))
        return chain(a[:, order], b[order])

    found = emugpu.probe(racing, 8, 32, 8, np.float32)
    assert (found.varies, found.explained) == (True, False)
    assert "vary" in str(found)


def test_a_device_that_has_the_bits_already_explains_stream_k():
    found = emugpu.probe(product(device="arc-b580"), 1, 4096, 512, np.float32, device="arc-b580")
    assert (found.explained, found.foreseen, found.order) == (True, True, None)


def test_a_function_may_spoil_its_arguments():
    def spoiling(a, b):
        result = chain(a, b)
        a[:], b[:] = 0, 0
        return result

    assert emugpu.probe(spoiling, 8, 8, 32, np.float32).explained


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((None, 4, 4, 4, "f32"), "function is None"),
        ((chain, 0, 4, 4, "f32"), "m is 0"),
        ((chain, 4, 4, 4, "u4"), "dtype is u4"),
        ((chain, 2**20, 2**20, 1, "f32"), "smaller"),
        ((lambda a, b: a, 4, 5, 6, "f32"), r"shape \(4, 5\); expected \(4, 6\)"),
        ((lambda a, b: a.astype(float) @ b, 4, 4, 4, "f32"), "result is float64"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(emugpu.InvalidProblem, match=message):
        emugpu.probe(*arguments)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(["probe", *arguments])
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def _torch_is_an_a100(monkeypatch):
    """Whatever the CPU's own BLAS does, the command then meets a known order."""
    from emugpu.tools.probe import pytorch

    def on_an_a100(left, right, bias, problem):
        split = emugpu.Strategy(split_k=2)
        result = emugpu.matmul(left, right, bias=bias, device="a100", strategy=split)
        return pytorch._tensor(result, "cpu", False)

    monkeypatch.setattr(pytorch, "_product", on_an_a100)


@pytest.mark.usefixtures("_torch_is_an_a100")
def test_the_command_writes_a_device_and_says_what_was_assumed(cli, rng):
    options = [
        "--torch",
        "cpu",
        "--dt",
        "f16",
        "--wtag",
        "ba",
        "--device",
        "arc-b580",
        "-o",
        "found.json",
    ]
    status, out, _ = cli("8x128:128x64", "2x256:256x96", *options)
    assert status == 0
    assert "WRONGLY: gemmstone, kernel" in out
    assert "the matrix unit is in fact Adder(terms=8" in out
    a, w = (rng.standard_normal(each).astype(np.float16) for each in ((2, 256), (96, 256)))
    expected = emugpu.matmul(a, w.T, device="a100", strategy=emugpu.Strategy(split_k=2))
    assert_same_bits(emugpu.matmul(a, w.T, device="found.json"), expected)


@slow
@pytest.mark.usefixtures("_torch_is_an_a100")
def test_the_command_takes_a_model(cli):
    pytest.importorskip("transformers")
    sizes = {"hidden_size": 128, "intermediate_size": 192, "vocab_size": 256}
    Path("config.json").write_text(
        json.dumps({"model_type": "llama", "num_hidden_layers": 1} | sizes)
    )
    status, out, _ = cli("config.json", "--torch", "cpu", "--prompt", "5", "--json")
    problems = json.loads(out)["problems"]
    assert (status, len(problems)) == (0, 7)


def test_pytorchs_own_integers(cli):
    status, out, _ = cli("32x64:64x32", "--torch", "cpu", "--dt", "s8:s8:s32", "--json")
    assert (status, json.loads(out)["problems"][0]["order"]["accumulator"]) == (0, "s32")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--torch tpu", "expected cuda, xpu or cpu"),
        ("--torch cuda:99", "sees no device"),
        ("--torch cpu --attr-post-ops relu", "without its scales and post-ops"),
        ("--torch cpu --dt f16:f16:f32", "no product of these types"),
        ("--torch cpu --prompt 4", "for a MODEL"),
    ],
)
def test_bad_usage_writes_nothing(cli, arguments, message):
    status, _, error = cli("8x8:8x8", "-o", "found.json", *arguments.split())
    assert (status, message in error, list(Path().iterdir())) == (2, True, [])
