"""The quick proof that an output overlaps nothing."""

import numpy as np

from emugpu.backends.cpu import is_dense_and_apart


def test_it_is_numpys_test_of_bounds_for_a_dense_output(rng):
    memory = np.zeros((12, 4), np.float32)
    for _ in range(500):
        first, start, step = rng.integers(10), rng.integers(12), rng.choice([-3, -1, 1, 2])
        dst, src = memory[first : first + 2].T, memory[start::step, ::step][:2]
        is_apart = not np.may_share_memory(dst, src)
        assert is_dense_and_apart({"src": src, "dst": dst}, "dst") == is_apart


def test_it_proves_nothing_of_other_outputs_and_operands():
    dense, read_only = np.zeros((4, 4)), np.frombuffer(bytes(64))
    for dst, src in ((dense[::2], np.zeros(1)), (read_only, dense), (dense, dense), (dense, [])):
        assert not is_dense_and_apart({"src": src, "dst": dst}, "dst")
