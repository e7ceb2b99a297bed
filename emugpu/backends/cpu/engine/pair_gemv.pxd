from .macro_tile cimport Worker
from .records cimport OutputTile


cdef bint run_pair_gemv(Worker *worker, OutputTile tile) noexcept nogil
