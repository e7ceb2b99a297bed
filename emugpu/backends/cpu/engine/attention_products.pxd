from .attention_records cimport Worker


cdef void pack_queries(Worker *worker) noexcept nogil
cdef void pack_tile(Worker *worker) noexcept nogil
cdef void compute_scores(
    Worker *worker, Py_ssize_t row, Py_ssize_t rows, Py_ssize_t span
) noexcept nogil
cdef void add_values(
    Worker *worker, Py_ssize_t row, Py_ssize_t rows, Py_ssize_t span
) noexcept nogil
