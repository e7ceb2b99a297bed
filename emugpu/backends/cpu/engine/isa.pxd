from .native cimport Kernels


cdef const Kernels *chosen_kernels() except NULL
cdef const Kernels *portable_kernels() noexcept
