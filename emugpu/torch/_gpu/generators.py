"""The GPU's random number generators, whose state is a seed and an offset into Philox's stream."""

from __future__ import annotations

import secrets
import struct
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import torch

from emugpu.patching import class_like, replace
from emugpu.torch._gpu.memory import is_on_gpu
from emugpu.torch._this_thread import _this, current_gpu

_HostGenerator = torch._C.Generator
_STATE = struct.Struct("<QQ")
_lock = threading.Lock()
# The dispatcher hands a kernel a new Python object, which shares only the C++ generator.
_by_address: WeakValueDictionary[int, GpuGenerator] = WeakValueDictionary()
_applied_seeds: WeakSet[Callable[[], None]] = WeakSet()


class GpuGenerator(torch._C.Generator):  # type: ignore[misc]
    """To PyTorch's C++ it is a generator of the host, which holds the seed."""

    _device: torch.device
    _offset: int

    def __new__(cls, device: torch.device) -> GpuGenerator:
        self: GpuGenerator = super().__new__(cls)
        self._device, self._offset = device, 0
        _by_address[self._cdata] = self
        return self

    def __init__(self, device: torch.device) -> None:
        pass

    @property
    def device(self) -> torch.device:
        return self._device

    def manual_seed(self, seed: int) -> GpuGenerator:
        super().manual_seed(seed)
        self._offset = 0
        return self

    def seed(self) -> int:
        seed = secrets.randbits(53)
        self.manual_seed(seed)
        return seed

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> GpuGenerator:
        if offset % 4:
            raise RuntimeError("offset must be a multiple of 4")
        self._offset = offset % 2**64
        return self

    def get_state(self) -> Any:
        state = _STATE.pack(self.initial_seed(), self._offset)
        return torch.tensor(list(state), dtype=torch.uint8, device="cpu")

    def set_state(self, state: Any) -> GpuGenerator:
        if not isinstance(state, torch.Tensor):
            raise TypeError(f"expected a torch.ByteTensor, but got {type(state).__name__}")
        if state.dtype != torch.uint8 or not state.is_cpu:
            raise TypeError("RNG state must be a torch.ByteTensor")
        if state.numel() not in (8, _STATE.size):  # a seed alone will do
            raise RuntimeError("RNG state is wrong size")
        seed, offset = _STATE.unpack(bytes(state.flatten().tolist()).ljust(_STATE.size, b"\0"))
        self.set_offset(offset)
        super().manual_seed(seed)
        return self

    def clone_state(self) -> GpuGenerator:
        return GpuGenerator(self._device).set_state(self.get_state())

    def __reduce__(self) -> tuple[Any, ...]:
        return GpuGenerator, (self._device,), (self.initial_seed(), self._offset)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.manual_seed(state[0]).set_offset(state[1])

    def advance(self, increment: int) -> tuple[int, int]:
        """The seed and the offset for a launch, which no other launch then gets."""
        with _lock:
            offset, self._offset = self._offset, (self._offset + increment) % 2**64
            return self.initial_seed(), offset


@cache
def default_generator(backend: str) -> GpuGenerator:
    """Like a GPU's, it starts from a random seed, and lasts as long as the process."""
    generator = GpuGenerator(torch.device(backend, 0))
    generator.seed()
    return generator


def is_drawn_on_gpu(*values: Any) -> bool:
    """Whether a call with these arguments uses a generator of the GPU."""
    tensors = [x for x in values if isinstance(x, torch.Tensor)]
    if _this.is_gpu_call:
        return not any(x.is_meta for x in tensors)
    return any(map(is_on_gpu, tensors))


def gpu_generator(given: Any, backend: str) -> GpuGenerator:
    """The generator for a call on the GPU, whose `generator` argument is `given`."""
    generator = default_generator(backend) if given is None else _by_address.get(given._cdata)
    if generator is None:
        raise _wrong_device(backend, given)
    return generator


def require_host_generator(given: Any) -> None:
    if given is not None and (generator := _by_address.get(given._cdata)) is not None:
        raise _wrong_device("cpu", generator)


def _wrong_device(expected: str, generator: Any) -> RuntimeError:
    found = generator.device.type
    return RuntimeError(f"Expected a '{expected}' device type for generator but found '{found}'")


def _new_generator(device: Any = "cpu") -> Any:
    gpu = current_gpu()
    is_gpu = gpu is not None and gpu.is_named_by(device)
    return GpuGenerator(torch.device(device)) if is_gpu else _HostGenerator(device)


def install(undo: ExitStack, backend: str) -> None:
    module = getattr(torch, backend)
    replace(undo, torch, "Generator", class_like(_HostGenerator, _new_generator))
    replace(undo, module, "default_generators", (default_generator(backend),))
    replace(undo, module.random, "_lazy_call", lambda call, **_: call())
    replace(undo, module.random, "_lazy_init", lambda: None)
    replace(undo, module.random, "current_device", lambda: 0)
    replace(undo, module.random, "device_count", lambda: 1)
    # PyTorch keeps the last seeds that were given while there was no GPU.
    for seed, _ in filter(None, module._lazy_seed_tracker.get_calls()):
        if seed not in _applied_seeds:
            _applied_seeds.add(seed)
            seed()
