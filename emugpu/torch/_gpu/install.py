"""Makes a virtual GPU appear in PyTorch, and puts PyTorch back as it was after the last one."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from concurrent.futures.thread import _WorkItem
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from emugpu.patching import wrap
from emugpu.torch._gpu import (
    device_module,
    dispatch,
    factories,
    generators,
    keys,
    libraries,
    refusals,
    serialization,
    streams,
    tensors,
    tools,
    triton_launches,
)
from emugpu.torch._gpu.virtual_gpu import VirtualGpu
from emugpu.torch._products import MatmulRunner
from emugpu.torch._this_thread import _this, open_gpus

_FOR_ANY_BACKEND = (tensors, factories, serialization, refusals, tools, libraries, triton_launches)
_FOR_EACH_BACKEND = (device_module, generators, streams)

_lock = threading.Lock()
_undo = ExitStack()
_installed: set[str] = set()  # the back ends


@contextmanager
def shown_gpu(runner: MatmulRunner) -> Iterator[None]:
    """Show the runner's device to PyTorch, unless PyTorch has a real GPU of that kind."""
    backend, outer, were_keys_on = runner.backend, _this.gpu, keys.are_keys_on()
    with _lock:
        if backend is None or (
            backend not in _installed and getattr(torch, backend).device_count()
        ):
            gpu = None
        else:
            gpu = _this.gpu = VirtualGpu(runner, backend)
            open_gpus.append(gpu)
    if gpu is None:
        yield
        return
    try:
        with _lock:
            _install(gpu.backend)
        dispatch.register(gpu.backend)  # The keys may be on already, for a GPU of another kind.
        # Later would be too late: another thread may make the first tensor on the GPU, and
        # `inference_mode` and autograd put a thread's keys back as they were.
        dispatch.start()
        yield
    finally:
        _this.gpu = outer
        keys.set_keys_on(were_keys_on)
        with _lock:
            open_gpus.remove(gpu)
            if not open_gpus:
                _installed.clear()
                _undo.close()


def _install(backend: str) -> None:
    if not _installed:
        for part in _FOR_ANY_BACKEND:
            part.install(_undo)
        wrap(_undo, threading.Thread, "_bootstrap_inner", _run_with_the_gpu)
        wrap(_undo, _WorkItem, "run", _run_with_the_gpu)  # A pool may be older than the GPU.
        wrap(_undo, torch.library.Library, "impl", _register_kernel)
    if backend not in _installed:
        _installed.add(backend)
        for part in _FOR_EACH_BACKEND:
            part.install(_undo, backend)


def _run_with_the_gpu(original: Any, /, *args: Any) -> None:
    dispatch.start()
    original(*args)


def _register_kernel(original: Any, library: Any, op_name: Any, *args: Any, **kwargs: Any) -> None:
    original(library, op_name, *args, **kwargs)
    name = op_name if isinstance(op_name, str) else op_name.name()
    dispatch.register_custom(name if "::" in name else f"{library.ns}::{name}")
