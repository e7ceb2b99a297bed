"""`einsum`: a contraction of two arrays as one GEMM."""

from __future__ import annotations

from typing import Any

import numpy as np

from emugpu.api.describe import describe
from emugpu.api.execution import Prepared, own_plan, prepare, prepare_plan, returned
from emugpu.api.lowered import Folding, Tensors
from emugpu.api.options import Options, resolve_options, split_options
from emugpu.api.request import Request, collect
from emugpu.errors import InvalidProblem
from emugpu.float_mode import DefaultFloatMode
from emugpu.lowering.contraction import contraction_result, lower_contraction


def einsum(subscripts: str, *operands: Any, **options: Any) -> Any:
    """`numpy.einsum` of two operands, with `matmul`'s arithmetic and keywords.

    The first operand is src and the second is the weights. k runs over the summed indices in
    the order in which the operands name them. The bias and the post-ops' operands broadcast
    against the result, and a scale or a zero point goes with its own tensor.

    Raises:
        InvalidProblem: The subscripts are malformed, or do not fit the operands.
        Unsupported: A forced implementation, or the device, cannot run the problem.
    """
    if not isinstance(subscripts, str):
        raise InvalidProblem(
            f"subscripts is a {type(subscripts).__name__}; expected a string such as 'ij,jk->ik'"
        )
    if len(operands) != 2:
        raise InvalidProblem(
            f"einsum got {len(operands)} operand{'s' * (len(operands) != 1)}; "
            "expected exactly two operands"
        )
    data, choices = split_options("einsum", options)
    with DefaultFloatMode():
        request, arrays = collect(operands[0], operands[1], **data, as_matrices=False)
        result = prepare(_prepare, request, resolve_options(arrays, **choices), subscripts).run(
            arrays
        )
    if data.get("out") is not None:
        return returned(result, data["out"])
    return result[()] if isinstance(result, np.ndarray) and not result.ndim else result


def _prepare(request: Request, options: Options, subscripts: str) -> Prepared:
    tensors = Tensors(request)
    # Random numbers are indexed by position in the GEMM's result, so that must ignore strides.
    draws = request.extras.dropout is not None or "rounding" in dict(request.extras.modes)
    inputs = {name: x for name, x in tensors.operands.items() if name in ("src", "weights")}
    groups = tensors.groups(lower_contraction(subscripts, inputs, True))
    lowering = lower_contraction(subscripts, tensors.operands, draws or bool(groups))
    # pyopencl downloads only contiguous arrays, so a resident result is one even if it is slower.
    resident = options.resident_on is not None
    result = contraction_result(lowering, tensors.result_type, by_columns_too=resident)
    operands = tensors.operands | {"dst": tensors.operands.get("dst", result)}
    matrices = {name: lowering.fold(name, x, groups.get(name, ())) for name, x in operands.items()}
    gemm = prepare_plan(own_plan(describe(tensors.as_gemm(matrices)), options), options)
    return Prepared(gemm.plan, Folding(tensors, matrices, result, gemm.run, resident).run)
