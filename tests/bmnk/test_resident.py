"""Contractions and convolutions of pyopencl arrays."""

import numpy as np
import oracle
import pytest

import emugpu

pytestmark = pytest.mark.opencl


@pytest.fixture
def upload():
    cl = pytest.importorskip("pyopencl")
    arrays = pytest.importorskip("pyopencl.array")
    queue = cl.CommandQueue(cl.create_some_context(interactive=False))
    return lambda values: arrays.to_device(queue, values)


def test_a_contraction_stays_on_the_device(rng, upload):
    scores, values = rng.random((2, 3, 5, 7), np.float32), rng.random((3, 7, 3, 4), np.float32)
    result = emugpu.einsum("bhqk,bkhd->bqhd", upload(scores), upload(values)[1:])
    oracle.assert_same_bits(result.get(), emugpu.einsum("bhqk,bkhd->bqhd", scores, values[1:]))


@pytest.mark.parametrize("kernel", [1, 3])
def test_a_convolution_stays_on_the_device(rng, upload, kernel):
    src, weights = (
        rng.random((2, 4, 6, 5), np.float32),
        rng.random((3, 4, kernel, kernel), np.float32),
    )
    bias = rng.random(3, np.float32)
    result = emugpu.conv(upload(src), upload(weights), bias=upload(bias))
    oracle.assert_same_bits(result.get(), emugpu.conv(src, weights, bias=bias))


def test_weights_that_cudnn_takes_in_another_order(rng, upload):
    src, weights = (rng.random(x).astype(np.float16) for x in ((2, 32, 4, 5), (32, 32, 3, 3)))
    result = emugpu.conv(upload(src), upload(weights), device="h100")
    oracle.assert_same_bits(result.get(), emugpu.conv(src, weights, device="h100"))


def test_an_operand_that_needs_a_copy_is_refused(upload):
    a, b = np.ones((2, 3, 4), np.float32), np.ones((4, 3, 5), np.float32)
    with pytest.raises(emugpu.Unsupported, match="weights is a pyopencl array whose strides"):
        emugpu.einsum("mxy,yxn->mn", upload(a), upload(b))
