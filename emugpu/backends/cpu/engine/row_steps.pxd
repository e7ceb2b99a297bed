cdef extern from "row_steps.h" nogil:
    ctypedef struct Mufu "emu_mufu":
        pass

    ctypedef void (*StepKernel "emu_step_kernel")(
        int step, float *out, const float *a, const float *b, const float *c, int broadcast,
        Py_ssize_t count, const Mufu *mufu
    ) noexcept nogil

    enum:
        EMU_BROADCAST_A
        EMU_BROADCAST_B
        EMU_BROADCAST_C


cdef StepKernel chosen_step_kernel() except NULL
cdef const Mufu *mufu_tables(str name) except NULL
