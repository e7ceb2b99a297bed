"""What a repeated operator needs of its tensors, in Cython because every call asks for it."""

cimport numpy as cnp
from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject
from cpython.ref cimport Py_INCREF

import torch

from emugpu.problem.strided import OFFSET_PERIOD

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    object new_array "PyArray_NewFromDescr"(
        PyTypeObject *kind, cnp.dtype dtype, int dims, cnp.npy_intp *shape, cnp.npy_intp *strides,
        void *data, int flags, PyObject *parent,
    )

cdef object Tensor = torch.Tensor
cdef object is_cpu = torch._C.TensorBase.is_cpu.__get__  # which a virtual GPU does not replace
cdef Py_ssize_t offset_period = OFFSET_PERIOD


def signature_of(tuple settings not None, tuple args not None):
    """Return a key of the settings and of all about the arguments but their tensors' values, and
    the tensors. `repr` tells 1 from 1.0, and 0 from -0."""
    cdef list signature = list(settings), tensors = []
    for x in args:
        if PyObject_TypeCheck(x, <PyTypeObject *>Tensor):
            signature.append(x.dtype)
            signature.append(x.shape)
            signature.append(x.stride())
            signature.append(<Py_ssize_t>x.storage_offset() % offset_period)
            signature.append(is_cpu(x))
            signature.append(x.is_neg())
            tensors.append(x)
        else:
            signature.append(repr(x))
    return tuple(signature), tensors


cdef class ArrayLayout:
    """An array's type, shape and strides, without its memory."""

    cdef cnp.dtype dtype
    cdef int dims
    cdef cnp.npy_intp[64] shape, strides  # NumPy has no more dims

    def __cinit__(self, cnp.ndarray array not None):
        self.dtype, self.dims = array.dtype, array.ndim
        for dim in range(self.dims):
            self.shape[dim], self.strides[dim] = array.shape[dim], array.strides[dim]

    def view(self, tensor):
        """An array of this layout at the tensor's address, which keeps the tensor alive."""
        cdef size_t address = tensor.data_ptr()
        if not address:
            raise ValueError("the tensor has no memory")
        Py_INCREF(self.dtype)  # NumPy takes over this reference
        array = new_array(
            <PyTypeObject *>cnp.ndarray, self.dtype, self.dims, self.shape, self.strides,
            <void *>address, cnp.NPY_ARRAY_WRITEABLE, NULL,
        )
        cnp.set_array_base(array, tensor)
        return array


cdef class ByAddress:
    """Calls `run` with the addresses of the tensors that it is given."""

    cdef object run

    def __cinit__(self, run):
        self.run = run

    def __call__(self, *tensors):
        return self.run(*[x.data_ptr() for x in tensors])
