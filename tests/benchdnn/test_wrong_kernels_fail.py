"""Faults injected around the real kernel. Each case passes without its fault, and fails with it."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest
from benchdnn.exact import evaluate
from numpy.lib.stride_tricks import as_strided

import emugpu
from emugpu import Eltwise, Sum
from emugpu.api.options import resolve_options
from emugpu.formats.benchdnn.script import Script
from emugpu.tools.benchdnn import blocked
from emugpu.tools.benchdnn.runner import Setup, Status, run_job

REAL_RUN = emugpu.Plan.run


def changed(name, change):
    """A kernel that computes with `change(argument)` in place of an argument."""

    def kernel(plan, src, weights, **keywords):
        arguments = {"src": src, "weights": weights, **keywords}
        arguments[name] = change(arguments[name])
        emugpu.matmul(**arguments, device=plan.device, impl=plan.impl)

    return kernel


def afterwards(spoil):
    return lambda plan, src, weights, **keywords: spoil(
        REAL_RUN(plan, src, weights, **keywords), keywords
    )


def rounded_by(rounding):
    def kernel(plan, src, weights, **keywords):
        keywords["out"][...] = rounding(evaluate(src, weights, **keywords))

    return kernel


def zeroed(index):
    def change(array):
        array = array.copy(order="K")
        array[index] = 0
        return array

    return change


def through(dtype):
    return lambda array: array.astype(dtype).astype(array.dtype)


def each_value(change):
    return lambda values: {name: change(value) for name, value in values.items()}


def with_post_op(op):
    return changed("post_ops", lambda _: [op])


def skips_the_corner(plan, src, weights, **keywords):
    before = keywords["out"][-1, -1]
    REAL_RUN(plan, src, weights, **keywords)[-1, -1] = before


def next_value(out, _):
    out.view(f"u{out.itemsize}")[3, 4] += 1


def past_the_row(out, _):
    as_strided(out, (out.shape[1] + 1,), out.strides[1:])[-1] = 0


def past_the_end(out, _):
    as_strided(out, (out.size + 1,), out.strides[1:])[-1] = 0


def flipped_mask(_, keywords):
    keywords["dropout"].mask[0, 0] ^= 1


def truncated_to_bf16(x):
    return (x.astype(np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32)


TYPES = ["f32", "f16", "bf16", "bf16:bf16:f32", "u8:s8:s32", "s8:s8:s8", "u8:s8:u8", "f16:s8:f16"]
ANY_KERNEL = {
    "drops the last term": changed("src", zeroed((..., -1))),
    "drops a term in the last columns": changed("weights", zeroed((2, slice(16, None)))),
    "reads the next row": changed("src", lambda src: np.roll(src, 1, axis=0)),
    "pairs the wrong terms": changed("weights", lambda weights: np.roll(weights, 1, axis=0)),
    "skips the corner": skips_the_corner,
    "writes past the end": afterwards(past_the_end),
    "forgets the bias": changed("bias", np.zeros_like),
    "shifts the bias": changed("bias", lambda bias: np.roll(bias, 1)),
}

QUANTISED = "--dt=u8:s8:s8 --attr-scales=src:common:0.3+wei:per_oc+dst:common:1.7"
PARTICULAR = {
    "src in f16": ("--dt=f32", changed("src", through(np.float16))),
    "weights in f16": ("--dt=f32", changed("weights", through(np.float16))),
    "f16 through bf16": ("--dt=f16:f16:f32", changed("src", through(ml_dtypes.bfloat16))),
    "result through f16": ("--dt=f32", rounded_by(through(np.float16))),
    "one ulp in f32": ("--dt=f32", afterwards(next_value)),
    "one ulp in f16": ("--dt=f16", afterwards(next_value)),
    "one ulp in bf16": ("--dt=bf16", afterwards(next_value)),
    "off by one in s32": ("--dt=s8:s8:s32", afterwards(next_value)),
    "bf16 truncated": ("--dt=bf16", rounded_by(truncated_to_bf16)),
    "u8 read as s8": ("--dt=u8:s8:s8", changed("src", lambda src: src.view(np.int8))),
    "s8 read as u8": ("--dt=s8:s8:s32", changed("weights", lambda w: w.view(np.uint8))),
    "ties away from 0": (
        "--cfg=u8s8s8 --attr-oscale=common:0.25",
        rounded_by(lambda x: np.trunc(x + np.copysign(0.5, x))),
    ),
    "truncates": (QUANTISED, rounded_by(np.trunc)),
    "wraps": (
        "--dt=s8:s8:s8",
        lambda plan, src, weights, out, **_: np.copyto(out, src @ weights),
    ),
    "inexact scales, a lost term": (QUANTISED, changed("src", zeroed((..., -1)))),
    "scales 1% off": (QUANTISED, changed("scales", each_value(lambda s: s * np.float32(1.01)))),
    "one scale for all": (QUANTISED, changed("scales", each_value(lambda s: s[..., :1]))),
    "zero points crossed": (
        "--dt=u8:s8:f32 --attr-zero-points=src:common:1+wei:common:2",
        changed("zero_points", lambda z: {"src": z["weights"], "weights": z["src"]}),
    ),
    "one zero point for all": (
        "--dt=u8:s8:u8 --attr-zero-points=src:per_dim_1",
        changed("zero_points", each_value(lambda z: z[..., :1])),
    ),
    "sum ignored": ("--dt=f16 --attr-post-ops=sum:0.3", with_post_op(Sum(0))),
    "relu's slope": ("--dt=bf16 --attr-post-ops=relu:0.1", with_post_op(Eltwise("relu", 0.101))),
    "the other gelu": ("--attr-post-ops=gelu_erf", with_post_op(Eltwise("gelu_tanh"))),
    "logistic 1e-5 off": (
        "--attr-post-ops=logistic",
        with_post_op(Eltwise("logistic", scale=1.00001)),
    ),
    "post-ops reversed": (
        "--dt=s8:s8:s8 --attr-post-ops=relu+add:s8:per_oc",
        changed("post_ops", lambda ops: ops[::-1]),
    ),
    "dropout's seed": (
        "--attr-dropout=0.5:1",
        changed("dropout", lambda dropout: dataclasses.replace(dropout, seed=2)),
    ),
    "dropout's mask": ("--attr-dropout=0.5:1", afterwards(flipped_mask)),
    "writes in the gaps": ("--strides=::32x1", afterwards(past_the_row)),
}


def assert_caught(monkeypatch, case, kernel):
    (job,), setup = Script(case.split()), Setup(resolve_options({}))
    assert run_job(job, setup).status is Status.PASSED
    monkeypatch.setattr(emugpu.Plan, "run", kernel)
    assert run_job(job, setup).status is Status.FAILED


@pytest.mark.parametrize("k", [6, 3000])
@pytest.mark.parametrize("types", TYPES)
@pytest.mark.parametrize("fault", ANY_KERNEL)
def test_faults_of_any_kernel(monkeypatch, fault, types, k):
    case = f"--dt={types} --bia_dt={types.split(':')[-1]} 19x{k}:{k}x21"
    assert_caught(monkeypatch, case, ANY_KERNEL[fault])


@pytest.mark.parametrize("k", [30, 700])
@pytest.mark.parametrize("fault", PARTICULAR)
def test_faults_of_types_and_attributes(monkeypatch, fault, k):
    options, kernel = PARTICULAR[fault]
    assert_caught(monkeypatch, f"{options} 19x{k}:{k}x21", kernel)


def test_a_lost_term_shows_where_f16_blocks_round(monkeypatch):
    case = "--cfg=f16 --attr-oscale=common:1.15 --attr-post-ops=sum:0.3 19x3000:3000x21"
    assert_caught(monkeypatch, case, ANY_KERNEL["drops the last term"])


@pytest.mark.parametrize("tag", ["--wtag=BA8a4b2a", "--dtag=AB16b16a"])
def test_a_wrong_reorder_fails(benchdnn, monkeypatch, tag):
    assert benchdnn(f"{tag} 11x13:13x9").counts["passed"] == 1
    monkeypatch.setattr(blocked, "reorder", lambda *given: np.roll(emugpu.reorder(*given), 1))
    assert benchdnn(f"{tag} 11x13:13x9").counts["failed"] == 1


def test_a_failure_counts_and_names_its_elements(benchdnn, monkeypatch):
    monkeypatch.setattr(emugpu.Plan, "run", afterwards(next_value))
    run = benchdnn("10x30:30x20")
    assert run.lines == ["0:FAILED (errors:1 total:200) __REPRO: --matmul 10x30:30x20"]
    assert run.err.startswith("0: dst[3, 4] is ")
    assert (run.status, run.counts["failed"]) == (1, 1)


def test_bitwise_mode_catches_a_kernel_that_varies(benchdnn, monkeypatch):
    assert benchdnn("--mode=B 10x30:30x20").counts["passed"] == 1
    calls = []

    def kernel(plan, src, weights, **keywords):
        calls.append(plan)
        return REAL_RUN(plan, src, weights, **keywords) * len(calls)

    monkeypatch.setattr(emugpu.Plan, "run", kernel)
    assert benchdnn("--mode=B 10x30:30x20").counts["failed"] == 1


INT4 = "--dt=f16:u4:f16 --attr-fpmath=f16:true --attr-scales=wei:per_ocic:f16:32x1 "
INT4 += "--attr-zero-points=wei:per_ocic:u4:32x1 4x256:256x16"


@pytest.mark.parametrize("device", ["iris-xe-96", "arc-b580", "h100"])
@pytest.mark.parametrize("name", ["scales", "zero_points"])
def test_taking_the_neighbouring_groups_value_fails(benchdnn, monkeypatch, name, device):
    shifted = each_value(lambda x: emugpu.Grouped(np.roll(x.values, 1, 0), x.groups))
    assert benchdnn(f"--device={device} {INT4}").counts["passed"] == 1
    monkeypatch.setattr(emugpu.Plan, "run", changed(name, shifted))
    assert benchdnn(f"--device={device} {INT4}").counts["failed"] == 1
