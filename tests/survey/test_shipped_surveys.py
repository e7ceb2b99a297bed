"""The surveys of the H100 and the H200: their records, their tables and their plans."""

import json
from functools import cache

import numpy as np
import pytest
from oracle import assert_same_bits
from seeds import seeds

import emugpu
from emugpu import TensorDesc
from emugpu.devices.architecture import DATA
from emugpu.devices.survey import SHIPPED, survey_json, survey_of
from emugpu.devices.survey_grid import is_on_grid
from emugpu.devices.survey_shape import (
    FEATURES,
    Shape,
    dense_pitches,
    features,
    input_type,
    output_type,
)
from emugpu.tools.survey.fit import FORMS, fit_form, labels_of
from emugpu.tools.survey.record import read_record
from emugpu.tools.survey.shapes import as_shape
from recorder.fit_surveys import RECORDS

slow = pytest.mark.slow


@cache
def recorded(card):
    record = read_record(RECORDS / f"{card}.survey")
    return record, labels_of(record)


def plan_of(shape, card, **options):
    _, layout, has_bias, batch, m, k, n = shape
    src = TensorDesc((batch, m, k), input_type(shape), tag="abc" if layout[0] == "k" else "acb")
    weights = TensorDesc((batch, k, n), input_type(shape), tag="acb" if layout[1] == "k" else "abc")
    options |= {"bias": TensorDesc((n,), output_type(shape)) if has_bias else None}
    options |= {"fpmath": "tf32" if shape.type == "tf32" else None, "dtype": output_type(shape)}
    return emugpu.plan(src, weights, device=card, **options)


@pytest.mark.parametrize("card", SHIPPED)
def test_a_table_is_stored_as_it_is_written(card):
    text = (DATA / "cublas" / f"{card}.json").read_text("utf-8")
    assert text == f"{json.dumps(survey_json(survey_of(card)), indent=1)}\n"


