from .program cimport StoredProgram


cdef int list_additions(StoredProgram program, Py_ssize_t filled) except -1
