from .macro_tile cimport Worker
from .records cimport OutputTile


cdef bint run_rounding_test(Worker *worker, OutputTile tile) noexcept nogil
