from .macro_tile cimport Task, Worker
from .records cimport OutputTile


cdef bint schedule_chains(Task *task, int threads) noexcept nogil
cdef bint run_chains(Worker *worker, OutputTile tile) noexcept nogil
