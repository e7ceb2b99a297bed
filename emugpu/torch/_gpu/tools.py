"""PyTorch's own tools that need help with a GPU that has no driver."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch._subclasses import fake_utils
from torch._subclasses.fake_tensor import FakeTensorConverter

from emugpu.patching import when_imported, wrap
from emugpu.torch._gpu.keys import COMPOSITE, LEAF
from emugpu.torch._gpu.placement import as_the_programs_code
from emugpu.torch._this_thread import not_emulated


def install(undo: ExitStack) -> None:
    wrap(undo, torch._ops, "_compute_keyset", _without_our_keys)
    wrap(undo, FakeTensorConverter, "from_real_tensor", _as_on_the_cpu)
    wrap(undo, fake_utils, "_check_fake_real_tensors", _as_on_the_cpu)  # for `opcheck`
    wrap(undo, torch.autograd.profiler.profile, "__init__", _profile_of_the_host)
    wrap(undo, torch._C._autograd, "_push_saved_tensors_default_hooks", _push_hooks)
    when_imported(undo, "torch._export.non_strict_utils", partial(_keep_sizes_dynamic, undo))


def _keep_sizes_dynamic(undo: ExitStack, export: Any) -> None:
    """`torch.export` looks for `torch.tensor` with `is`, but is given PyTorch's own function."""

    def override(original: Any, mode: Any, function: Any, *args: Any) -> Any:
        return original(mode, torch.tensor if function == torch.tensor else function, *args)

    wrap(undo, export._NonStrictTorchFunctionHandler, "_override", override)


def _without_our_keys(original: Any, *args: Any) -> Any:
    """Higher-order operators such as `cond` are dispatched in Python, and have no kernels there."""
    return original(*args).remove(COMPOSITE).remove(LEAF)


def _as_on_the_cpu(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Autograd aborts the process if a tracer's fake tensor is on a GPU that has no driver."""
    with not_emulated():
        return original(*args, **kwargs)


def _profile_of_the_host(original: Any, /, *args: Any, **kwargs: Any) -> None:
    kwargs.pop("use_cuda", None)
    original(*args, **kwargs | {"use_device": None, "use_cpu": True})


def _push_hooks(original: Any, pack: Any, unpack: Any) -> None:
    """Checkpointing and offloading ask for the device of each tensor that autograd saves."""
    original(partial(as_the_programs_code, pack), unpack)
