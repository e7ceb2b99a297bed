"""The environment variables that change which kernels cuBLAS runs for PyTorch."""

from __future__ import annotations

import os

# Each variable, and the value that it stands for on Hopper if it is not set.
_NEUTRAL = {
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    "CUBLASLT_WORKSPACE_SIZE": "1024",
    "DISABLE_ADDMM_CUDA_LT": "0",
    "TORCH_BLAS_PREFER_CUBLASLT": "0",
}


def changed_settings() -> list[str]:
    """Each as NAME=value."""
    values = {name: os.environ.get(name) for name in _NEUTRAL}
    return [f"{name}={x}" for name, x in values.items() if x and x != _NEUTRAL[name]]
