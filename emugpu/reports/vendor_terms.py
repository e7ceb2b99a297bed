"""How reports name the parts of a GPU: in its own vendor's terms."""

from __future__ import annotations

from emugpu.devices.device import Device

_NVIDIA_TERMS = {
    "work-group": "thread block",
    "work-item": "thread",
    "hardware thread": "warp",
    "local memory": "shared memory",
    "subslice": "SM",
    "idle EUs": "idle SMs",
    "the matrix unit": "a tensor core",
}


def is_nvidia(device: Device) -> bool:
    return device.architecture.dialect == "ptx"


def in_vendor_terms(text: str, device: Device) -> str:
    """Replace OpenCL's and Intel's terms by CUDA's, if the device is an NVIDIA GPU."""
    if is_nvidia(device):
        for term, cuda_term in _NVIDIA_TERMS.items():
            text = text.replace(term, cuda_term)
    return text
