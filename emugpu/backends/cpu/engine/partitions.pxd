from .macro_tile cimport Task, Worker
from .records cimport OutputTile


cdef bint share_partitions(Task *task) noexcept nogil
cdef bint run_partition(Worker *worker, OutputTile tile, Py_ssize_t number) noexcept nogil
