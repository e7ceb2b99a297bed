from .attention_records cimport Call, Worker

ctypedef struct Findings:
    bint has_hidden_row  # whose weights went to keys that a bool mask hides
    bint has_nan


cdef inline Py_ssize_t part_words(const Call *call) noexcept nogil:
    """The size of what one part of a block leaves to be merged."""
    return call.block_rows * (call.width + 2)


cdef void finish_part(Worker *worker) noexcept nogil
cdef void save_part(const Worker *worker, float *to) noexcept nogil
cdef void merge_parts(Worker *worker, float *parts) noexcept nogil
cdef Findings store_results(Worker *worker) noexcept nogil
