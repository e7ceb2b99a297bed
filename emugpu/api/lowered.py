"""Running a contraction or a convolution: its arrays become matrices, by views where they can."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from emugpu.api.execution import Runner
from emugpu.api.host import check_outputs, require_memory
from emugpu.api.operands import Operand, as_tensor, is_resident, with_axis
from emugpu.api.request import Arrays, Request, collect, result_type
from emugpu.errors import InvalidProblem, Unsupported
from emugpu.lowering.lowering import Matrix, Strided
from emugpu.problem.dtypes import DType, as_dtype
from emugpu.problem.post_ops import Sum
from emugpu.problem.problem import label
from emugpu.problem.tensor import TensorDesc, format_shape

_OUTPUTS = ("dst", "mask")


def collect_tensors(src: Any, weights: Any, data: Mapping[str, Any]) -> tuple[Request, Arrays]:
    """`collect`, without the dims that `matmul` adds around a 1-D operand."""
    src, weights = as_tensor(src, "src"), as_tensor(weights, "weights")
    if src.ndim != 1 and weights.ndim != 1:
        return collect(src, weights, **data)
    request, arrays = collect(_not_1d(src), _not_1d(weights), **data)
    arrays.update(src=src, weights=weights)
    inputs = [(name, _signature(arrays[name])) for name in ("src", "weights")]
    return request._replace(operands=(*inputs, *request.operands[2:])), arrays


def _not_1d(array: Operand) -> Operand:
    return with_axis(array, 0) if array.ndim == 1 else array


def _signature(array: Operand) -> Any:
    return array if isinstance(array, TensorDesc) else (array.shape, array.strides, array.dtype)


class Call:
    """A request in the user's own dims: what there is to lower."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.operands: dict[str, Strided] = {}
        self.dtypes: dict[str, np.dtype[Any]] = {}
        types: dict[str, DType] = {}
        for name, signature in request.operands:
            if isinstance(signature, TensorDesc):
                raise InvalidProblem(f"{label(name)} is a TensorDesc, which has no data to run on")
            shape, strides, self.dtypes[name] = signature
            types[name] = as_dtype(self.dtypes[name], label(name))
            self.operands[name] = Strided(shape, strides, types[name].itemsize)
        if "dst" not in types and any(isinstance(op, Sum) for op in request.post_ops):
            raise InvalidProblem("a Sum post-op reads out, so out must be given")
        self.dtypes.setdefault("dst", result_type(types, request.dtype).numpy)

    def as_gemm(self, matrices: Mapping[str, Matrix]) -> Request:
        operands = ((name, (x.shape, x.strides, self.dtypes[name])) for name, x in matrices.items())
        return self.request._replace(operands=tuple(operands))


class Lowered:
    """All that a call needs besides its arrays. It is cached; `runner` runs the GEMM."""

    def __init__(
        self, call: Call, matrices: Mapping[str, Matrix], result: Strided, runner: Runner
    ) -> None:
        if "dst" not in call.operands:
            size = math.prod(result.shape) * result.itemsize
            require_memory(size, f"the result, {format_shape(result.shape)},")
        for name, matrix in matrices.items():
            what = f"{label(name)}, copied as a {format_shape(matrix.shape)} matrix,"
            require_memory(matrix.copied_bytes, what)
        self._result, self._runner, self._dtype = result, runner, call.dtypes["dst"]
        self._copied_outputs = [x for x in _OUTPUTS if x in matrices and matrices[x].copy_of]
        self._reshaped = {
            name: matrix
            for name, matrix in matrices.items()
            if name not in call.operands or matrix != (*call.operands[name][:2], None)
        }
        # A result that the back end allocates itself is spared the checks for overlap.
        dense = Strided.dense(matrices["dst"].shape, result.itemsize)
        if "dst" not in call.operands and matrices["dst"] == (dense.shape, dense.strides, None):
            del self._reshaped["dst"]

    def run(self, arrays: Arrays, resident: bool) -> Operand:
        """`resident` says whether any operand is a pyopencl array."""
        if "dst" not in arrays and "dst" in self._reshaped:
            arrays["dst"] = self._allocate(arrays.values() if resident else ())
        if self._copied_outputs:
            check_outputs(arrays)
        bound, copies = arrays.copy(), {}
        for name, (shape, strides, copy_of) in self._reshaped.items():
            array = arrays[name]
            if copy_of is not None:
                if is_resident(array):
                    raise Unsupported(
                        f"{label(name)} is a pyopencl array whose strides do not fold into a "
                        f"{format_shape(shape)} matrix; pass it as a NumPy array"
                    )
                original = _view(array, copy_of.shape, copy_of.strides)
                array = original.copy()
                copies[name] = original, array
            bound[name] = _view(array, shape, strides)
        result = self._runner(bound)
        for name in self._copied_outputs:
            np.copyto(*copies[name])
        if "dst" in arrays:
            return arrays["dst"]
        shape, strides, _ = self._result
        same = result.shape == shape and result.strides == strides
        return result if same else _view(result, shape, strides)

    def _allocate(self, operands: Iterable[Operand]) -> Operand:
        """The result lives where the operands do."""
        shape, strides, _ = self._result
        for like in filter(is_resident, operands):
            place = like.queue or like.context
            return type(like)(place, shape, self._dtype, strides=strides, allocator=like.allocator)
        return np.ndarray(shape, self._dtype, strides=strides)


def _view(array: Operand, shape: tuple[int, ...], strides: tuple[int, ...]) -> Operand:
    """Other strides from the same first element."""
    if not isinstance(array, np.ndarray):
        return type(array)(
            array.queue or array.context,
            shape,
            array.dtype,
            data=array.base_data,
            offset=array.offset,
            strides=strides,
            events=array.events,
        )
    if array.flags.forc and array.size:  # several times faster than as_strided
        return np.ndarray(shape, array.dtype, array, 0, strides)
    return as_strided(array, shape, strides)
