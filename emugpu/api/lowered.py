"""Running a contraction or a convolution as a GEMM, on views of its arrays or else on copies."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import cast

import numpy as np

from emugpu.api.describe import require_data
from emugpu.api.host import check_outputs, output_names, require_memory
from emugpu.api.observers import Runner
from emugpu.api.operands import Operand, is_resident, restrided
from emugpu.api.request import Arrays, Request, result_type
from emugpu.errors import Unsupported
from emugpu.lowering.lowering import GemmOperand, Lowering
from emugpu.problem.attributes import PARAMS
from emugpu.problem.dtypes import as_dtype
from emugpu.problem.groups import groups_of
from emugpu.problem.packed import Packed
from emugpu.problem.problem import label
from emugpu.problem.tensor import Strided, format_shape


class Tensors:
    """A request's operands in the user's own dims, before they are folded into matrices."""

    def __init__(self, request: Request) -> None:
        require_data(request)
        self.request = request
        self.operands = cast("dict[str, Strided]", dict(request.operands))
        types = {name: as_dtype(x.dtype, label(name)) for name, x in self.operands.items()}
        natural = result_type(types, request.dtype).numpy
        self.result_type = self.operands["dst"].dtype if "dst" in types else natural
        self.outputs = output_names("dynamic_scale" in dict(request.extras.modes))

    def groups(self, lowering: Lowering) -> dict[str, tuple[int, ...]]:
        """For each grouped scale or zero point, the size of a group along each axis."""
        found, given = {}, dict(self.request.extras.groups)
        for name in self.operands.keys() & PARAMS.keys() - {"output_scale"}:
            shape, full = self.operands[name].shape, lowering.shapes[PARAMS[name]]
            if len(shape) <= len(full):
                shape = (1,) * (len(full) - len(shape)) + shape
                found[name] = groups_of(label(name), shape, full, given.get(name, ()))
        return {name: groups for name, groups in found.items() if groups}

    def as_gemm(self, matrices: Mapping[str, GemmOperand]) -> Request:
        """The request for the GEMM over these matrices."""
        dtypes = {name: x.dtype for name, x in self.operands.items()} | {"dst": self.result_type}
        operands = (
            (name, Strided(x.shape, x.strides, dtypes[name])) for name, x in matrices.items()
        )
        groups = tuple((name, x.groups) for name, x in matrices.items() if x.groups)
        extras = self.request.extras._replace(groups=groups)
        return self.request._replace(operands=tuple(operands), extras=extras)


class Folding:
    """Runs a GEMM on a call's arrays, folded into matrices. `resident` if any is a pyopencl one."""

    def __init__(
        self,
        tensors: Tensors,
        matrices: Mapping[str, GemmOperand],
        result: Strided,
        runner: Runner,
        resident: bool,
    ) -> None:
        given = tensors.operands
        if "dst" not in given:
            require_memory(result.nbytes, f"the result, {format_shape(result.shape)},")
        for name, matrix in matrices.items():
            what = f"{label(name)}, copied as a {format_shape(matrix.shape)} matrix,"
            require_memory(matrix.copied_bytes, what)
        self._result, self._runner, self._resident = result, runner, resident
        self._outputs = tensors.outputs
        self._copied_outputs = [x for x in self._outputs if x in matrices and matrices[x].copy_of]
        self._reshaped = {
            name: matrix
            for name, matrix in matrices.items()
            if name not in given or matrix[:3] != (*given[name][:2], None)
        }
        # Let the back end allocate the result if it can, since that skips the checks for overlap.
        dense = Strided.dense(matrices["dst"].shape, result.dtype)
        if "dst" not in given and matrices["dst"][:3] == (dense.shape, dense.strides, None):
            del self._reshaped["dst"]

    def run(self, arrays: Arrays) -> Operand:
        if "dst" not in arrays and "dst" in self._reshaped:
            arrays["dst"] = self._allocate(arrays.values() if self._resident else ())
        if self._copied_outputs:
            check_outputs(arrays, self._outputs)
        bound, copies = arrays.copy(), {}
        for name, (shape, strides, copy_of, _) in self._reshaped.items():
            array = arrays[name]
            if type(array) is Packed and (copy_of is not None or len(shape) > 4):
                array = array.unpack()
            if copy_of is not None:
                if is_resident(array):
                    raise Unsupported(
                        f"{label(name)} is a pyopencl array whose strides do not fold into a "
                        f"{format_shape(shape)} matrix; pass it as a NumPy array"
                    )
                original = restrided(array, copy_of.shape, copy_of.strides)
                array = original.copy()
                copies[name] = original, array
            bound[name] = restrided(array, shape, strides)
        result = self._runner(bound)
        for name in self._copied_outputs:
            np.copyto(*copies[name])
        if "dst" in arrays:
            return arrays["dst"]
        shape, strides, _ = self._result
        same = result.shape == shape and result.strides == strides
        return result if same else restrided(result, shape, strides)

    def _allocate(self, operands: Iterable[Operand]) -> Operand:
        """A new result: a pyopencl array if one of the operands is, and otherwise a NumPy array."""
        shape, strides, dtype = self._result
        for like in filter(is_resident, operands):
            place = like.queue or like.context
            return type(like)(place, shape, dtype, strides=strides, allocator=like.allocator)
        return np.ndarray(shape, dtype, strides=strides)
