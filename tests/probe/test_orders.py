"""What an order in a device file means for calls that were not probed, and which are refused."""

import json
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from oracle import assert_same_bits

import emugpu
from emugpu import Strategy, TensorDesc
from emugpu.devices.orders import MeasuredOrder, SplitKLevel
from emugpu.devices.units import UNITS, Adder
from emugpu.planning.opencl.tensor_cores import tensor_reduction
from emugpu.problem.dtypes import DType

HOPPER = UNITS["hopper"]["f16", DType.F32]
HOPPER_FP8 = UNITS["hopper"]["f8_e4m3", DType.F32]
LARGEST = np.finfo(np.float32).max


def order_of(type_="f32", sizes=(2, 64, 3), **fields):
    m, k, n = sizes
    return {"src": type_, "weights": type_, "dst": "f32", "m": m, "k": k, "n": n} | fields


def device_of(*orders):
    return emugpu.Device("hopper", 528, library="cublas", orders=orders)


def ones(order):
    m, k, n = order["m"], order["k"], order["n"]
    type_ = DType(order["src"]).numpy
    return np.ones((m, k), type_), np.ones((k, n), type_)


@pytest.mark.parametrize("place", ["first", "last", "after_rounding"])
@pytest.mark.parametrize(
    ("options", "result"),
    [
        ({}, 64 + 10),
        ({"scales": {"src": 0.25}}, 16 + 10),
        ({"scales": {"src": 2.0, "weights": np.float32([[0.25] * 3])}}, 32 + 10),
        ({"output_scale": 0.5}, (64 + 10) / 2),
    ],
    ids=["plain", "src", "both", "output"],
)
def test_the_operands_scales_leave_the_bias_alone(place, options, result):
    order = order_of(bias=place)
    options = options | {"bias": np.float32([10] * 3), "device": device_of(order)}
    assert emugpu.plan(*ones(order), **options).impl == "probed"
    assert (emugpu.matmul(*ones(order), **options) == result).all()


def test_an_integer_sum_keeps_the_fraction_of_a_bias():
    order = order_of("s8", bias="first", accumulator="s32")
    options = {"bias": np.float32([0.25] * 3), "dtype": "f32", "device": device_of(order)}
    assert (emugpu.matmul(*ones(order), **options) == 64.25).all()


@pytest.mark.parametrize(
    "narrow",
    [
        {"accumulator": "f16"},
        {"cuts": [{"chunk": 1, "type": "f16"}]},
        {"cuts": [{"chunk": 4000, "stored_as": "bf16"}, {"chunk": 8}]},
        {"factors": "f16", "adder": Adder(4, 25, result_bits=7)},
    ],
    ids=["accumulator", "join", "parts", "unit"],
)
def test_an_order_with_narrow_sums_declines_accumulate_f32(narrow):
    order = order_of("f16", (2, 3001, 3), **narrow)
    options = {"dtype": "f32", "device": device_of(order)}
    assert (emugpu.matmul(*ones(order), **options) != 3001).all()
    assert (emugpu.matmul(*ones(order), **options, accumulate="f32") == 3001).all()
    with pytest.raises(emugpu.Unsupported, match="does not sum in f32"):
        emugpu.plan(*ones(order), **options, accumulate="f32", impl="probed")


FP8 = {"type_": "f8_e4m3", "factors": "f8_e4m3", "adder": HOPPER_FP8}


@pytest.mark.parametrize(
    ("fields", "accumulate", "impl"),
    [
        ({"cuts": [{"chunk": 8}]}, "f32", "probed"),
        (FP8, "f32", "cublas"),
        (FP8 | {"cuts": [{"chunk": 32}]}, "f32", "probed"),
        ({"type_": "s8"}, "s32", "cublas"),
        ({"type_": "s8", "accumulator": "s32"}, "s32", "probed"),
        ({}, "relaxed", "cublas"),
        ({"accumulate": "relaxed"}, "relaxed", "probed"),
    ],
)
def test_which_orders_take_an_accumulate(fields, accumulate, impl):
    order = order_of(**fields)
    plan = emugpu.plan(*ones(order), dtype="f32", device=device_of(order), accumulate=accumulate)
    assert plan.impl == impl


