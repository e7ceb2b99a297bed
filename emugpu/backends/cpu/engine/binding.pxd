from .native cimport Kernels
from .records cimport Arithmetic, Job, Launch, Route


cdef class StoredArithmetic:
    cdef Arithmetic record
    cdef tuple names
    cdef bytearray steps, groupings

    cdef int bind(self, Job *job, const Kernels *kernels, dict arrays) except -1


cdef class StoredRoute:
    cdef Route record
    cdef bytearray ops, runs, joinings


cdef class StoredLaunches:
    cdef Launch *launches
    cdef Route *routes
    cdef Py_ssize_t count
    cdef tuple owners
