"""What a device's compiler offers beyond OpenCL C 1.2. None of it changes a result's bits."""

from __future__ import annotations

from dataclasses import dataclass

from emugpu.devices.device import Device

EXACT_DIVISION = "correctly rounded division and square root"


@dataclass(frozen=True)
class Dialect:
    name: str
    gpu: bool = True  # unroll every tile, and move aligned data four elements at a time
    compute_capability: int = 0  # NVIDIA's, times ten
    sub_group_sizes: tuple[int, ...] = ()
    native_half: bool = False
    integer_dot: bool = False
    exact_division: bool = True  # and square root
    lacks: tuple[str, ...] = ()  # of what every floating-point result needs

    @property
    def ptx(self) -> bool:
        """Inline assembly for `fma.rn.f16x2` and `dp4a`."""
        return self.compute_capability >= 61

    @property
    def matrix_units(self) -> bool:
        """Inline assembly for integer `mma` and `cp.async`."""
        return self.compute_capability >= 80

    @property
    def features(self) -> list[str]:
        offered = {
            "sub-groups": bool(self.sub_group_sizes),
            "native f16": self.native_half or self.ptx,
            "integer dot product": self.integer_dot or self.ptx,
            "integer matrix units": self.matrix_units,
        }
        return [name for name, present in offered.items() if present]

    @property
    def shortcomings(self) -> list[str]:
        return [*self.lacks, *([] if self.exact_division else [EXACT_DIVISION])]


def usual_dialect(device: Device) -> Dialect:
    """That of the device's own driver, for source that is to be read or compiled offline."""
    if device.architecture.dialect == "intel":
        return Dialect(device.name, sub_group_sizes=(8, 16, 32), native_half=True)
    return Dialect(device.name, compute_capability=90 if device.arch == "hopper" else 0)