@slow
@pytest.mark.parametrize("seed", seeds(0, 2 * len(FORMS)))
def test_a_record_gives_its_table_byte_for_byte(seed):
    card = SHIPPED[seed // len(FORMS)]
    (record, labels), survey = recorded(card), survey_of(card)
    form, _ = fit_form(record, labels, *FORMS[seed % len(FORMS)])
    assert form in survey.forms
    assert (labels.kernels, record.design.listed) == (survey.kernels, survey.listed)


@slow
@pytest.mark.parametrize("card", SHIPPED)
def test_a_plan_that_is_called_measured_has_the_recorded_kernel(card, rng):
    record, _ = recorded(card)
    (table, is_held_out), choices, measured = record.design.shapes, list(record.choices), 0
    for row in np.append(
        rng.choice(len(table), 3000), rng.choice(np.flatnonzero(is_held_out), 3000)
    ):
        shape, (kernel, parts) = as_shape(table[row].tolist()), choices[record.numbers[row]]
        plan = plan_of(shape, card)
        if plan.evidence.level == "measured":
            measured += 1
            assert plan.library_kernel == kernel, shape
            assert (f"with {parts} split-K" in plan.why) == (parts > 1), shape
        else:
            assert not is_on_grid(shape) or "is not known" in plan.evidence.notes[0], shape
    assert measured > 1500


@pytest.mark.parametrize(
    ("shape", "kernel", "level"),
    [
        (Shape("f32", "kk", False, 1, 1, 4096, 4096), "gemv2T 128x16x4", "measured"),
        (Shape("bf16", "k-", False, 32, 1, 101, 128), "gemvNSP 32x", "measured"),
        (Shape("f16", "--", False, 1, 1000, 776, 24), "nvjet", "measured"),
        (Shape("bf16", "kk", False, 1, 93, 8192, 2048), "nvjet", "measured"),
        (Shape("f16", "k-", False, 9, 300, 300, 64), "cutlass", "measured"),
        (Shape("tf32", "k-", False, 1, 409, 1536, 2560), "segment_k_on", "assumed"),
    ],
)
def test_the_plan_names_the_kernel(shape, kernel, level):
    plan = plan_of(shape, "h100")
    assert kernel in plan.library_kernel
    assert plan.evidence.level == level
    assert level == "measured" or any(kernel in note for note in plan.evidence.notes)


@pytest.mark.parametrize("seed", seeds(12, 100))
def test_a_plans_own_strategy_and_every_back_end_give_its_bits(seed, backend):
    rng = np.random.default_rng(seed)
    type_ = ("f32", "tf32", "f16", "bf16")[seed % 4]
    m, k, n = (int(2 ** rng.uniform(0, most)) for most in (5, 12, 7))
    shape = Shape(type_, "kk", bool(rng.integers(2)), 1, m, k, n)
    src, weights, bias = (
        rng.standard_normal(size).astype(input_type(shape).numpy) for size in ((m, k), (n, k), n)
    )
    options = {"device": "h100", "bias": bias if shape.has_bias else None}
    options["fpmath"] = "tf32" if type_ == "tf32" else None
    expected = emugpu.matmul(src, weights.T, **options)
    options |= {"strategy": emugpu.plan(src, weights.T, **options).strategy, "check": True}
    options = options if backend == "emulator" else options | {"strategy": None, "check": False}
    assert_same_bits(emugpu.matmul(src, weights.T, backend=backend, **options), expected)


def test_the_features_that_stored_trees_refer_to_keep_their_places():
    shape = Shape("bf16", "k-", True, 3, 100, 36, 520)
    found = features(shape, dense_pitches(shape))
    assert len(found) == len(FEATURES)
    assert found[:10] == [204, 54, 60, 51, 30, 27, 15, 9, 15, 351]
    assert found[10:20] == [189, 108, 27, 18, 102, 195, 105, 135, 81, 54]
    assert found[20:37] == [100, 520, 36, 3, 1560, 2437, 85, 4, 8, 8, 16, 16, True, True, 4, 4, 8]


@pytest.mark.parametrize(
    ("src", "strides", "weights", "level"),
    [
        ((2, 4, 1024), (4096, 1024, 1), (1024, 768), "measured"),
        ((2, 4, 1024), (1024, 2048, 1), (1024, 768), "predicted"),  # PyTorch does not stack it
        ((2, 4, 1024), (4096, 1, 4), (1024, 768), "predicted"),
        ((2, 6, 1, 64), (384, 64, 64, 1), (2, 6, 64, 301), "measured"),
        ((2, 6, 1, 64), (64, 128, 64, 1), (2, 6, 64, 301), "predicted"),
        ((1, 6, 1, 64), (384, 64, 64, 1), (2, 6, 64, 301), "predicted"),
        ((6, 77, 64), (64, 384, 1), (6, 64, 77), "measured"),  # interleaved heads
        ((6, 77, 64), (9856, 128, 2), (6, 64, 77), "predicted"),
        ((1, 1024), (1025, 1), (1024, 768), "measured"),  # PyTorch resets the pitch of one row
    ],
)
def test_only_the_surveyed_call_is_measured(src, strides, weights, level):
    tag = {2: "ba", 3: "acb", 4: "abdc"}[len(weights)]
    operands = TensorDesc(src, "f32", strides), TensorDesc(weights, "f32", tag=tag)
    assert emugpu.plan(*operands, device="h100").evidence.level == level


@pytest.mark.parametrize("card", SHIPPED)
@pytest.mark.parametrize("type_", ["f32", "tf32"])
def test_a_batch_unlike_the_surveyed_ones_is_not_split_like_one_matrix(card, type_):
    plan = plan_of(Shape(type_, "k-", False, 4, 2, 4096, 768), card)
    assert plan.strategy.split == "none"


def test_f32_accumulation_keeps_no_partial_sum_in_16_bits():
    shape = Shape("f16", "kk", False, 1, 16, 4096, 10)
    usual, wide = (plan_of(shape, "h100", accumulate=each) for each in (None, "f32"))
    assert [x.arithmetic.reduction.levels[0].stored_as for x in (usual, wide)] == ["f16", None]