def first(value, k=16):
    return [value] + [0] * (k - 1)


LATE = Adder(8, 28, "floor", "late", "nearest")
CORNERS = {
    "a unit reads 11 bits of a factor": (
        {"factors": "f16", "adder": HOPPER}, first(1 + 2**-10 + 2**-11), first(1), 0, 1 + 2**-10
    ),
    "a product of tiny factors is exact": (
        {"factors": "f16", "adder": HOPPER}, first(2**-30 + 2**-36), first(1), 0, 2**-30 + 2**-36
    ),
    "a tiny factor has its format's least exponent": (
        {"factors": "f8_e4m3", "adder": Adder(4, 8)}, [2**-130, 2**-5], [2**20, 2**-5], 0, 0
    ),
    "products that e4m3 cannot have do not wrap": (
        {"factors": "f8_e4m3", "adder": Adder(32, 25)}, [2 - 2**-10] * 32, [2 - 2**-10] * 32, 1,
        1 + 32 * (2 - 2**-10) ** 2,
    ),
    "a late adder rounds a sum to which it adds nothing": (
        {"factors": "tf32", "adder": replace(LATE, result_bits=3)}, first(0), first(1), 1.1, 1.125
    ),
    "rounding the first sum may overflow": (
        {"factors": "tf32", "adder": replace(LATE, result_bits=3)}, first(1), first(1), LARGEST,
        np.inf,
    ),
    "a long f16 sum holds all below 65536": (
        {"factors": "tf32", "adder": LATE, "accumulator": "f16"}, first(1), first(1), 65530, 65531
    ),
    "a long f16 sum overflows there": (
        {"factors": "tf32", "adder": LATE, "accumulator": "f16"}, first(6), first(1), 65530, np.inf
    ),
    "a multiply-add into f16 rounds once": (
        {"accumulator": "f16"}, [1 + 2**-23], [2**-11 - 2**-34], 1 + 2**-10, 1 + 2**-10
    ),
}  # fmt: skip


@pytest.mark.parametrize(
    "backend", ["emulator", pytest.param("opencl", marks=[pytest.mark.opencl, pytest.mark.slow])]
)
@pytest.mark.parametrize("corner", CORNERS)
def test_corners_that_no_gpu_has(corner, backend, cpu_paths):
    fields, row, column, start, result = CORNERS[corner]
    a, b = np.float32([row] * 6), np.float32([column] * 64).T.copy()
    device = device_of(order_of(sizes=(6, len(row), 64), bias="first", **fields))
    options = {"bias": np.float32([start] * 64), "device": device, "backend": backend}
    for label in cpu_paths(threads=[1]):
        assert_same_bits(emugpu.matmul(a, b, **options), np.full((6, 64), result, "f4"), label)


@pytest.mark.parametrize(("rounding", "is_native"), [("f16", True), ("f32", False)])
def test_tensor_cores_take_only_operands_of_their_format(rounding, is_native):
    order = order_of(rounding=rounding, factors="f16", adder=HOPPER)
    plan = emugpu.plan(*ones(order), device=device_of(order))
    assert (tensor_reduction(plan, "hopper") is not None) == is_native


@pytest.mark.parametrize(
    ("change", "level", "doubt"),
    [
        ({}, "measured", None),
        ({"accumulate": "f32"}, "measured", None),
        ({"output_scale": 2.0}, "assumed", "only the product and its bias"),
        ({"post_ops": [emugpu.Eltwise("relu")]}, "assumed", "only the product and its bias"),
        ({"bias": TensorDesc((2, 3), "f32")}, "predicted", "a value for each column"),
        ({"bias": TensorDesc((3,), ml_dtypes.bfloat16)}, "predicted", "only a bias of f32"),
        ({"weights": TensorDesc((64, 3), "f32", tag="ba")}, "predicted", "names no layout"),
        ({"src": TensorDesc((2, 64), "f32", (65, 1))}, "assumed", "only dense operands"),
        ({"strategy": Strategy(split_k=1)}, "assumed", "split-K replaces"),
    ],
)
def test_only_the_call_that_was_probed_is_measured(change, level, doubt):
    shapes = {"src": (2, 64), "weights": (64, 3), "bias": (3,)}
    call = {name: TensorDesc(shape, "f32") for name, shape in shapes.items()} | change
    device = device_of(order_of(bias="last", cuts=[{"chunk": 16}]))
    plan = emugpu.plan(call.pop("src"), call.pop("weights"), **call, device=device)
    assert plan.impl == "probed"
    assert plan.evidence.level == level
    assert [doubt in note for note in plan.evidence.notes] == [True] * (doubt is not None)


