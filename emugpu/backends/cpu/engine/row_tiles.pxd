from .row_records cimport Pass, Tile, Worker


cdef void run_tile(Worker *worker, const Pass *instructions, const Tile *tile) noexcept nogil
