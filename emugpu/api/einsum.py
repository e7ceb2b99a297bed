"""`einsum`: a contraction of two arrays as one GEMM."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from emugpu.api.execution import prepare
from emugpu.api.lowered import Call, Lowered, collect_tensors
from emugpu.api.matmul import split_options
from emugpu.api.options import Options, resolve_options
from emugpu.api.request import Request
from emugpu.errors import InvalidProblem
from emugpu.lowering.contraction import contraction_result, lower_contraction


def einsum(subscripts: str, *operands: Any, **options: Any) -> Any:
    """`numpy.einsum` of two operands, with `matmul`'s arithmetic and keywords.

    The first operand is src and the second is the weights. k runs over the summed indices in
    the order in which the operands name them. The bias and the post-ops' operands broadcast
    against the result, and a scale or a zero point against its own tensor.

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
    request, arrays = collect_tensors(operands[0], operands[1], data)
    resolved = resolve_options(arrays, **choices)
    result = _lower(subscripts, request, resolved).run(arrays, resolved.resident_on is not None)
    if data.get("out") is not None:
        return data["out"]
    return result[()] if isinstance(result, np.ndarray) and not result.ndim else result


@lru_cache(maxsize=512)
def _lower(subscripts: str, request: Request, options: Options) -> Lowered:
    call = Call(request)
    # Dropout draws by position in the GEMM's result, which must not depend on any strides.
    lowering = lower_contraction(subscripts, call.operands, request.dropout is not None)
    # pyopencl can only download a contiguous array, so that is worth slower stores.
    resident = options.resident_on is not None
    result = contraction_result(lowering, call.dtypes["dst"].itemsize, by_columns_too=resident)
    operands = call.operands | {"dst": call.operands.get("dst", result)}
    matrices = {name: lowering.fold(name, array) for name, array in operands.items()}
    return Lowered(call, matrices, result, prepare(call.as_gemm(matrices), options))
