"""The tensor-core kernels, as far as they can be tried without the card."""

import re
import shutil
import warnings
from dataclasses import replace

import numpy as np
import oracle
import pytest
from opencl import nvidia
from opencl.sources import schedule_for, source_for

import emugpu
from emugpu import Strategy, TensorDesc
from emugpu.api import execution
from emugpu.backends.opencl import dispatch, program
from emugpu.backends.opencl.ptx_patch import PatchRefused, patched
from emugpu.backends.opencl.split_k import partitions_of
from emugpu.devices.dialect import usual_dialect
from emugpu.devices.files import presets
from emugpu.planning.opencl.kernels import choose_kernel
from emugpu.planning.opencl.tensor_cores import tensor_tiles
from emugpu.planning.retarget import retarget
from emugpu.plans.launches import round_up
from emugpu.plans.reduction import Level
from emugpu.problem.dtypes import DType
from emugpu.tools.verify import data
from emugpu.tools.verify.tensor_cores import ORDERS, tensor_core_cases

H100 = presets()["h100+onednn-2.3"]
DIALECT = usual_dialect(H100)
CASES = dict(tensor_core_cases(H100))
PTX = ".version 9.0\n.target sm_90, texmode_independent\n.entry gemm(\n.param .u64 p\n)\n{\n"
PTX += "//hopper wgmma.fence.sync.aligned;\n}"


