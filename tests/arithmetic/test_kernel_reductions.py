"""The reductions of cuBLAS's kernels: their bits on each back end, their error, and their words."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import oracle
import pytest
from oracle.reduction import summed

from emugpu.accuracy.float64 import Evaluation
from emugpu.accuracy.random_error import random_error_bound
from emugpu.accuracy.tolerance import sum_error
from emugpu.api.describe import describe
from emugpu.api.execution import prepare_plan
from emugpu.api.options import resolve_options
from emugpu.api.request import collect
from emugpu.devices.files import as_device
from emugpu.errors import InvalidProblem
from emugpu.planning.instructions import plan_arithmetic
from emugpu.planning.opencl.tensor_cores import tensor_reduction
from emugpu.plans.arithmetic import Arithmetic
from emugpu.plans.dot import matrix_dot, vector_dot
from emugpu.plans.reduction import Level, Reduction
from emugpu.plans.reduction_program import program_of
from emugpu.problem.dtypes import DType
from emugpu.reports.arithmetic_report import arithmetic_fields

K = 333
FMA, HOPPER = vector_dot(DType.F32), matrix_dot("hopper", "bf16", "bf16")
SPLIT = Level(parts=3, chunk=120, among="groups")
TREE = (Level(parts=2, chunk=4, among="threads"),) * 5
STORED = replace(SPLIT, stored_as=DType.BF16)
ORDERS = {
    "32 partitions that take k in chunks of 4 (added as a halving tree)": (FMA, (SPLIT, *TREE), 1),
    "in tiles of 32, with the short tile first": (HOPPER, (), 32),
    "adds 8 bf16 products": (replace(HOPPER, adder=replace(HOPPER.adder, terms=8)), (SPLIT,), 1),
    "added to the bias in bf16": (HOPPER, (replace(SPLIT, onto="bias", type=DType.BF16),), 32),
    "added to the bias in order": (HOPPER, (replace(SPLIT, onto="bias"),), 1),
    "to which the bias is added": (HOPPER, (STORED, Level(parts=1, onto="bias")), 64),
    "in 2 buffers, except for the last": (
        HOPPER,
        (Level(parts=5, chunk=32, buffers=2, last_leads=True, among="groups"),),
        1,
    ),
}
EACH_ORDER = pytest.mark.parametrize("words", ORDERS)


def case(words):
    dot, levels, first_tile = ORDERS[words]
    rng = np.random.default_rng(0)
    src, weights, bias = (
        rng.standard_normal(shape).astype(ml_dtypes.bfloat16) for shape in ((5, K), (K, 24), 24)
    )
    bias = bias * 64 if "bias" in words else None
    request, arrays = collect(src, weights, np.empty((5, 24), np.float32), bias=bias)
    arithmetic = Arithmetic(dot, Reduction(K, levels, first_tile=first_tile))
    factors = src.astype(np.float32), weights.astype(np.float32)
    expected = summed(*factors, dot, levels, {"bias": bias}, None, 0, first_tile)
    return (
        plan_arithmetic(describe(request), as_device("h100"), "own", arithmetic),
        arrays,
        expected,
    )


@EACH_ORDER
@pytest.mark.parametrize(
    "options", [{}, {"check": True}, pytest.param({"backend": "opencl"}, marks=pytest.mark.opencl)]
)
def test_bits(words, options):
    plan, arrays, expected = case(words)
    result = prepare_plan(plan, resolve_options(arrays, "h100", **options)).run(arrays)
    oracle.assert_same_bits(result, expected)


@EACH_ORDER
def test_the_tensor_core_kernels_decline_only_trees_and_buffers(words):
    is_declined = tensor_reduction(case(words)[0], "hopper") is None
    assert is_declined == ("tree" in words or "buffers" in words)


@EACH_ORDER
def test_the_error_is_within_both_bounds(words):
    plan, arrays, result = case(words)
    evaluation = Evaluation(plan.problem, arrays)
    block = evaluation.whole
    sums = evaluation.sums(block)
    assert (abs(result - sums) <= sum_error(plan, evaluation, block, sums)).all()
    assert (
        abs(result - sums) <= random_error_bound(plan).error(evaluation.norms(block), sums)
    ).all()


@EACH_ORDER
def test_the_report_words_it_once(words):
    assert "; ".join(arithmetic_fields(case(words)[0]).values()).count(words) == 1


@pytest.mark.parametrize(
    "reduction",
    [
        Reduction(K, (Level(cuts=(9, 5)),)),
        Reduction(K, (Level(chunk=-1),)),
        Reduction(K, (Level(parts=2, multiple=0),)),
        Reduction(K, first_tile=0),
    ],
)
def test_a_reduction_that_does_not_divide_k_is_refused(reduction):
    with pytest.raises(InvalidProblem, match=r"positive sizes|at least 1"):
        program_of(Arithmetic(FMA, reduction), K)
