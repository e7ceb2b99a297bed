# What the C files in ../native provide.

from libc.stdint cimport uint32_t


cdef extern from "kernels.h" nogil:
    ctypedef float emu_word

    enum:
        EMU_f32, EMU_s32, EMU_u8
        EMU_CHAIN_F32, EMU_CHAIN_F16, EMU_CHAIN_S16_PAIRS, EMU_CHAIN_S8_QUADS
        EMU_CHAIN_MATRIX, EMU_CHAIN_HALVES, EMU_CHAINS
        EMU_UNROUNDED, EMU_TO_F16, EMU_TO_BF16
        EMU_STRIP_ROWS
        EMU_step_to_s32

    ctypedef struct Unit "emu_unit":
        int terms, fraction_bits, floors, adds_late, rounds_nearest, result_bits, least_exponent
        int flushes, sums_f16, least_a, least_b, exact_run, least_scale

    ctypedef struct View "emu_view":
        char *data
        Py_ssize_t row, col
        char type, byteswapped, packed, odd

    ctypedef struct Block "emu_block":
        emu_word *data
        Py_ssize_t pitch, rows, cols

    ctypedef struct Strip "emu_strip":
        const emu_word *a
        const emu_word *b
        const emu_word *start "in"
        emu_word *out
        Py_ssize_t a_pitch, b_pitch, b_panel, b_ahead, start_pitch "in_pitch", out_pitch
        Py_ssize_t rows, lanes, depth, chains, lacking
        Unit unit
        const emu_word *a_exponents
        const emu_word *b_exponents
        Py_ssize_t exponents_panel
        int tame

    ctypedef struct Codes "emu_codes":
        View view
        Py_ssize_t terms, lanes
        uint32_t flip, mask
        const emu_word *zero_points
        const emu_word *scales
        int rounding, has_small_zero_points

    ctypedef struct Scale "emu_scale":
        const emu_word *data
        int by_row

    ctypedef struct Join "emu_join":
        Block part
        emu_word *sum
        Scale scales[2]
        int from_s32, fused

    ctypedef void (*Multiply "emu_multiply")(const Strip *) noexcept nogil

    ctypedef struct Kernels "emu_kernels":
        const char *name
        int (*usable)() noexcept nogil
        Py_ssize_t vector_lanes, tile_lanes
        Multiply multiply[EMU_CHAINS]
        Multiply multiply_transposed
        void (*multiply_codes)(const Codes *, const emu_word *, emu_word *) noexcept nogil
        void (*decode)(const Codes *, emu_word *, Py_ssize_t, Py_ssize_t) noexcept nogil
        int (*note_a)(const Strip *, emu_word *) noexcept nogil
        int (*note_b)(const Strip *, emu_word *) noexcept nogil
        void (*join)(const Join *) noexcept nogil
        void (*load)(const View *, const Block *, int) noexcept nogil
        void (*store)(const Block *, const View *, int) noexcept nogil
        void (*unpack)(const char *, int, Py_ssize_t, char *) noexcept nogil
        void (*apply)(int, const Block *, const emu_word *, Py_ssize_t, float, float) noexcept nogil
        void (*pack_cols)(const Block *, emu_word *, Py_ssize_t, int) noexcept nogil
        void (*pack_rows)(const Block *, emu_word *, Py_ssize_t, int) noexcept nogil
        void (*draw)(const Block *, uint32_t, uint32_t, uint32_t, uint32_t) noexcept nogil
        void (*exceed)(const Block *, uint32_t) noexcept nogil

    const Kernels *emu_all_kernels[]
    const char *emu_step_names[]
    const char *emu_type_names[]
    const char *emu_chain_names[]
    Py_ssize_t emu_itemsize(int type)
    bint emu_is_integer(int type)


cdef extern from "host.h" nogil:
    enum:
        EMU_MAX_THREADS

    ctypedef struct emu_float_mode:
        pass

    void emu_run_together(
        void (*work)(void *, int, int) noexcept nogil,
        void (*waiting)(void *) noexcept nogil,
        void *context,
        int seats,
    )
    void emu_fetch(const void *start, size_t size)
    Py_ssize_t emu_take_task(Py_ssize_t *next)
    int emu_read_flag(const int *flag)
    void emu_raise_flag(int *flag)
    void *emu_borrow_scratch(size_t size)
    void emu_return_scratch(void *scratch)
    size_t emu_l2_bytes()
    double emu_seconds()
    void emu_set_float_mode(emu_float_mode *saved)
    void emu_restore_float_mode(const emu_float_mode *saved)
