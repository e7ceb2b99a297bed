from .macro_tile cimport Task, Worker
from .records cimport OutputTile


cdef Py_ssize_t launches_in_one_pass(const Task *task, Py_ssize_t left) noexcept nogil
cdef bint run_k_blocks(Worker *worker, OutputTile tile) noexcept nogil
