from .native cimport Strip
from .records cimport Entry, Job, Panels


cdef bint has_gemv_kernel(const Job *job, int side, bint is_16_aligned) noexcept nogil
cdef void pack_quantized(
    const Entry *entry, Py_ssize_t begin, Py_ssize_t end, Py_ssize_t lane, Py_ssize_t lanes,
    Panels to,
) noexcept nogil
cdef void gemv_quantized(
    const Entry *entry, Py_ssize_t begin, Py_ssize_t end, Py_ssize_t lane, Py_ssize_t lanes,
    const Strip *strip,
) noexcept nogil
