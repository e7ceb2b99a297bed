"""Each kernel under forced strategies, and what decides which program runs."""

import itertools
import warnings

import numpy as np
import oracle
import pytest
from conformance.arrays import F32, S8, U8, random
from opencl import schemes
from opencl.sources import source_for

import emugpu
from emugpu import Device, Eltwise, TensorDesc
from emugpu.backends.opencl.session import _QUIET_BUILDS
from emugpu.devices.catalogue import KernelKey, candidates
from emugpu.devices.dialect import usual_dialect
from emugpu.devices.files import presets
from emugpu.planning.opencl.kernels import sequential_kernel
from emugpu.planning.retarget import best_tiles, keeps_own_launches, retarget
from emugpu.planning.stock_tiles import legal_strategies
from emugpu.planning.tiling import with_tiles
from emugpu.tools.performance.bench import Bench

QUICK = ("direct-ragged", "direct-along-n", "direct-ragged-bytes", "packed-odd", "rows")
GPUS = [presets()["h100+onednn-2.3"], Device("generic", 40, 640)]


@pytest.mark.opencl
@pytest.mark.parametrize("name", QUICK)
def test_as_built_for_this_device(name, session):
    schemes.check(name, "opencl")


@pytest.mark.opencl
@pytest.mark.slow
@pytest.mark.parametrize("name", schemes.NAMES)
def test_as_built_for_a_gpu(name, pretend):
    pretend(gpu=True)
    schemes.check(name, "opencl")


@pytest.mark.opencl
def test_padding_k_keeps_a_sum_of_minus_zero(session):
    src, weights = np.full((3, 5), -1e-30, F32), np.full((5, 3), 1e-30, F32)
    oracle.assert_same_bits(
        emugpu.matmul(src, weights, backend="opencl"), np.full((3, 3), -0.0, F32)
    )


@pytest.mark.opencl
def test_a_broadcast_input_is_packed_once_for_the_batch(session, rng):
    src, weights = random(rng, (3, 19, 70), U8), random(rng, (70, 43), S8)
    options = {"strategy": schemes.SCHEMES["packed-odd"][1], **schemes.ZERO_POINTS}
    for pair in ((src, weights), (src[0], np.stack([weights, -weights]))):
        found = emugpu.matmul(*pair, backend="opencl", **options)
        oracle.assert_same_bits(found, oracle.matmul(*pair, **options))


@pytest.mark.opencl
def test_a_timed_plan_has_the_emulators_result(session):
    operands = TensorDesc((2, 37, 1100), "f32", tag="acb"), TensorDesc((1100, 21), "f32")
    plan, bench = emugpu.plan(*operands, backend="opencl"), Bench(session)
    assert bench.seconds(plan, 2) > 0
    arrays = bench.arrays(plan)
    assert arrays["src"].std() > 0.5
    oracle.assert_same_bits(arrays["dst"], emugpu.matmul(arrays["src"], arrays["weights"]))


def source_of(plan):
    return source_for(plan, usual_dialect(plan.target))


@pytest.mark.parametrize("impl", ["nocopy", "ref_gemm", "ref_matmul"])
def test_sizes_and_scalars_do_not_reach_the_source(impl):
    def source(m, k, n, value):
        operands = TensorDesc((m, k), "f32"), TensorDesc((k, n), "f32")
        options = {"output_scale": value, "post_ops": [Eltwise("linear", value, -value)]}
        return source_of(emugpu.plan(*operands, impl=impl, **options))

    assert source(20, 24, 28, 0.3) == source(36, 32, 16, 5.5)


def test_a_devices_name_does_not_reach_the_source():
    operand = TensorDesc((8, 8), "f32")
    assert (
        "*/ odd" not in source_of(emugpu.plan(operand, operand, device=Device(name="*/ odd"))).text
    )


@pytest.mark.parametrize("target", GPUS, ids=lambda device: device.arch)
@pytest.mark.parametrize(
    ("dtype", "kernel"), [("f32", "pipelined"), ("f16", "pipelined"), ("s8", "packed")]
)
def test_a_gpus_strategies_all_take_the_fast_kernels(target, dtype, kernel):
    plan = emugpu.plan(*[TensorDesc((64, 64), dtype)] * 2)
    strategies = legal_strategies(plan, target)
    assert {sequential_kernel(with_tiles(plan, each, target, "")) for each in strategies} == {
        kernel
    }


@pytest.mark.parametrize("arch", ["hopper", "generic"])
def test_every_type_and_layout_has_a_selection(arch):
    for key in itertools.product([arch], ["f32", "f16", "int8"], [False, True], [False, True]):
        assert candidates(KernelKey(*key))


@pytest.mark.parametrize("target", GPUS, ids=lambda device: device.arch)
def test_retargeting_keeps_the_arithmetic(target):
    plan = emugpu.plan(*[TensorDesc((5000, 5000), "f32")] * 2, device="uhd-630")
    moved = best_tiles(plan, target)
    assert not keeps_own_launches(plan, target)
    assert (moved.device, moved.target, moved.arithmetic) == (plan.device, target, plan.arithmetic)
    assert [launch.size_k for launch in moved.launches] == [1024] * 4 + [904]
    assert keeps_own_launches(plan, presets()["dg1"])


@pytest.mark.opencl
def test_an_empty_plan_takes_no_time(session):
    plan = emugpu.plan(TensorDesc((0, 3), "f32"), TensorDesc((3, 2), "f32"), backend="opencl")
    assert Bench(session).seconds(plan) == 0


@pytest.mark.opencl
def test_overlapping_builds_stay_quiet_and_restore_the_warning_filters(session):
    with warnings.catch_warnings(action="error"):
        before = list(warnings.filters)
        with _QUIET_BUILDS:
            with _QUIET_BUILDS:
                pass
            warnings.warn("a build log", session.cl.CompilerWarning, stacklevel=1)
        assert warnings.filters == before


@pytest.mark.parametrize("device", ["arc-a770", "max-1550", "arc-b580"])
@pytest.mark.parametrize("dtype", ["f16", "bf16", "s8"])
def test_an_arc_that_opts_in_gets_the_dpas_kernel(device, dtype):
    """A real one is identified as a generic GPU, and takes those tiles."""
    plan = retarget(emugpu.plan(*[TensorDesc((512, 512), dtype)] * 2, device=device), GPUS[1])
    source = source_for(plan, usual_dialect(plan.device))
    assert "_matrix_mad_k" in source.text
