from .native cimport Block, View
from .records cimport Entry


cdef View gather(
    const Entry *entry, Py_ssize_t row, Py_ssize_t col, const Block *shape, bint as_flags
) noexcept nogil
cdef void clear_padding(
    const Entry *entry, Py_ssize_t row, Py_ssize_t col, const Block *block
) noexcept nogil
