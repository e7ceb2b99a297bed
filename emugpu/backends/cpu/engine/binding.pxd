from .native cimport Kernels
from .records cimport Arithmetic, Job, Launch, Program


cdef class StoredArithmetic:
    cdef Arithmetic record
    cdef tuple names
    cdef bytearray steps, groupings

    cdef int bind(self, Job *job, const Kernels *kernels, dict arrays) except -1


cdef class StoredLaunches:
    cdef Launch *launches
    cdef Program *programs
    cdef Py_ssize_t count
    cdef tuple owners
