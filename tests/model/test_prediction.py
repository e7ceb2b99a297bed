"""Laws that every prediction obeys."""

import csv
import math
import pickle
from dataclasses import replace
from pathlib import Path

import pytest

import emugpu
from emugpu import TensorDesc
from emugpu.devices.files import presets
from emugpu.model.kinds import launch_kinds
from emugpu.model.roofline import least_bytes
from emugpu.model.timeline import timeline
from emugpu.planning.prediction import call_of, predict, predict_seconds
from emugpu.planning.retarget import best_tiles, ranked_tiles
from emugpu.planning.strategy_names import strategy_name

RELEASED = [name for name, device in presets().items() if device.library == "onednn-2.3"]
INTEL_PRESETS = [name for name in RELEASED if presets()[name].architecture.native_nocopy]
# Operations per EU and cycle, from the makers' figures.
PEAKS = {
    "gen9": {"f32": 16, "f16": 32, "s8": 8},
    "xe_lp": {"f32": 16, "f16": 32, "s8": 64},
    "hopper": {"f32": 64, "f16": 128, "s8": 2048},
}
with (Path(__file__).parent / "data" / "iris_xe_96.csv").open() as file:
    IRIS_XE_96 = [row for row in csv.DictReader(file) if int(row["size"]) >= 2048]


def plan_for(m, k, n, dtype="f32", batch=1, tags=(None, None), **options):
    src = TensorDesc((batch, m, k), dtype, tag=tags[0])
    return emugpu.plan(src, TensorDesc((batch, k, n), dtype, tag=tags[1]), **options)


@pytest.mark.parametrize("name", RELEASED)
def test_no_prediction_beats_physics_and_its_parts_add_up(name, rng):
    device = presets()[name]
    for _ in range(40):
        m, k, n = (int(2 ** rng.uniform(0, 14)) for _ in range(3))
        dtype = str(rng.choice(["f32", "f16", "s8"]))
        impl = rng.choice([None, None, None, "ref_gemm", "ref_matmul"])
        tags = rng.choice(["abc", "acb"], 2)
        plan = plan_for(m, k, n, dtype, int(rng.choice([1, 1, 7])), tags, device=name, impl=impl)
        prediction = plan.predict()

        per_cycle = PEAKS[device.arch]["f32" if impl == "ref_matmul" else dtype]
        peak = per_cycle * device.eu_count * device.clock_mhz / 1e3
        assert 0 < prediction.gflops < peak
        assert prediction.share_of_peak == pytest.approx(prediction.gflops / peak)
        if least_bytes(plan) > 2048 * device.cache_kb:
            assert least_bytes(plan) / prediction.seconds < device.memory_gbs * 1e9
        assert min(prediction.breakdown.values()) >= 0
        assert sum(prediction.breakdown.values()) == pytest.approx(prediction.seconds)
        assert predict_seconds(plan) == pytest.approx(prediction.seconds)


@pytest.mark.parametrize("row", IRIS_XE_96, ids=lambda row: "-".join(row.values()))
def test_iris_xe_96_is_near_a_public_report(row):
    size = int(row["size"])
    seconds = plan_for(size, size, size, row["dt"], device="iris-xe-96").predict().seconds
    assert seconds == pytest.approx(2e-9 * size**3 / int(row["gflops"]), rel=0.15)


@pytest.mark.parametrize("name", INTEL_PRESETS)
def test_intel_presets_say_that_they_are_uncalibrated(name):
    prediction = plan_for(64, 64, 64, device=name).predict()
    assert (prediction.calibrated, prediction.error) == (False, None)
    assert "uncalibrated" in str(prediction)


@pytest.mark.parametrize(
    ("sizes", "limit"),
    [
        ((2048, 2048, 2048), "arithmetic"),
        ((1, 4096, 4096), "memory bandwidth"),
        ((4, 4, 4), "launches"),
    ],
)
def test_the_limit_is_the_expected_resource(sizes, limit):
    assert plan_for(*sizes, device="uhd-630").predict().limit == limit


