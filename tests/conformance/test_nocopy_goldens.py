"""The bits of oneDNN's own nocopy kernels."""

import oracle
import pytest
from conformance.checks import hazards, slow_on_opencl
from conformance.goldens import NOCOPY_INDEX, nocopy_golden

SOUND = [row["file"] for row in NOCOPY_INDEX if not row["quirk"]]
DEFECTIVE = [row["file"] for row in NOCOPY_INDEX if row["quirk"]]


def test_no_golden_is_missing():
    assert (len(SOUND), len(DEFECTIVE)) == (132, 11)


@slow_on_opencl(SOUND, keep_every=45)
def test_plan_and_bits(case, backend):
    golden = nocopy_golden(case)
    plan, facts = golden.plan(), golden.facts
    assert plan.impl == "nocopy"
    assert plan.strategy.unroll_m == facts["unroll_m"]
    assert plan.strategy.unroll_n == facts["unroll_n"]
    assert facts["c_type"] == "s32" or plan.strategy.block_k == facts["block_k"]
    assert len(plan.launches) == facts["launches"]
    oracle.assert_same_bits(golden.run(backend=backend), golden.expected)


@pytest.mark.parametrize(
    ("check", "threads"),
    [(False, [1, 2, 5]), (True, [2]), pytest.param(True, [1, 5], marks=pytest.mark.slow)],
    ids=["fast", "checked", "checked on other thread counts"],
)
def test_every_instruction_set_and_thread_count(check, threads, cpu_paths):
    for label in cpu_paths(threads):
        for name in SOUND:
            golden = nocopy_golden(name)
            oracle.assert_same_bits(golden.run(check=check), golden.expected, f"{name}, {label}")


def test_sound_goldens_have_no_hazard():
    assert [name for name in SOUND if nocopy_golden(name).plan().hazards] == []


@slow_on_opencl(DEFECTIVE)
def test_a_defect_is_reported_and_not_reproduced(case, backend):
    golden = nocopy_golden(case)
    plan, quirk = golden.plan(), golden.facts["quirk"]
    if quirk == "zero_point_16bit":
        assert plan.impl != "nocopy"
        assert "16 bits" in plan.declined["nocopy"]
    else:
        assert plan.impl == "nocopy"
        assert hazards(plan) == {quirk}

    intended = nocopy_golden(case)
    intended.options["out"][...] = oracle.matmul(golden.src, golden.weights, **golden.options)
    assert (intended.buffer != golden.expected).any()
    oracle.assert_same_bits(golden.run(backend=backend), intended.buffer)
    oracle.assert_same_bits(nocopy_golden(case).run(check=True), intended.buffer)
