from .row_records cimport Reduction, RowKernels, Tile, Value, Worker


cdef const RowKernels *row_kernels_for(const char *isa) noexcept nogil
cdef void start_reduction(Worker *worker, const Reduction *reduction) noexcept nogil
cdef void deal_tile(
    Worker *worker, const Reduction *reduction, const Tile *tile, Value value
) noexcept nogil
cdef void finish_reduction(Worker *worker, const Reduction *reduction) noexcept nogil