@pytest.mark.parametrize("form", [dict, MeasuredOrder])
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"k": 0}, r"orders\[0\].k is 0"),
        ({"bias": "middle"}, "bias is 'middle'"),
        ({"layout": np.zeros(2)}, "layout is array"),
        ({"factors": "f16"}, "both or neither"),
        ({"factors": "f16", "adder": Adder(64, 25)}, "adder.terms is 64"),
        ({"cuts": (SplitKLevel(chunk=0),)}, "cuts.chunk is 0"),
        ({"cuts": (SplitKLevel(),)}, "expected a chunk"),
        ({"accumulator": "s32"}, "takes integers"),
        ({"type_": "s8", "accumulator": "s32", "rounding": "f16"}, "no rounding"),
    ],
)
def test_a_bad_order_is_refused_in_either_form(form, fields, message):
    with pytest.raises(emugpu.InvalidProblem, match=message):
        device_of(form(**order_of(**fields)))


def test_a_number_will_do_for_flushes():
    order = order_of(factors="tf32", adder={"terms": 4, "fraction_bits": 24, "flushes": 1.0})
    assert (emugpu.matmul(*ones(order), device=device_of(order)) == 64).all()


def test_a_problem_has_one_order_for_each_layout():
    with pytest.raises(
        emugpu.InvalidProblem, match=r"orders\[0\] and orders\[2\] are for the same"
    ):
        device_of(order_of(bias="first"), order_of(), order_of(bias="last"))
    device = device_of(order_of(layout="kk", rounding="f16"), order_of(rounding="bf16"))
    a, b = ones(order_of())
    plans = [emugpu.plan(a, weights, device=device) for weights in (b.T.copy().T, b)]
    assert [plan.arithmetic.src.rounding for plan in plans] == ["f16", "bf16"]


def test_orders_of_format_1_keep_their_meaning(tmp_path):
    integers = order_of("s8", accumulator="s32", rounding="bf16")
    orders = [order_of(rounding="f16"), integers, order_of(rounding="bf16", batch=1)]
    content = {"arch": "gen9", "eu_count": 24, "clock_mhz": 900, "memory_gbs": 30, "cache_kb": 768}
    for version in (1, 2):
        text = json.dumps(content | {"format_version": version, "orders": orders})
        (tmp_path / f"{version}.json").write_text(text)
    options = {"dtype": "f32", "device": tmp_path / "1.json"}
    assert emugpu.plan(*ones(orders[0]), **options).arithmetic.src.rounding == "bf16"
    assert emugpu.plan(*ones(integers), **options).impl == "probed"
    assert (emugpu.matmul(*ones(integers), **options) == 64).all()
    with pytest.raises(emugpu.InvalidProblem, match="no rounding"):
        emugpu.plan(*ones(integers), device=tmp_path / "2.json")


@pytest.mark.parametrize(
    ("src", "pitch", "level"),
    [("s8", 32, "predicted"), ("s8", 17, "assumed"), ("u8", 17, "assumed")],
)
def test_padded_rows_are_predicted_only_if_they_stay_aligned(src, pitch, level):
    device = device_of({"src": src, "weights": "s8", "dst": "f32", "m": 2, "k": 64, "n": 16})
    factors = TensorDesc((2, 64), src), TensorDesc((64, 16), "s8", (pitch, 1))
    evidence = emugpu.plan(*factors, dtype="f32", device=device).evidence
    assert (evidence.level, "were probed" in str(evidence.notes)) == (level, True)
