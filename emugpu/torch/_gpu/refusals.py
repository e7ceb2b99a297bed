"""What needs a real GPU, and therefore fails at once and by name."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from typing import Any, NoReturn

import torch

from emugpu.errors import Unsupported
from emugpu.patching import class_like, replace, when_imported, wrap
from emugpu.torch._gpu.tensors import gpu_of

_GPU_COLLECTIVES = ("nccl", "xccl")


def install(undo: ExitStack) -> None:
    for module in (torch.cuda, torch.cuda.graphs):
        replace(undo, module, "CUDAGraph", class_like(module.CUDAGraph, _refuse_graph))
        replace(undo, module, "graph_pool_handle", _refuse_graph)
    if torch.distributed.is_available():
        c10d = torch.distributed.distributed_c10d
        wrap(undo, c10d, "_new_process_group_helper", _new_group)
        for module in (torch.distributed, c10d, torch.distributed.device_mesh):
            wrap(undo, module, "init_process_group", _init_process_group)
    when_imported(undo, "torch.utils.cpp_extension", partial(_refuse_gpu_sources, undo))
    wrap(undo, torch.Tensor, "__dlpack__", _dlpack)
    for module in (torch, torch.utils.dlpack):
        wrap(undo, module, "to_dlpack", _dlpack)
    replace(undo, torch.Tensor, "__cuda_array_interface__", _array_interface())


def _refuse_graph(*_: Any, **__: Any) -> NoReturn:
    raise Unsupported(
        "the virtual GPU has no CUDA graphs; run the operators without capturing them"
    )


def _init_process_group(original: Any, backend: Any = None, *args: Any, **kwargs: Any) -> Any:
    _refuse_gpu_collectives(backend)  # before waiting for the other processes
    return original(backend or "gloo", *args, **kwargs)  # PyTorch would choose the GPU's.


def _new_group(
    original: Any, size: int, rank: int, ranks: Any, backend: Any, *args: Any, **kwargs: Any
) -> Any:
    _refuse_gpu_collectives(backend)
    return original(size, rank, ranks, backend, *args, **kwargs)


def _refuse_gpu_collectives(backend: Any) -> None:
    for name in _GPU_COLLECTIVES:
        if name in str(backend).lower():
            raise Unsupported(f"{name.upper()} needs a real GPU; use the gloo back end")


def _dlpack(original: Any, tensor: Any, /, **kwargs: Any) -> Any:
    if gpu_of(tensor):
        raise BufferError("another library cannot read the virtual GPU's memory; call cpu() first")
    return original(tensor, **kwargs)


def _array_interface() -> property:
    original: Any = torch.Tensor.__cuda_array_interface__

    def get(tensor: Any) -> Any:
        if gpu_of(tensor):
            raise AttributeError("another library cannot read the virtual GPU's memory")
        return original.__get__(tensor)

    return property(get)


def _refuse_gpu_sources(undo: ExitStack, cpp_extension: Any) -> None:
    """`load` and `load_inline` would spend minutes compiling kernels that cannot run."""

    def compiled(original: Any, name: str, sources: Any, *args: Any, **kwargs: Any) -> Any:
        if any(str(x).endswith((".cu", ".cuh", ".sycl")) for x in sources):
            raise Unsupported(
                f"{name} is a compiled GPU extension, whose kernels emugpu cannot run"
            )
        return original(name, sources, *args, **kwargs)

    wrap(undo, cpp_extension, "_jit_compile", compiled)
