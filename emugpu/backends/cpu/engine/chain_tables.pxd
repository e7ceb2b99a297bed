from .records cimport Chains


cdef int cut_into_panels(Chains *chains) except -1
