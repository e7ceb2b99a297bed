"""The virtual GPU as Triton's active driver."""

from __future__ import annotations

from functools import partial
from typing import Any, NoReturn

from emugpu.api.execution import race_seed_in
from emugpu.backends.cpu import getenv
from emugpu.devices.device import Device
from emugpu.errors import Unsupported
from emugpu.reports.vendor_terms import is_nvidia
from emugpu.triton._target import shared_memory_limit, target_of
from emugpu.triton._timing import benchmark, time_by_events, time_by_launches

_BUS_BITS = 4096  # Triton wants a bus width and a clock, but only their product is known.


class Driver:
    """`takes_host_tensors` is false under `exec`, where PyTorch has the GPU too."""

    def __init__(self, device: Device, race_seed: int | None, takes_host_tensors: bool) -> None:
        self.device, self.takes_host_tensors = device, takes_host_tensors
        self._race_seed = race_seed
        self._backend = "cuda" if is_nvidia(device) else "xpu"
        self.utils = self

    def race_seed(self) -> int | None:
        if self._race_seed is None and (text := getenv(b"EMUGPU_RACE_SEED")):
            return race_seed_in(text)
        return self._race_seed

    def is_active(self) -> bool:
        return True

    def get_current_target(self) -> Any:
        return target_of(self.device)

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, index: Any) -> None:
        self.get_device_interface().set_device(index)

    def get_current_stream(self, index: Any = None) -> int:
        return 0

    def get_device_capability(self, index: Any = None) -> tuple[int, int]:
        return divmod(int(self.get_current_target().arch), 10)

    def get_device_properties(self, index: Any = None) -> dict[str, int]:
        device = self.device
        return {
            "max_shared_mem": shared_memory_limit(device),
            "max_num_regs": 65536,
            "multiprocessor_count": device.subslices,
            "warpSize": 32,
            "sm_clock_rate": round(device.clock_mhz * 1e3),
            "mem_clock_rate": round(device.memory_gbs * 4e6 / _BUS_BITS),
            "mem_bus_width": _BUS_BITS,
        }

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu") if self.takes_host_tensors else torch.device(self._backend, 0)

    def get_device_interface(self) -> Any:
        import torch

        return getattr(torch, self._backend)

    def launcher_cls(self, source: Any, _: Any) -> NoReturn:
        raise Unsupported(
            f"{source.name} came from triton.compile, whose machine code cannot run on the "
            "virtual GPU; launch the function of @triton.jit, or the result of its warmup"
        )

    def get_benchmarker(self) -> Any:
        by_events = partial(time_by_events, self._backend)
        return partial(benchmark, time_by_launches if self.takes_host_tensors else by_events)
