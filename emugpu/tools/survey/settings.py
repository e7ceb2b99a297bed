"""The environment variables that change which kernels cuBLAS runs for PyTorch."""

from __future__ import annotations

import os

from emugpu.devices.device import Device
from emugpu.devices.survey import survey_of

_VARIABLES = (
    "CUBLAS_WORKSPACE_CONFIG",
    "CUBLASLT_WORKSPACE_SIZE",
    "DISABLE_ADDMM_CUDA_LT",
    "TORCH_BLAS_PREFER_CUBLASLT",
)
_DEFAULT_ON_HOPPER = "CUBLAS_WORKSPACE_CONFIG=:4096:8"  # Deterministic programs often set it.


def current_settings(device: Device) -> list[str]:
    """Each that is set, as NAME=value. A survey lists them after its versions of software."""
    found = [f"{name}={value}" for name in _VARIABLES if (value := os.environ.get(name))]
    return [each for each in found if each != _DEFAULT_ON_HOPPER or device.unit != "hopper"]


def differing_settings(device: Device) -> list[str]:
    """Those that either this process or the device's survey has, but not both."""
    if device.survey is None:
        return []
    surveyed = {each for each in survey_of(device.survey).software.split(", ") if "=" in each}
    return sorted(surveyed ^ set(current_settings(device)))
