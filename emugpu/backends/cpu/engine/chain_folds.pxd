from libc.stdint cimport int32_t

from .native cimport Addition
from .program cimport StoredProgram


ctypedef struct Ranked:
    # An addition's place in the order: by its level's height above the chains, then by partition.
    int32_t height, part
    Addition addition


cdef Py_ssize_t take_folds(
    StoredProgram program, Ranked *ranked, Py_ssize_t count, Py_ssize_t filled
) except -1
