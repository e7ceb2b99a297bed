"""Keys for the cache of calls, in Cython because every call makes, hashes and compares one."""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.string cimport strncmp

from sys import modules

from emugpu.problem.tensor import Strided, TensorDesc

cnp.import_array()

cdef extern from *:
    "extern char **environ;"
    char **environ


@cython.final
cdef class Layouts:
    """The names, types, shapes and strides of some arrays, as a hashable key.

    Iterating yields each name with a `Strided` or a `TensorDesc`.
    """

    cdef list kinds  # each name, then its dtype if it is a NumPy array, or else its whole layout
    cdef bytes sizes  # of each NumPy array: its number of dims, its shape and its strides

    def __cinit__(self, dict arrays not None):
        cdef Py_ssize_t count = 0
        self.kinds = []
        for name, array in arrays.items():
            self.kinds.append(name)
            if cnp.PyArray_Check(array):
                self.kinds.append(<object>cnp.PyArray_DESCR(array))
                count += 1 + 2 * cnp.PyArray_NDIM(array)
            elif type(array) is TensorDesc:
                self.kinds.append(array)
            else:
                self.kinds.append((array.shape, array.strides, array.dtype))
        self.sizes = PyBytes_FromStringAndSize(NULL, count * sizeof(cnp.npy_intp))
        cdef cnp.npy_intp *sizes = <cnp.npy_intp *>PyBytes_AS_STRING(self.sizes)
        for array in arrays.values():
            if cnp.PyArray_Check(array):
                sizes = write_sizes(sizes, array)

    def __hash__(self):
        cdef size_t mixed = hash(self.sizes)
        for kind in self.kinds:
            mixed = 31 * mixed + <size_t>hash(kind)
        return <Py_ssize_t>(mixed >> 1)

    def __eq__(self, other):
        if type(other) is not Layouts:
            return NotImplemented
        return self.sizes == (<Layouts>other).sizes and self.kinds == (<Layouts>other).kinds

    def __iter__(self):
        sizes = memoryview(self.sizes).cast("n")
        for name, kind in zip(self.kinds[::2], self.kinds[1::2]):
            if isinstance(kind, cnp.dtype):
                dims = sizes[0]
                kind = tuple(sizes[1 : 1 + dims]), tuple(sizes[1 + dims : 1 + 2 * dims]), kind
                sizes = sizes[1 + 2 * dims :]
            yield name, kind if type(kind) is TensorDesc else Strided(*kind)


cdef cnp.npy_intp *write_sizes(cnp.npy_intp *to, cnp.ndarray array) noexcept:
    """Write an array's ndim, shape and strides. Returns the address after them."""
    cdef int dim, dims = cnp.PyArray_NDIM(array)
    to[0] = dims
    for dim in range(dims):
        to[1 + dim] = cnp.PyArray_DIM(array, dim)
        to[1 + dims + dim] = cnp.PyArray_STRIDE(array, dim)
    return to + 1 + 2 * dims


def simple_call_key(src, weights, out, bias, tuple others not None):
    """Return the cache key of a simple matmul call, and its arrays by name.

    The key covers everything but the arrays' values. It is None unless the arrays are plain NumPy
    or pyopencl arrays, and each of `others` is None, a bool, a string, a type or ().
    """
    arrays = {"src": src, "weights": weights}
    if out is not None:
        arrays["dst"] = out
    if bias is not None:
        arrays["bias"] = bias
    cdef tuple devices = ()
    for array in arrays.values():
        if not cnp.PyArray_CheckExact(array):
            if type(array) is not getattr(modules.get("pyopencl.array"), "Array", None):
                return None, arrays
            if array.queue is None:
                return None, arrays
            devices = (array.queue.device,)  # the last array's decides where the call runs
    for other in others:
        if not is_simple(other):
            return None, arrays
    return (Layouts.__new__(Layouts, arrays), others, devices, emugpu_variables()), arrays


cdef inline bint is_simple(value) noexcept:
    """Whether a value is safe in a key: immutable, and never equal to one with another meaning."""
    if value is None or value is False or value is True or type(value) is str:
        return True
    return type(value) is type or type(value) is tuple and not value


cdef tuple emugpu_variables():
    """Every EMUGPU_* entry of the environment."""
    cdef char **variable = environ
    cdef tuple found = ()
    while variable != NULL and variable[0] != NULL:
        if variable[0][0] == b"E" and not strncmp(variable[0], b"EMUGPU_", 7):
            found += (<bytes>variable[0],)
        variable += 1
    return found
