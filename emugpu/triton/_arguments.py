"""Turns a launch's Python arguments into the values of the kernel's parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from emugpu.triton._accesses import Descriptor
from emugpu.triton._ir import Value


class Arguments:
    """`values` has one entry for each parameter, and `allocations` the memory of the tensors."""

    def __init__(self, parameters: Sequence[Value], takes_host_tensors: bool) -> None:
        self._parameters, self._takes_host_tensors = parameters, takes_host_tensors
        self.values: list[Any] = []
        self.allocations: set[range] = set()
        self.has_raw_pointers = False

    def add(self, type_: Any, argument: Any) -> None:
        """`type_` is the argument's entry in Triton's signature."""
        if isinstance(type_, tuple):
            for each in zip(type_, argument, strict=True):
                self.add(*each)
        elif type_.startswith("tensordesc"):
            self._add_descriptor(argument)
        elif type_.startswith("*"):
            self._add_numbers(self._address(argument))
        elif type_ != "constexpr":
            self._add_numbers(argument)

    def _next(self) -> Value:
        return self._parameters[len(self.values)]

    def _add_numbers(self, *numbers: Any) -> None:
        for number in numbers:
            self.values.append(np.array(number).astype(self._next().dtype))

    def _add_descriptor(self, given: Any) -> None:
        flags = given.padding == "nan", getattr(given, "round_f32_to_tf32", False)
        base = self._address(given.base)
        if self._next().is_pointer:  # Before Hopper, the compiler turns descriptors into pointers.
            self._add_numbers(base, *given.shape, *given.strides, flags[0])
            self._add_numbers(*flags[1:] * (self._next().dtype == np.bool_))
        else:
            self.values.append(Descriptor(base, given.shape, given.strides, *flags))
        self._add_numbers(*given.shape, *given.strides)

    def _address(self, tensor: Any) -> int:
        if tensor is None:
            return 0
        holder = getattr(tensor, "base", tensor)  # `triton.reinterpret` wraps a tensor.
        if not hasattr(holder, "untyped_storage"):
            self.has_raw_pointers = True
            return tensor if isinstance(tensor, int) else int(tensor.data_ptr())
        if not _is_in_host_memory(holder):
            raise ValueError(
                f"argument {len(self.values)} is on {holder.device}, not the virtual GPU"
            )
        if holder.numel() and not (
            self._takes_host_tensors or holder.is_cuda or holder.is_xpu or holder.is_pinned()
        ):
            raise ValueError(
                f"Pointer argument (at {len(self.values)}) cannot be accessed from Triton "
                "(cpu tensor?)"
            )
        storage = holder.untyped_storage()
        self.allocations.add(range(storage.data_ptr(), storage.data_ptr() + storage.nbytes()))
        return int(tensor.data_ptr())


def _is_in_host_memory(tensor: Any) -> bool:
    """A tensor of the virtual GPU gives its device as `cuda`, so the dispatcher is asked."""
    import torch

    return bool(torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.CPU))
