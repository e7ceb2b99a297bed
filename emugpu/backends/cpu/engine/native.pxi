# What the C files in ../native provide.

cdef extern from "kernels.h" nogil:
    ctypedef float emu_word

    enum:
        EMU_F32, EMU_F16, EMU_BF16, EMU_S32, EMU_S8, EMU_U8
        EMU_CHAIN_F32, EMU_CHAIN_F16, EMU_CHAIN_S32, EMU_CHAIN_S16_PAIRS
        EMU_STRIP_ROWS

    ctypedef struct View "emu_view":
        char *data
        Py_ssize_t row, col
        int type, byteswapped

    ctypedef struct Block "emu_block":
        emu_word *data
        Py_ssize_t pitch, rows, cols

    ctypedef struct Strip "emu_strip":
        const emu_word *a
        const emu_word *b
        const emu_word *start "in"
        emu_word *out
        Py_ssize_t a_pitch, b_pitch, b_panel, b_ahead, start_pitch "in_pitch", out_pitch
        Py_ssize_t rows, lanes, depth

    ctypedef void (*Multiply "emu_multiply")(const Strip *) noexcept nogil

    ctypedef struct Kernels "emu_kernels":
        const char *name
        int (*usable)() noexcept nogil
        Py_ssize_t vector_lanes, tile_lanes
        Multiply multiply[4]
        Multiply multiply_transposed
        void (*load)(const View *, const Block *, int) noexcept nogil
        void (*store)(const Block *, const View *, int) noexcept nogil
        void (*apply)(int, const Block *, const emu_word *, Py_ssize_t, float, float) noexcept nogil
        void (*pair_cols)(const Block *, emu_word *, Py_ssize_t) noexcept nogil
        void (*pair_rows)(const Block *, emu_word *, Py_ssize_t) noexcept nogil
        void (*draw)(const Block *, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t) noexcept nogil

    const Kernels *emu_all_kernels[]
    const char *emu_step_names[]
    Py_ssize_t emu_itemsize(int type)

cdef extern from "host.h" nogil:
    enum:
        EMU_MAX_THREADS

    ctypedef struct emu_float_mode:
        pass

    void emu_run_together(
        void (*work)(void *, int) noexcept nogil,
        void (*waiting)(void *) noexcept nogil,
        void *context,
        int threads,
    )
    Py_ssize_t emu_take_task(Py_ssize_t *next)
    int emu_read_flag(const int *flag)
    void emu_raise_flag(int *flag)
    void *emu_borrow_scratch(size_t size)
    void emu_return_scratch(void *scratch)
    size_t emu_l2_bytes()
    double emu_seconds()
    void emu_set_float_mode(emu_float_mode *saved)
    void emu_restore_float_mode(const emu_float_mode *saved)

cdef extern from "Python.h":
    # Declared without `except`: the exception stays pending until the walk has wound down.
    int run_signal_handlers "PyErr_CheckSignals"()


cdef inline Py_ssize_t ceil_div(Py_ssize_t value, Py_ssize_t divisor) noexcept nogil:
    return (value + divisor - 1) // divisor


cdef inline Py_ssize_t round_up(Py_ssize_t value, Py_ssize_t multiple) noexcept nogil:
    return ceil_div(value, multiple) * multiple
