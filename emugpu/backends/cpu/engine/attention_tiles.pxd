from .attention_records cimport Worker
from .interrupts cimport Interrupts


cdef bint run_part(
    Worker *worker, Py_ssize_t part, Interrupts *interrupts, bint is_caller
) noexcept nogil