def on_h100(type_="f16", sizes=(512, 1024, 512), weights=None, tag="ba", **options):
    m, k, n = sizes
    operands = TensorDesc((m, k), type_), TensorDesc((k, n), weights or type_, tag=tag)
    if weights == "u4":
        options["scales"] = {"weights": TensorDesc((k // 128, n), type_)}
    return retarget(emugpu.plan(*operands, **{"device": "h100"} | options), H100)


def launches_of(plan, dialect=DIALECT):
    schedule = schedule_for(plan, dialect)
    return [command.kernel for command in schedule.commands()]


@pytest.mark.parametrize(
    ("options", "kernel"),
    [
        ({}, "wgmma"),
        ({"type_": "f8_e4m3"}, "wgmma"),
        ({"type_": "f32", "fpmath": "tf32"}, "wgmma"),
        ({"strategy": Strategy(split_k=3, split_chunk=8)}, "wgmma"),
        ({"device": "b200"}, "wgmma"),
        ({"weights": "u4", "sizes": (4096, 4096, 4096)}, "wgmma"),
        ({"weights": "u4", "sizes": (1, 4096, 4096)}, "streamed"),
        ({"accumulate": "f16"}, "streamed"),
        ({"device": "b200", "type_": "f8_e4m3"}, "ordered"),
        ({"sizes": (512, 1027, 512)}, "wgmma"),
        ({"sizes": (512, 1024, 513), "tag": "ab"}, "wgmma"),
        ({"type_": "f32", "fpmath": "tf32", "sizes": (512, 1027, 512)}, "wgmma"),
        ({"device": "a100"}, "ordered"),
        ({"device": "arc-b580"}, "ordered"),
    ],
    ids=str,
)
def test_the_tensor_cores_run_only_their_own_arithmetic(options, kernel):
    assert choose_kernel(on_h100(**options), DIALECT).name == kernel


@pytest.mark.parametrize(
    ("options", "repacks"),
    [
        ({"tag": "ab"}, False),
        ({"type_": "f32", "fpmath": "tf32"}, False),
        ({"weights": "u4", "sizes": (1, 4096, 4096), "tag": "ab"}, False),
        ({"strategy": Strategy(split_k=2, split_chunk=512)}, False),
        ({"sizes": (512, 1027, 512)}, True),
        ({"type_": "f8_e4m3", "tag": "ab"}, True),
        ({"strategy": Strategy(split_k=2, split_chunk=64)}, True),
        ({"sizes": (1000, 1000, 1000)}, False),
        ({"sizes": (4000, 4000, 4000)}, False),
        ({"sizes": (5000, 5000, 5000)}, True),
    ],
    ids=str,
)
def test_inputs_are_read_in_place_where_they_can_be(options, repacks):
    assert launches_of(on_h100(**options)) == ["repack"] * repacks + ["gemm"]


@pytest.mark.parametrize(("batch", "repacks"), [(2, True), (8, False)])
def test_inputs_are_not_realigned_if_the_copy_would_be_huge(batch, repacks):
    """The copy would have both inputs for each of the product's batch entries."""
    src = TensorDesc((batch, 1, 2056, 40008), "f16")
    weights = TensorDesc((1, batch, 40008, 2056), "f16")
    plan = emugpu.plan(src, weights, device="h100", strategy=Strategy(split_k=1))
    assert launches_of(retarget(plan, H100)) == ["repack"] * repacks + ["gemm"]


@pytest.mark.parametrize(("rows", "in_turn"), [(16, False), (4096, True)])
def test_a_work_group_sums_the_partitions_in_turn_if_tiles_are_many(rows, in_turn):
    plan = on_h100(sizes=(rows, 4096, 2048), strategy=Strategy(split_k=4))
    assert choose_kernel(plan, DIALECT).reduction.in_turn == in_turn
    assert (schedule_for(plan, DIALECT).scratch_bytes == 0) == in_turn


def test_gathered_partitions_have_their_own_k_indices_and_then_padding():
    plan = on_h100(sizes=(8, 100, 8), strategy=Strategy(split_k=3, split_chunk=8))
    parts = partitions_of(plan.arithmetic, 100, choose_kernel(plan, DIALECT).reduction.split_k, 64)
    for part, (begin, end) in enumerate(parts.ranges):
        own = [h for h in range(100) if h // 8 % 3 == part]
        assert (begin, end) == (64 * part, 64 * part + round_up(len(own), 16))
        assert parts.gathered[begin : begin + 64].tolist() == own + [-1] * (64 - len(own))


@pytest.fixture
def plan_of_case(monkeypatch, rng):
    """The plan that a case of `emugpu verify` runs on an H100. Nothing is computed."""

    class Loaded(Exception):
        pass

    def load(plan, options):
        raise Loaded(retarget(plan, H100))

    def plan_of(name):
        call = CASES[name](rng)
        execution.prepare.cache_clear()
        with monkeypatch.context() as patch:
            patch.setattr(execution, "load", load)
            with pytest.raises(Loaded) as loaded:
                call.function(call.src, call.weights, backend="emulator", **call.options)
        return loaded.value.args[0]

    return plan_of


def test_each_case_of_verify_reaches_the_kernel_that_it_is_for(plan_of_case, monkeypatch):
    def ones(rng, shape, type_="f32"):  # Random data would take most of the time.
        return np.ones(shape, DType(type_).numpy)

    monkeypatch.setattr(data, "random", ones)
    plans = {name: plan_of_case(name) for name in CASES}
    found = {name: choose_kernel(plan, DIALECT).name for name, plan in plans.items()}
    assert found == {x: "streamed" if re.search("streamed|narrow", x) else "wgmma" for x in CASES}
    for name, plan in plans.items():
        if "in_turn" in name:
            assert choose_kernel(plan, DIALECT).reduction.in_turn
        if "realigned" in name:
            assert source_for(plan, DIALECT).text.count("_REALIGNED 1\n") == 2


@pytest.mark.parametrize("order", ORDERS)
def test_whole_instructions_on_the_gathered_k_give_the_plans_bits(order, plan_of_case, rng):
    """The test follows the kernels' steps, with the emulator for each partition's one chain."""
    name = f"tensor/orders/{order}/wgmma"
    plan, call = plan_of_case(name), CASES[name](rng)
    reduction = choose_kernel(plan, DIALECT).reduction
    parts = partitions_of(plan.arithmetic, plan.gemm.k, reduction.split_k, 64)
    assert parts.gathered.size > 0
    src, weights = (
        np.pad(x, [(0, 0), (0, 0), (0, 1)]) for x in (call.src, call.weights.swapaxes(1, 2))
    )
    chain = {"device": "h100", "dtype": "f32", "strategy": Strategy(split_k=1)}
    chain["fpmath"] = call.options.get("fpmath")
    level, total = reduction.split_k or Level(), np.float32(-0.0)
    for begin, end in parts.ranges:
        own = parts.gathered[begin:end]
        sums = emugpu.matmul(src[..., own], weights[..., own].swapaxes(1, 2), **chain)
        if reduction.adds_bias and begin == 0:
            sums += call.options["bias"].astype(np.float32)
        total = total + sums.astype((level.stored_as or DType.F32).numpy).astype(np.float32)
        total = total.astype((level.type or DType.F32).numpy).astype(np.float32)
    expected = call.function(call.src, call.weights, **call.options)
    oracle.assert_same_bits(total.astype(expected.dtype), expected)


def test_a_patch_restores_the_instructions():
    found = patched(PTX, [".maxnreg 168"])
    assert ".target sm_90a, texmode" in found
    assert ")\n.maxnreg 168\n{\nwgmma.fence" in found


@pytest.mark.parametrize(
    ("ptx", "cause"),
    [
        ("\x7fELF", "not PTX"),
        (PTX.replace("9.0", "8.4"), "version 8.4"),
        (PTX.replace("gemm", "other"), "unknown form"),
    ],
)
def test_what_cannot_be_patched(ptx, cause):
    with pytest.raises(PatchRefused, match=cause):
        patched(ptx, [])


@pytest.mark.parametrize("options", [{}, {"type_": "f8_e4m3"}, {"weights": "u4"}], ids=str)
@pytest.mark.parametrize("rows", [1, 16, 512])
def test_without_patches_no_program_needs_one(options, rows):
    plan = on_h100(sizes=(rows, 4096, 4096), **options)
    source = source_for(plan, replace(DIALECT, takes_patches=False))
    assert source.directives is None


@pytest.mark.opencl
def test_a_refused_patch_warns_once_and_keeps_the_bits(pretend, monkeypatch, rng):
    """No driver but NVIDIA's gives PTX, so this one really does refuse."""

    def wanting_a_patch(plan, dialect, placements):
        schedule = dispatch.schedule_of(plan, dialect, placements)
        source = schedule.source._replace(directives=() if dialect.takes_patches else None)
        return schedule._replace(source=source)

    pretend(compute_capability=0)
    monkeypatch.setattr(program, "schedule_of", wanting_a_patch)
    src, weights = rng.normal(size=(2, 40, 40)).astype(np.float16)
    with pytest.warns(RuntimeWarning, match="not PTX.*Slower kernels with the same bits"):
        found = emugpu.matmul(src, weights, device="h100", backend="opencl")
    oracle.assert_same_bits(found, emugpu.matmul(src, weights, device="h100"))
    with warnings.catch_warnings(action="error"):
        emugpu.matmul(src[:5], weights, device="h100", backend="opencl")


needs_assembler = pytest.mark.skipif(
    not all(map(shutil.which, ("clang", "ptxas"))), reason="needs clang and ptxas"
)


@pytest.mark.toolchain
@needs_assembler
@pytest.mark.parametrize("tile", tensor_tiles(), ids=lambda tile: tile.name)
def test_each_tile_assembles_without_a_spill(tile, tmp_path):
    weights = "u4" if tile.weights == "quantized" else None
    plan = on_h100(weights=weights, strategy=tile.strategy(2))
    assert choose_kernel(plan, DIALECT).name == tile.kernel
    source = source_for(plan, DIALECT)
    report = nvidia.assemble(source, tmp_path)
    assert " 0 bytes stack frame" in report
    assert "Performance Loss" not in report


@pytest.mark.toolchain
@needs_assembler
@pytest.mark.parametrize("takes_patches", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {"type_": "bf16", "tag": "ab", "bias": TensorDesc((512,), "bf16")},
        {"type_": "f8_e4m3"},
        {"type_": "f8_e5m2", "accumulate": "relaxed"},
        {"type_": "f32", "fpmath": "tf32"},
        {"accumulate": "f16"},
        {"sizes": (512, 1027, 512)},
        {"strategy": Strategy(split_k=3, split_chunk=8)},
        {"weights": "u4", "sizes": (1, 4096, 4096), "tag": "ab"},
    ],
    ids=["bf16", "e4m3", "e5m2", "tf32", "f16 sums", "repacked", "split", "int4"],
)
def test_each_instruction_and_way_of_reading_assembles(options, takes_patches, tmp_path):
    plan, dialect = on_h100(**options), replace(DIALECT, takes_patches=takes_patches)
    source = source_for(plan, dialect)
    assert " registers" in nvidia.assemble(source, tmp_path)
    has_tensor_cores = takes_patches or not options.get("type_", "").startswith("f8")
    assert ("mma" in (tmp_path / "gemm.ptx").read_text()) == has_tensor_cores


@pytest.mark.toolchain
@needs_assembler
@pytest.mark.parametrize(
    "case", ["orders/serial/wgmma", "orders/stored/streamed", "in_turn/serial"]
)
def test_a_split_with_a_bias_and_rounding_assembles_without_a_spill(case, plan_of_case, tmp_path):
    source = source_for(plan_of_case(f"tensor/{case}"), DIALECT)
    assert " 0 bytes stack frame" in nvidia.assemble(source, tmp_path)
