"""Running plans through OpenCL, with the emulator's bits. pyopencl is imported on first use."""

from emugpu.backends.opencl.hardware import dialect_of, find_device, identify
from emugpu.backends.opencl.resident import is_resident
from emugpu.backends.opencl.runner import load

__all__ = ["dialect_of", "find_device", "identify", "is_resident", "load"]
