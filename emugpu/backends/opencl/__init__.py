"""Running plans through OpenCL, with the emulator's bits. pyopencl is imported on first use."""

from emugpu.backends.opencl.hardware import find_device, identify
from emugpu.backends.opencl.resident import is_resident
from emugpu.backends.opencl.runner import load
from emugpu.backends.opencl.tiles import own_tiles

__all__ = ["find_device", "identify", "is_resident", "load", "own_tiles"]
