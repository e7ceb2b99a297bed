"""A call that has been seen before takes a short cut. Any difference must lead off it."""

import inspect
import json

import numpy as np
import oracle
import pytest
from conformance.arrays import F16, F32, random
from oracle import assert_same_bits

import emugpu
from emugpu.api.execution import prepare
from emugpu.devices.files import as_device, device_json


@pytest.fixture
def pair(rng):
    return random(rng, (8, 8), F32), random(rng, (8, 8), F32)


def test_new_values_are_read_and_out_is_returned(rng, backend):
    for _ in range(3):
        src, weights, bias, out = (random(rng, (8, 8), F32) for _ in range(4))
        assert emugpu.matmul(src, weights, bias=bias, out=out, backend=backend) is out
        assert_same_bits(out, oracle.matmul(src, weights, bias=bias))


def test_layouts_that_differ_in_one_way(pair):
    src, weights = pair
    alike = [weights, weights.T, weights[::-1], weights[:, :7], weights[None], weights[0]]
    alike += [weights.astype(F16), weights.astype(">f4"), weights.view(np.recarray)]
    expected = []
    for other in alike:
        prepare.cache_clear()
        expected.append(emugpu.matmul(src, other))
    for other, wanted in zip(alike * 3, expected * 3, strict=True):
        assert_same_bits(emugpu.matmul(src, other), wanted)


def test_a_bias_is_not_taken_for_out(pair):
    other = pair[0].copy()
    for _ in range(2):
        assert_same_bits(emugpu.matmul(*pair, bias=other), oracle.matmul(*pair, bias=other))
        assert_same_bits(emugpu.matmul(*pair, out=other), oracle.matmul(*pair))


def test_a_bias_is_converted_every_time(pair, rng):
    for bias in rng.standard_normal((3, 8)):
        expected = oracle.matmul(*pair, bias=bias.astype(F32))
        assert_same_bits(emugpu.matmul(*pair, bias=bias), expected)


@pytest.mark.parametrize(
    "keyword", [name for name in inspect.signature(emugpu.matmul).parameters if name != "check"]
)
def test_no_argument_is_overlooked(pair, keyword):
    arguments = dict(zip(("src", "weights"), pair, strict=True))
    emugpu.matmul(**arguments)
    with pytest.raises(emugpu.InvalidProblem):
        emugpu.matmul(**arguments | {keyword: "nonsense"})


@pytest.mark.opencl
def test_checked_mode_is_not_overlooked(pair):
    pytest.importorskip("pyopencl")
    emugpu.matmul(*pair, backend="opencl")
    with pytest.raises(emugpu.Unsupported, match="checked mode"):
        emugpu.matmul(*pair, backend="opencl", check=True)


@pytest.mark.parametrize("variable", ["DEVICE", "BACKEND", "RACE_SEED", "ISA", "NUM_THREADS"])
def test_the_environment_is_read_every_time(pair, monkeypatch, variable):
    emugpu.matmul(*pair)
    monkeypatch.setenv(f"EMUGPU_{variable}", "nonsense")
    with pytest.raises(emugpu.InvalidProblem, match="nonsense"):
        emugpu.matmul(*pair)


def test_a_device_file_is_read_every_time(pair, tmp_path):
    file = tmp_path / "mine.json"
    file.write_text(json.dumps(device_json(as_device("uhd-630"))))
    emugpu.matmul(*pair, device=str(file))
    file.write_text("{}")
    with pytest.raises(emugpu.InvalidProblem, match=r"mine\.json"):
        emugpu.matmul(*pair, device=str(file))


def test_out_is_checked_every_time(pair):
    src, weights = pair
    emugpu.matmul(src, weights, out=np.empty_like(src))
    expected = oracle.matmul(src, weights)
    assert_same_bits(emugpu.matmul(src, weights, out=src), expected)
    src.flags.writeable = False
    with pytest.raises(emugpu.InvalidProblem, match="read-only"):
        emugpu.matmul(weights, weights, out=src)
