from .macro_tile cimport Worker
from .records cimport OutputTile


cdef bint run_chains(Worker *worker, OutputTile tile) noexcept nogil
