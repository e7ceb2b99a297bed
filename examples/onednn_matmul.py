"""Intel's own oneDNN multiplies on a virtual GPU, and gives the bits that emugpu.matmul predicts.

pip install onednn==2026.1.0
LD_LIBRARY_PATH=$VIRTUAL_ENV/lib emugpu exec --device arc-b580 -- python onednn_matmul.py arc-b580
"""

import ctypes
import sys
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p

import numpy as np

import emugpu

GPU, IN_ORDER, ALLOCATE = 2, 1, c_void_p(-1)
TYPES = {"float16": 1, "float32": 3}
SRC, WEIGHTS, DST = 1, 33, 17

onednn = ctypes.CDLL("libdnnl.so.3")


class Argument(ctypes.Structure):
    _fields_ = (("number", c_int), ("memory", c_void_p))


def call(name, *arguments):
    if status := getattr(onednn, f"dnnl_{name}")(*arguments):
        sys.exit(f"dnnl_{name} failed with status {status}")


def create(name, *arguments):
    call(name, byref(handle := c_void_p()), *arguments)
    return handle


def describe(array):
    shape = (c_int64 * 12)(*array.shape)
    return create("memory_desc_create_with_strides", 2, shape, TYPES[array.dtype.name], None)


def copy(memory, array, *, to_gpu):
    call("memory_map_data", memory, byref(mapped := c_void_p()))
    ends = (mapped, array.ctypes.data) if to_gpu else (array.ctypes.data, mapped)
    ctypes.memmove(*ends, array.nbytes)
    call("memory_unmap_data", memory, mapped)


rng = np.random.default_rng(0)
a, b = (rng.standard_normal(shape).astype(np.float16) for shape in [(64, 256), (256, 128)])
c = np.empty((64, 128), np.float32)

engine = create("engine_create", GPU, c_size_t(0))
stream = create("stream_create", engine, IN_ORDER)
tensors = (describe(a), describe(b), None, describe(c))
matmul = create("primitive_create", create("matmul_primitive_desc_create", engine, *tensors, None))
src, weights, dst = (create("memory_create", describe(x), engine, ALLOCATE) for x in (a, b, c))
copy(src, a, to_gpu=True)
copy(weights, b, to_gpu=True)
arguments = (Argument * 3)((SRC, src), (WEIGHTS, weights), (DST, dst))
call("primitive_execute", matmul, stream, len(arguments), arguments)
call("stream_wait", stream)
copy(dst, c, to_gpu=False)

predicted = emugpu.matmul(a, b, dtype="f32", device=sys.argv[1])
print(f"{np.sum(c == predicted)} of {c.size} results equal emugpu.matmul's")
