"""What a device's compiler offers beyond OpenCL C 1.2. None of it changes a result's bits."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from emugpu.devices.device import Device

EXACT_DIVISION = "correctly rounded division and square root"


class Dpas(NamedTuple):
    """The matrix instruction of an Intel GPU. `device` is the name of the GPU's preset."""

    device: str
    unit: str
    lanes: int
    has_tf32: bool


def dpas_of(device: Device, has_tf32: bool) -> Dpas | None:
    if not device.unit.startswith("xe"):
        return None
    return Dpas(device.name, device.unit, device.architecture.subgroup_size, has_tf32)


@dataclass(frozen=True)
class Dialect:
    name: str
    gpu: bool = True  # unroll every tile, and move aligned data four elements at a time
    compute_capability: int = 0  # NVIDIA's, times ten
    sub_group_sizes: tuple[int, ...] = ()
    native_half: bool = False
    integer_dot: bool = False
    exact_division: bool = True  # and square root
    lacks: tuple[str, ...] = ()  # missing f32 features, such as subnormals
    compute_units: int = 1
    dpas: Dpas | None = None
    takes_patches: bool = True  # until the driver has refused one; see `ptx_patch.py`

    @property
    def unit(self) -> str:
        """The matrix unit that kernels may use natively. Only Hopper's was checked on a card."""
        return "hopper" if self.compute_capability == 90 else "none"

    @property
    def ptx(self) -> bool:
        """Whether inline PTX is available, with `fma.rn.f16x2` and `dp4a`."""
        return self.compute_capability >= 61

    @property
    def matrix_units(self) -> bool:
        """Whether that PTX also has the integer `mma` and `cp.async`."""
        return self.compute_capability >= 80

    @property
    def features(self) -> list[str]:
        offered = {
            "sub-groups": bool(self.sub_group_sizes),
            "native f16": self.native_half or self.ptx,
            "integer dot product": self.integer_dot or self.ptx,
            "integer matrix units": self.matrix_units,
            "tensor cores": self.unit == "hopper",
            f"DPAS as on {self.dpas and self.dpas.device}": self.dpas is not None,
        }
        return [name for name, present in offered.items() if present]

    @property
    def shortcomings(self) -> list[str]:
        return [*self.lacks, *([] if self.exact_division else [EXACT_DIVISION])]


def usual_dialect(device: Device) -> Dialect:
    """The dialect that the device's driver should have, for printing or compiling offline."""
    if device.architecture.dialect == "intel":
        sizes = tuple(size for size in (8, 16, 32) if size >= device.architecture.subgroup_size)
        dpas = dpas_of(device, has_tf32=False)  # ocloc 22.43 has only a draft of that built-in
        return Dialect(device.name, sub_group_sizes=sizes, native_half=True, dpas=dpas)
    units = device.eu_count // device.architecture.eus_per_subslice
    capability = 90 if device.arch == "hopper" else 0
    return Dialect(device.name, compute_capability=capability, compute_units=units)
