from .records cimport Entry, Job, Panels


cdef bint needs_packing(const Job *job, bint swapped, bint is_b, bint by_columns) noexcept nogil
cdef void pack(
    const Entry *entry, bint is_b, Py_ssize_t row, Py_ssize_t col, Py_ssize_t rows,
    Py_ssize_t cols, Panels to,
) noexcept nogil
cdef void clear_spare_lanes(
    Panels b, Py_ssize_t words, Py_ssize_t lanes, Py_ssize_t vector
) noexcept nogil
