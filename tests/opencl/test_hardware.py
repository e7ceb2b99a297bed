"""Which strategies a device gets, from what its driver reports."""

from dataclasses import dataclass

import pytest

from emugpu.backends.opencl.hardware import identify
from emugpu.devices.files import presets

pytest.importorskip("pyopencl")


@dataclass(frozen=True)
class Reported:
    name: str
    max_compute_units: int = 24
    vendor_id: int = 0x8086
    type: int = 4  # a GPU
    extensions: str = ""
    max_clock_frequency: int = 1100
    compute_capability_major_nv: int = 9
    compute_capability_minor_nv: int = 0


@pytest.mark.parametrize(
    ("name", "arch"),
    [
        ("Intel(R) UHD Graphics 630", "gen9"),
        ("Intel(R) HD Graphics P530", "gen9"),
        ("Intel(R) Gen9 HD Graphics NEO", "gen9"),
        ("Intel(R) Iris(R) Plus Graphics 655 [0x3ea5]", "gen9"),
        ("Intel(R) Iris(R) Xe Graphics", "xe_lp"),
        ("Intel(R) Iris(R) Xe MAX Graphics", "xe_lp"),
        ("Intel(R) UHD Graphics 770", "xe_lp"),
        ("Intel(R) Graphics [0x9a49]", "xe_lp"),
        ("Intel(R) HD Graphics 5500", "generic"),
        ("Intel(R) Arc(TM) A770 Graphics", "generic"),
    ],
)
def test_intel_gpus(name, arch):
    device = identify(Reported(name))
    assert (device.arch, device.eu_count, device.name) == (arch, 24, name)


def test_nvidia_gpus():
    def card(name, units, **reported):
        return identify(
            Reported(name, units, 0x10DE, 4, "cl_nv_device_attribute_query", **reported)
        )

    assert card("NVIDIA H100 80GB HBM3", 132) == presets()["h100+onednn-2.3"]
    assert card("NVIDIA H200", 132) == presets()["h200+onednn-2.3"]
    smaller = card("NVIDIA H100 PCIe", 114)
    assert (smaller.arch, smaller.eu_count, smaller.hw_threads) == ("hopper", 456, 456 * 16)
    assert card("NVIDIA A100", 108, compute_capability_major_nv=8).arch == "generic"
