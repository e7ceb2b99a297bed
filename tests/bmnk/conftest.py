import tracemalloc

import numpy as np
import pytest


@pytest.fixture
def scrambled(rng):
    """The same values in an array whose axes are permuted, sliced and reversed at random."""

    def scramble(values):
        order = rng.permutation(values.ndim) if rng.random() < 0.7 else np.arange(values.ndim)
        steps = [int(rng.choice([1, 1, 1, 1, 2, -1])) for _ in order]
        sizes = [abs(step) * values.shape[axis] for axis, step in zip(order, steps, strict=True)]
        memory = np.full(sizes, 77, values.dtype)
        view = memory[(*(slice(None, None, step) for step in steps), ...)]
        view = view.transpose(np.argsort(order))
        view[...] = values
        return view

    return scramble


@pytest.fixture
def allocated():
    """The peak of the memory that Python and NumPy allocate during a call, once it is planned."""

    def measure(call):
        call()
        tracemalloc.start()
        try:
            call()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    return measure
