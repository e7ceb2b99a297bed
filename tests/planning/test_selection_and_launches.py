"""The kernel choices and launch lists that oneDNN's own host code made."""

import csv
import json
from pathlib import Path

import pytest

import emugpu
from emugpu import Device, Strategy, Sum, TensorDesc
from emugpu.devices.catalogue import KernelKey, stock_kernels
from emugpu.planning.onednn2 import nocopy
from emugpu.planning.onednn2.selection import select
from emugpu.planning.overrides import Overrides
from emugpu.problem.attributes import Attributes
from emugpu.problem.problem import Problem

DATA = Path(__file__).parents[1] / "data"
FAMILIES = {"f32": "f32", "f16": "f16", "s32": "int8"}


def column_major(type_, rows, columns, pitch, transposed, batch):
    """The row-major tensor that a column-major matrix is the transpose of."""
    shape, strides = (columns, rows), (1, pitch) if transposed else (pitch, 1)
    if batch != 1:
        shape, strides = (batch, *shape), (max(pitch, 1) * max(rows, columns, 1), *strides)
    return TensorDesc(shape, type_, strides)


def test_all_kernel_choices():
    rows = list(csv.DictReader((DATA / "selection_cases.csv").read_text().splitlines()))
    assert len(rows) == 4000
    reached = set()
    for row in rows:
        key = KernelKey(
            row["arch"], FAMILIES[row["c_type"]], row["transa"] == "1", row["transb"] == "1"
        )
        strategy, _ = select(key, *(int(row[name]) for name in ("hw_threads", "m", "n", "batch")))
        assert (strategy.unroll_m, strategy.unroll_n) == (
            int(row["unroll_m"]),
            int(row["unroll_n"]),
        ), row
        reached.add((*key, strategy))
    intel = [entry for entry in stock_kernels() if entry.arch in ("gen9", "xe_lp")]
    assert len(intel) == 64
    assert reached == {
        (r.arch, r.family, r.transa, r.transb, r.strategy) for r in intel if r.selectable
    }


def test_all_launch_lists():
    cases = [json.loads(line) for line in (DATA / "launch_cases.jsonl").read_text().splitlines()]
    assert len(cases) == 400
    for case in cases:
        m, n, k, batch = (case[name] for name in ("m", "n", "k", "batch"))
        problem = Problem(
            column_major(case["b_type"], k, n, case["ldb"], case["transb"], batch),
            column_major(case["a_type"], m, k, case["lda"], case["transa"], batch),
            column_major(case["c_type"], m, n, case["ldc"], False, batch),
            attrs=Attributes(post_ops=(Sum(case["beta"]),)),
        )
        plan = nocopy.plan(
            problem, Device(case["arch"], hw_threads=case["hw_threads"]), Overrides()
        )
        assert (plan.strategy.unroll_m, plan.strategy.unroll_n) == (
            case["unroll_m"],
            case["unroll_n"],
        ), case["id"]
        names = {"Bm": "start_m", "Bn": "start_n", "Bk": "start_k"}
        assert len(plan.launches) == len(case["launches"]), case["id"]
        for launch, expected in zip(plan.launches, case["launches"], strict=True):
            found = {name: getattr(launch, names.get(name, name)) for name in expected}
            found |= {"gws": list(launch.gws), "lws": list(launch.lws)}
            assert found == expected, case["id"]


@pytest.mark.parametrize(("eus", "threads"), [(24, 168), (32, 224), (72, 504), (96, 672)])
@pytest.mark.parametrize("arch", ["gen9", "xe_lp"])
def test_seven_threads_for_each_eu(arch, eus, threads):
    assert Device(arch, eus).hw_threads == threads


def test_ref_matmul_sizes_its_range_as_upstream_does():
    plan = emugpu.plan(TensorDesc((100, 7), "f32"), TensorDesc((7, 100), "f32"), impl="ref_matmul")
    assert [(launch.gws, launch.lws) for launch in plan.launches] == [((64, 1, 1), (32, 1, 1))]


def test_ref_gemm_has_a_work_item_for_each_row():
    plan = emugpu.plan(TensorDesc((3, 50, 7), "f32"), TensorDesc((3, 7, 9), "f32"), impl="ref_gemm")
    assert [launch.gws for launch in plan.launches] == [(1, 50, 3)]


def test_launches_are_not_all_built():
    plan = emugpu.plan(TensorDesc((2**20, 2**30), "f32"), TensorDesc((2**30, 2**20), "f32"))
    assert len(plan.launches) == 256 * 256 * 2**20
    assert plan.launches[-1].last_k_block
    assert "more" in str(plan)


@pytest.mark.parametrize(
    ("strategy", "limit"),
    [
        (Strategy(unroll_m=64, unroll_n=64), "registers"),
        (Strategy(wg_m=16, wg_n=16), "work-items"),
        (Strategy(slm_a=True, slm_unroll_k=4096), "local memory"),
    ],
)
def test_a_strategy_beyond_the_device_is_refused(strategy, limit):
    square = TensorDesc((64, 64), "f32")
    with pytest.raises(emugpu.Unsupported, match=limit):
        emugpu.plan(square, square, strategy=strategy)


@pytest.mark.parametrize(
    "field", [{"unroll_m": 0}, {"wg_n": 1.5}, {"block_k": -1}, {"loop_order": "kmn"}]
)
def test_a_malformed_strategy_names_its_field(field):
    with pytest.raises(emugpu.InvalidProblem, match=next(iter(field))):
        Strategy(**field)
