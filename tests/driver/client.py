"""A thin ctypes client of OpenCL, with a virtual GPU of its own.

An ICD loader and the driver each read their settings once. So a client loads its own copies of both
libraries, which lets one test process have several GPUs, beside pyopencl's PoCL.
"""

import ctypes
import shutil
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

import numpy as np
import pyopencl  # first, or it would be linked to a client's copy of its loader

from emugpu.api.virtual_gpu import virtual_environment
from emugpu.system import environment
from emugpu.xe.driver.environment import LIBRARY

USE_HOST_PTR, COPY_HOST_PTR, BUILD_LOG, BINARY_SIZES, BINARIES = 8, 32, 0x1183, 0x1165, 0x1166


class Failed(Exception):
    """An OpenCL call returned this error code."""


def loader_path():
    """The ICD loader in pyopencl's wheel."""
    package = Path(pyopencl.__file__).parent
    return next(package.parent.glob("pyopencl*/**/libOpenCL*"))


def sizes(*values):
    return np.array(values, np.uint64)


def _as_c(value):
    if isinstance(value, np.ndarray):
        return c_void_p(value.ctypes.data)
    return c_uint64(value) if isinstance(value, int) else value


class Client:
    """`call` and `create` take a function's name without "cl". Handles are integers."""

    def __init__(self, device, folder, race_seed=None, **variables):
        self.library = shutil.copy(LIBRARY, folder)
        own = {"OCL_ICD_VENDORS": self.library}
        self._variables = {"XDG_CACHE_HOME": str(folder)} | variables
        self._loader = ctypes.CDLL(shutil.copy(loader_path(), folder))
        handle = sizes(0)
        with environment(**virtual_environment(device, race_seed) | own):
            self.call("GetPlatformIDs", 1, handle, None)
        self.platform = int(handle[0])
        self.call("GetDeviceIDs", self.platform, 4, 1, handle, None)
        self.device = int(handle[0])
        self.context = self.new_context()
        self.queue = self.create("CreateCommandQueue", self.context, self.device, 0)

    def raw(self, name, *arguments, returns=c_int):
        if name.endswith("INTEL"):
            lookup = ("GetExtensionFunctionAddressForPlatform", self.platform, f"cl{name}".encode())
            function = ctypes.CFUNCTYPE(returns)(self.raw(*lookup, returns=c_void_p))
        else:
            function = self._loader[f"cl{name}"]
            function.restype = returns
        # Any call that concerns a program may start the builder, which keeps its environment.
        with environment(**self._variables if "Program" in name else {}):
            return function(*map(_as_c, arguments))

    def call(self, name, *arguments):
        if status := self.raw(name, *arguments):
            raise Failed(status)

    def create(self, name, *arguments):
        status = c_int(1)
        made = self.raw(name, *arguments, byref(status), returns=c_void_p)
        if status.value:
            raise Failed(status.value)
        return made

    def info(self, name, *arguments):
        size = c_size_t()
        self.call(name, *arguments, 0, None, byref(size))
        answer = np.zeros(size.value, np.uint8)
        self.call(name, *arguments, size.value, answer, None)
        return answer.tobytes()

    def number(self, name, *arguments):
        return int.from_bytes(self.info(name, *arguments), "little")

    def text(self, name, *arguments):
        return self.info(name, *arguments)[:-1].decode()

    def enqueue(self, name, *arguments):
        self.call(f"Enqueue{name}", self.queue, *arguments, 0, None, None)

    def new_context(self):
        return self.create("CreateContext", None, 1, sizes(self.device), None, None)

    def buffer(self, array):
        return self.create("CreateBuffer", self.context, COPY_HOST_PTR, array.nbytes, array)

    def read(self, buffer, dtype=np.int32):
        result = np.zeros(self.number("GetMemObjectInfo", buffer, 0x1102), np.uint8)
        self.enqueue("ReadBuffer", buffer, 1, 0, result.size, result)
        return result.view(dtype)

    def from_source(self, text):
        texts = (ctypes.c_char_p * 1)(text.encode())
        return self.create("CreateProgramWithSource", self.context, 1, texts, None)

    def from_binary(self, binary):
        arguments = (sizes(self.device), sizes(len(binary)), (ctypes.c_char_p * 1)(binary), None)
        return self.create("CreateProgramWithBinary", self.context, 1, *arguments)

    def build(self, program, options=""):
        self.call("BuildProgram", program, 0, None, options.encode(), None, None)
        return program

    def log(self, program):
        return self.text("GetProgramBuildInfo", program, self.device, BUILD_LOG)

    def binary(self, program):
        binary = np.zeros(self.number("GetProgramInfo", program, BINARY_SIZES), np.uint8)
        self.call("GetProgramInfo", program, BINARIES, 8, sizes(binary.ctypes.data), None)
        return binary.tobytes()

    def kernel(self, program, name):
        return self.create("CreateKernel", program, name.encode())

    def set_arguments(self, kernel, *values):
        """An integer is a buffer's handle, a NumPy scalar a value, and a range local memory."""
        for index, value in enumerate(values):
            if isinstance(value, range):
                self.call("SetKernelArg", kernel, index, len(value), None)
            else:
                data = sizes(value) if isinstance(value, int) else np.array(value)
                self.call("SetKernelArg", kernel, index, data.nbytes, data)

    def launch(self, kernel, global_size, local_size=None, offset=None):
        vectors = (each and sizes(*each) for each in (offset, global_size, local_size))
        self.enqueue("NDRangeKernel", kernel, len(global_size), *vectors)

    def run(self, kernel, global_size, local_size, *values):
        """Launch with these arguments. Arrays are copied to buffers, and back."""
        arguments = [self.buffer(x) if isinstance(x, np.ndarray) else x for x in values]
        self.set_arguments(kernel, *arguments)
        self.launch(kernel, global_size, local_size)
        for value, buffer in zip(values, arguments, strict=True):
            if isinstance(value, np.ndarray):
                value[...] = self.read(buffer, value.dtype).reshape(value.shape)
                self.call("ReleaseMemObject", buffer)


def status_of(function, *arguments):
    try:
        function(*arguments)
    except Failed as error:
        return error.args[0]
    return 0
