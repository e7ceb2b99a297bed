"""Running a call beside the oracle."""

import numpy as np
import oracle
import pytest
from conformance.arrays import owner

import emugpu

IMPLEMENTATIONS = ("nocopy", "ref_gemm", "ref_matmul")

# For a test that builds OpenCL kernels of its own, at about a second each.
opencl_is_slow = pytest.mark.parametrize(
    "backend",
    ["emulator", pytest.param("opencl", marks=[pytest.mark.opencl, pytest.mark.slow])],
    indirect=True,
)


def slow_on_opencl(cases, keep_every=None):
    """Parametrise over `case` and `backend`. On OpenCL the quick suite keeps one case in
    `keep_every`, or none."""
    marks = pytest.mark.opencl, pytest.mark.slow
    rows = [pytest.param(case, "emulator") for case in cases]
    for index, case in enumerate(cases):
        is_quick = keep_every and index % keep_every == 0
        rows.append(pytest.param(case, "opencl", marks=marks[:1] if is_quick else marks))
    return pytest.mark.parametrize(("case", "backend"), rows, indirect=["backend"])


def apply_eltwise(op, x, **options):
    """emugpu's own value of an eltwise algorithm, without its scale, at every x."""
    x = np.asarray(x, np.float32)
    # With K = 0 the chain of ref_matmul is its bias alone, so even -0 arrives unchanged.
    nothing = np.empty((1, 0), np.float32), np.empty((0, x.size), np.float32)
    post_ops = [emugpu.Eltwise(op.alg, op.alpha, op.beta)]
    row = emugpu.matmul(*nothing, bias=x.ravel(), post_ops=post_ops, impl="ref_matmul", **options)
    return row.reshape(x.shape)


class Expectation:
    """One call and the oracle's verdict on it, to be verified any number of times.

    The oracle borrows emugpu's values of exp, tanh and the like, which have their own tests,
    so that whole chains can be compared to the bit.
    """

    def __init__(self, src, weights, **options):
        self.operands, self.options = (src, weights), options
        self.impl = oracle.implementation(src, weights, **options)
        self.result = oracle.matmul(src, weights, approximate=apply_eltwise, **options)
        self.out = options.get("out")
        self.old_out = None if self.out is None else self.out.copy()

    def verify(self, note="", **options):
        options = self.options | options
        if self.out is not None:
            self.out[...] = self.old_out
            memory = owner(self.out).tobytes()
        dropout = options.get("dropout")
        mask = dropout and dropout.mask
        if mask is not None:
            mask[...] = 7

        plan = emugpu.plan(*self.operands, **options)
        assert plan.impl == self.impl, plan.declined
        got = emugpu.matmul(*self.operands, **options)
        assert self.out is None or got is self.out
        got = np.array(got)
        oracle.assert_same_bits(self._comparable(got), self._comparable(self.result), note)

        if mask is not None:
            oracle.assert_same_bits(mask, oracle.keep_mask(mask.shape, dropout.p, dropout.seed))
        if self.out is not None:
            self.out[...] = self.old_out
            assert owner(self.out).tobytes() == memory, f"wrote outside out. {note}"
        return got

    def _comparable(self, result):
        """ref_gemm leaves the sign of a zero open."""
        if self.impl != "ref_gemm":
            return result
        return np.where(result == 0, np.zeros_like(result), result)


def agrees(src, weights, **options):
    """Assert that emugpu gives the oracle's bits, and return them."""
    return Expectation(src, weights, **options).verify()


def hazards(plan):
    return {hazard.name for hazard in plan.hazards}
