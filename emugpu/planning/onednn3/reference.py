"""The arithmetic of oneDNN 3.13's two reference kernels, `ref_gemm` and `ref_matmul`."""

from __future__ import annotations

from emugpu.devices.device import Device
from emugpu.planning.onednn3.epilogue import reference_steps
from emugpu.planning.onednn3.evidence import evidence_of
from emugpu.planning.onednn3.scope import beyond_scope
from emugpu.planning.scaling import INPUT_SCALES, INPUT_ZERO_POINTS, given
from emugpu.plans.arithmetic import Arithmetic, Staging
from emugpu.plans.dot import vector_dot
from emugpu.plans.evidence import Evidence
from emugpu.plans.flatten import MAX_PARTS
from emugpu.plans.reduction import Level, Reduction
from emugpu.problem.dtypes import DType
from emugpu.problem.post_ops import Eltwise, Sum
from emugpu.problem.problem import Problem


def real_reference(problem: Problem, device: Device) -> tuple[Arithmetic, Evidence] | None:
    """What the real kernel computes, or None for a problem that is beyond it or the model.

    `ref_matmul` is written to scale the sum of each group. But it takes a missing zero point for
    one that changes at every k, so it rounds, scales and adds each product on its own.
    """
    k, attrs = problem.src.shape[-1], problem.attrs
    if problem.has_runtime_dims or not 0 < k <= MAX_PARTS or attrs.accumulate == "f16":
        return None
    if any(beyond_scope(problem)):
        return None
    scales = tuple(name for name in INPUT_SCALES if given(problem, name))
    groups = [attrs.group_along_k(name) or 1 for name in INPUT_ZERO_POINTS]
    chunk = min(*groups, *(attrs.group_along_k(name) or k for name in scales), k)
    levels: tuple[Level, ...] = (Level(chunk=chunk, scales=scales, type=DType.F32, onto="zero"),)
    in_integers = not problem.src.type.is_float and chunk > 1
    if not scales and chunk == 1 and (_has_exact_products(problem) or _is_ref_gemm(problem)):
        levels = ()
    src, weights = (Staging(given(problem, name)) for name in INPUT_ZERO_POINTS)
    dot = vector_dot(DType.S32 if in_integers else DType.F32)
    steps = tuple(reference_steps(problem))
    arithmetic = Arithmetic(dot, Reduction(k, levels), steps, src=src, weights=weights)
    return arithmetic, evidence_of(problem, device, arithmetic)


def _has_exact_products(problem: Problem) -> bool:
    """Whether rounding a product changes nothing, short of underflow, so that it may be fused."""
    return max(problem.src.type.bits, problem.weights.type.bits) <= 16


def _is_ref_gemm(problem: Problem) -> bool:
    """Whether `ref_gemm`, which fuses every product, takes the problem first."""
    src, weights, attrs = problem.src, problem.weights, problem.attrs
    kinds = [type(op) for op in attrs.post_ops]
    return (
        (weights.type.is_8bit or weights.type == src.type == problem.dst.type)
        and problem.dst.type.is_float
        and not attrs.params()
        and kinds in ([], [Sum], [Eltwise], [Sum, Eltwise])
    )
