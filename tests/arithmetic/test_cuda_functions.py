"""The special-function unit and CUDA's f32 functions, against an H100's results for every input.

A hash covers the 2**24 inputs that share a top byte. `make test-functions` checks them all.
"""

import hashlib
import json
import lzma
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from selection import rotation

from emugpu.backends.cpu import load_rows
from emugpu.backends.cpu.engine.row_steps import STEP_OPERANDS, apply_step
from emugpu.devices.special_functions import MEASURED_UNIT
from emugpu.planning.aten import activations
from emugpu.planning.aten.elementwise import plan_elementwise, step
from emugpu.problem.strided import Strided

DATA = Path(__file__).parents[1] / "data"
RECORDED = json.loads(lzma.decompress((DATA / "h100_functions.json.xz").read_bytes()))
FORMULAS = {name: partial(step, name.replace(".", "_")) for name in RECORDED} | {
    "gelu": activations.gelu,
    "gelu_tanh": partial(activations.gelu, approximate="tanh"),
    "softplus": activations.softplus,
    "mish": activations.mish,
    "elu": activations.elu,
}
CHUNK = 1 << 14
SAMPLE_STRIDE = 262_139  # a prime, so that the inputs' low bits vary


def function(name):
    """It maps a chunk of inputs' bits to the results' bits. Every NaN is 7fffffff."""
    layout = Strided("f32", (CHUNK,), (1,))
    run = load_rows(plan_elementwise(FORMULAS[name], layout, [layout], {})).run
    results = np.empty(CHUNK, np.uint32)

    def apply(inputs):
        run(results.ctypes.data, inputs.ctypes.data)
        return results

    return apply


def sample():
    """Inputs of every sign and exponent, after the special ones."""
    inputs = np.arange(CHUNK, dtype=np.uint32) * np.uint32(SAMPLE_STRIDE)
    specials = np.array([0, 1, 2, 128, 1e-45, 2**-126, np.inf, np.nan], np.float32)
    inputs[:16] = np.concatenate([specials, -specials]).view(np.uint32)
    return inputs


def slice_hash(name, top_byte):
    apply, found = function(name), hashlib.sha256()
    inputs = np.arange(CHUNK, dtype=np.uint32) + np.uint32(top_byte << 24)
    for _ in range((1 << 24) // CHUNK):
        found.update(apply(inputs))
        inputs += CHUNK
    return found.hexdigest()[:16]


@pytest.fixture(scope="module")
def top_bytes(pytestconfig):
    """One in the square of `--sample`, and others with each commit."""
    stride = min(pytestconfig.getoption("sample") ** 2, 256)
    return range(rotation(pytestconfig.rootpath) % stride, 256, stride)


@pytest.mark.slow
@pytest.mark.every_input
@pytest.mark.parametrize("name", RECORDED)
def test_every_input(name, top_bytes):
    assert [top for top in top_bytes if slice_hash(name, top) != RECORDED[name][top]] == []


def test_exp_from_minus_eight_to_minus_two():
    assert slice_hash("exp", 0xC0) == RECORDED["exp"][0xC0]


@pytest.mark.parametrize("name", RECORDED)
def test_a_sample_on_each_instruction_set(name, cpu_paths):
    expected = json.loads((DATA / "function_samples.json").read_bytes())[name]
    for setting in cpu_paths(threads=(1,)):
        assert hashlib.sha256(function(name)(sample())).hexdigest()[:16] == expected, setting


@pytest.mark.parametrize("name", STEP_OPERANDS)
def test_lengths_and_broadcasts_change_nothing(name, cpu_paths):
    rng = np.random.default_rng(0)
    operands = rng.choice(sample(), (STEP_OPERANDS[name], 601)).view(np.float32)
    operands[:, ::2] = rng.standard_normal((len(operands), 301))
    operands[:, 1:200:2] = rng.choice(sample()[:16], (len(operands), 100)).view(np.float32)

    def bits(*vectors):
        results = apply_step(name, MEASURED_UNIT, *vectors)
        return np.where(np.isnan(results), -1, results.view(np.int32)).tolist()

    expected = bits(*operands)
    for setting in cpu_paths(threads=(1,)):
        for length in (0, 1, 3, 8, 15, 17, 256, 601):
            assert bits(*operands[:, :length]) == expected[:length], setting
        for place in range(len(operands)):
            single, repeated = list(operands), operands.copy()
            single[place] = repeated[place] = operands[place, 0]
            assert bits(*single) == bits(*repeated)[: 601 if len(single) > 1 else 1], setting
