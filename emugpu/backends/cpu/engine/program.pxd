from .records cimport Program


cdef class StoredProgram:
    cdef Program record
    cdef list owned

    cdef void *allocate(self, size_t size) except NULL
