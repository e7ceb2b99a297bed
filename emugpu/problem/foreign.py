"""Recognises and converts PyTorch tensors and pyopencl arrays, without importing either library."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from emugpu.errors import InvalidProblem
from emugpu.problem.dtypes import DType

# NumPy and PyTorch give a type the same name.
_BY_NAME = {f"torch.{type_.numpy_name}": type_ for type_ in DType}


def is_resident(value: object) -> bool:
    """Whether the value is a pyopencl array, which resides in device memory."""
    module = sys.modules.get("pyopencl.array")
    return isinstance(value, getattr(module, "Array", ()))


def is_torch(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def torch_type(dtype: object) -> DType | None:
    """The type that a `torch.dtype` stands for; None for anything else."""
    return _BY_NAME.get(str(dtype)) if type(dtype).__module__ == "torch" else None


def from_torch(tensor: Any, name: str) -> np.ndarray:
    """A NumPy view of a CPU tensor, with the same strides. Packed fp4 pairs become uint8."""
    torch = sys.modules["torch"]
    if tensor.device.type != "cpu":
        raise InvalidProblem(f"{name} is on {tensor.device}; pass its .cpu() copy")
    if tensor.is_quantized or tensor.is_nested or tensor.layout != torch.strided:
        raise InvalidProblem(f"{name} is a sparse, nested or quantized tensor; pass a dense one")
    type_ = torch_type(tensor.dtype)
    try:
        tensor = tensor.detach().resolve_neg()
        if is_fp4_pairs(tensor):
            type_ = DType.U8
        if type_ is None:
            return np.asarray(tensor.numpy())
        bits = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))
        return np.asarray(bits.numpy()).view(type_.numpy)
    except (TypeError, RuntimeError) as error:
        raise InvalidProblem(f"{name} is not an array: {error}") from None


def is_fp4_pairs(tensor: Any) -> bool:
    return str(tensor.dtype) == "torch.float4_e2m1fn_x2"


def to_torch(array: np.ndarray) -> Any:
    """A PyTorch tensor that shares the array's memory."""
    torch = sys.modules["torch"]
    if array.dtype.isbuiltin == 1:
        return torch.from_numpy(array)
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(getattr(torch, array.dtype.name))
