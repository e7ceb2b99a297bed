"""The process has one thread pool, in this module. Other extensions use it through these."""

cpdef int default_threads() except -1
cpdef int get_threads() except -1

# These are emu_run_parallel, emu_borrow_scratch and emu_return_scratch of host.h.
cdef void run_parallel(
    void (*work)(void *, int, int) noexcept nogil,
    void (*waiting)(void *) noexcept nogil,
    void *context,
    int count,
) noexcept nogil
cdef void *borrow_scratch(size_t size) noexcept nogil
cdef void return_scratch(void *scratch) noexcept nogil
