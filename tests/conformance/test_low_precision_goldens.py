"""ref_matmul's small types and groups against oneDNN's CPU library."""

import json

import ml_dtypes
import numpy as np
import oracle
import pytest
from conformance import goldens
from conformance.checks import slow_on_opencl

import emugpu

CASES = json.loads((goldens.DATA / "low_precision_goldens.json").read_text())["cases"]
CASES = {case["id"]: case for case in CASES}
AS_BITS = {
    "bf16": ml_dtypes.bfloat16,
    "f8_e4m3": ml_dtypes.float8_e4m3fn,
    "f8_e5m2": ml_dtypes.float8_e5m2,
    "f4_e2m1": ml_dtypes.float4_e2m1fn,
    "e8m0": ml_dtypes.float8_e8m0fnu,
    "s4": ml_dtypes.int4,
    "u4": ml_dtypes.uint4,
}


def stored(key, type_name):
    array = goldens.load("low_precision_goldens.npz")[key]
    return array.view(AS_BITS.get(type_name, array.dtype))


def laid_out(buffer, entry):
    bits = buffer.view(f"u{buffer.itemsize}")
    return goldens.view(bits, entry["dims"], entry["strides"]).view(buffer.dtype)


def tensor(entry, packed=False):
    if packed and entry.get("packed"):
        desc = emugpu.TensorDesc(entry["dims"], entry["dt"], strides=entry["strides"])
        return emugpu.Packed(stored(entry["packed"], "u8"), desc)
    return laid_out(stored(entry["array"], entry["dt"]), entry)


def param(entry):
    if entry.get("mode"):
        out = np.zeros(entry["dims"], AS_BITS.get(entry["dt"], np.float32))
        return emugpu.DynamicScale(out=out, mode=entry["mode"].removeprefix("dynamic_"))
    return stored(entry["array"], entry["dt"]).reshape(entry["dims"])


def params(entries):
    return {"weights" if name == "wei" else name: param(x) for name, x in entries.items()}


def post_op(entry):
    if entry["kind"] == "select":
        return emugpu.Select(tensor(entry["cond"]), tensor(entry["src1"]))
    return goldens.post_op(entry, tensor)


def run(case, packed=False, **options):
    """All of dst's buffer, and the scales if they are an output."""
    dst, scales = case["dst"], params(case["scales"])
    buffer = stored(dst["array"], dst["dt"]).copy()
    emugpu.matmul(
        tensor(case["src"], packed),
        tensor(case["wei"], packed),
        out=laid_out(buffer, dst),
        bias=case["bias"] and tensor(case["bias"]),
        scales=scales,
        zero_points=params(case["zero_points"]),
        post_ops=[post_op(entry) for entry in case["post_ops"]],
        accumulate=case["acc_mode"],
        rounding=case["rounding"] and emugpu.Stochastic(7),
        impl="ref_matmul",
        **options,
    )
    return buffer, scales["dst"].out if case["expected_dst_scales"] else None


def verify(case, **options):
    got, scales = run(case, **options)
    expected = stored(case["expected"], case["dst"]["dt"])
    np.testing.assert_allclose(
        got.astype(np.float64), expected.astype(np.float64), case["rtol"], case["atol"]
    )
    if scales is not None:
        wanted = stored(case["expected_dst_scales"], case["scales"]["dst"]["dt"])
        oracle.assert_same_bits(scales.ravel(), wanted.ravel())
    return got


def test_no_golden_is_missing():
    assert len(CASES) == 240


@slow_on_opencl(CASES, keep_every=115)
def test_within_tolerance_and_equal_to_checked_mode(case, backend):
    got = verify(CASES[case], backend=backend, packed=True)
    oracle.assert_same_bits(got, verify(CASES[case], check=True))


@pytest.mark.parametrize("packed", [False, True])
def test_every_instruction_set_gives_the_same_bits(cpu_paths, packed):
    first = {name: run(case)[0] for name, case in CASES.items()}
    for label in cpu_paths(threads=[2]):
        for name, case in CASES.items():
            oracle.assert_same_bits(run(case, packed)[0], first[name], f"{name}, {label}")
