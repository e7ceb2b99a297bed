from .records cimport Program


cdef class StoredProgram:
    cdef Program record
    cdef list owned
    cdef readonly Py_ssize_t nbytes

    cdef void *allocate(self, size_t size) except NULL