def test_a_faster_part_helps_only_the_problem_that_it_limits():
    usual = presets()["uhd-630"]

    def gain(sizes, **changes):
        before, after = (plan_for(*sizes, device=x) for x in (usual, replace(usual, **changes)))
        return before.predict().seconds / after.predict().seconds

    assert gain((2048, 2048, 2048), clock_mhz=2 * usual.clock_mhz) > 1.7
    assert gain((2048, 2048, 2048), memory_gbs=2 * usual.memory_gbs) < 1.05
    assert gain((1, 4096, 4096), memory_gbs=usual.memory_gbs / 2) < 0.6


def test_one_row_more_than_a_full_wave_costs_a_step():
    # 9 work-groups of 64 x 128 fill the three subslices.
    strategy = plan_for(4096, 512, 4096, device="uhd-630").strategy
    fewer, full, more = (
        plan_for(m, 512, 192, device="uhd-630", strategy=strategy).predict()
        for m in (383, 384, 385)
    )
    assert fewer.seconds == pytest.approx(full.seconds, rel=0.03)
    assert more.seconds > 1.15 * full.seconds
    assert full.breakdown["partial tiles"] == pytest.approx(0)
    assert fewer.breakdown["partial tiles"] > 0


def test_an_epilogue_costs_time():
    bare, fused = (
        plan_for(512, 64, 512, post_ops=ops).predict() for ops in ([], [emugpu.Eltwise("logistic")])
    )
    assert fused.breakdown["epilogue"] > bare.breakdown["epilogue"]


def test_launches_of_one_kind_are_timed_once():
    plan = plan_for(65537, 65537, 65537)
    kinds = launch_kinds(plan)
    assert len(kinds) == 12
    assert sum(times for _, times in kinds) == len(plan.launches)
    assert plan.predict().counts.multiply_adds == 65537**3


@pytest.mark.parametrize("device", ["uhd-630", "h100+onednn-2.3"])
@pytest.mark.parametrize("dtype", ["f32", "s8"])
def test_degenerate_sizes(device, dtype):
    empty = plan_for(0, 8, 8, dtype, device=device).predict()
    assert (empty.seconds, empty.gflops, empty.limit) == (0, 0, "nothing")
    no_terms = plan_for(8, 0, 8, dtype, device=device)
    for plan in (no_terms, best_tiles(no_terms, no_terms.device)):
        assert predict(plan).seconds > 0
        assert predict(plan).gflops == 0
    assert math.isfinite(plan_for(2**40, 2**20, 2**20, dtype, device=device).predict().seconds)


def test_run_time_dims_have_no_time():
    plan = emugpu.plan(TensorDesc((None, 8), "f32"), TensorDesc((8, 8), "f32"))
    with pytest.raises(emugpu.InvalidProblem, match="run-time dims"):
        plan.predict()


def test_a_prediction_pickles():
    prediction = plan_for(100, 200, 300).predict()
    assert pickle.loads(pickle.dumps(prediction)) == prediction


@pytest.mark.parametrize("target", ["uhd-630", "iris-xe-96", "h100+onednn-2.3"])
@pytest.mark.parametrize("dtype", ["f32", "f16", "s8", "bf16"])
@pytest.mark.parametrize("tags", [("abc", "abc"), ("acb", "abc"), ("abc", "acb"), ("acb", "acb")])
def test_ranking_keeps_the_arithmetic(target, dtype, tags):
    plan = plan_for(300, 5000, 700, dtype, tags=tags, device="uhd-630")
    ranked = ranked_tiles(plan, presets()[target])
    seconds = [predict(each).seconds for each in ranked]
    assert seconds == pytest.approx(sorted(seconds))
    assert {each.arithmetic for each in ranked} == {plan.arithmetic}
    assert {each.strategy.block_k for each in ranked} == {plan.arithmetic.block_k}
    assert {predict(each).device for each in ranked} == {target}
    assert len({strategy_name(each.strategy) for each in ranked}) == len(ranked)


@pytest.mark.parametrize("options", [{}, {"impl": "ref_matmul"}, {"device": "h100+onednn-2.3"}])
def test_the_timeline_has_every_group_and_ends_on_time(options):
    plan = plan_for(500, 2100, 333, batch=2, **options)
    prediction, launches = plan.predict(), timeline(call_of(plan))
    spans = [span for launch in launches for span in launch.groups]
    assert len(spans) == prediction.counts.work_groups
    assert all(len({span.group for span in x.groups}) == len(x.groups) for x in launches)
    assert max(span.start + span.seconds for span in spans) == pytest.approx(prediction.seconds)
