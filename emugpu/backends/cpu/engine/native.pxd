# Declarations of the C code in ../native. kernels.h and host.h document them.

from libc.stdint cimport int32_t, uint32_t


cdef extern from "kernels.h" nogil:
    ctypedef float emu_word

    enum:
        EMU_f32, EMU_f16, EMU_bf16, EMU_s32, EMU_u8
        EMU_DOT_F32, EMU_DOT_F16, EMU_DOT_S16X2, EMU_DOT_S8X4
        EMU_DOT_MATRIX, EMU_DOT_F16_INPUTS, EMU_DOT_KINDS
        EMU_UNROUNDED, EMU_TO_F16, EMU_TO_BF16
        EMU_STRIP_ROWS, EMU_SWEEP_ROWS, EMU_READ_AHEAD, EMU_PANEL_DEPTH, EMU_PANEL_LANES
        EMU_PERIOD_UNIT
        EMU_step_to_s32

    ctypedef struct Unit "emu_unit":
        int terms, fraction_bits, floors, adds_late, rounds_nearest, result_bits, least_exponent
        int flushes, sums_f16, least_a, least_b, exact_run, least_scale

    ctypedef struct View "emu_view":
        char *data
        Py_ssize_t row, col
        char type, byteswapped, nibbles, odd

    ctypedef struct Block "emu_block":
        emu_word *data
        Py_ssize_t pitch, rows, cols

    ctypedef struct Strip "emu_strip":
        const emu_word *a
        const emu_word *b
        const emu_word *start "in"
        emu_word *out
        Py_ssize_t a_pitch, b_pitch, b_panel, b_ahead, start_pitch "in_pitch", out_pitch
        Py_ssize_t rows, lanes, depth, k_blocks, shortfall
        Unit unit
        const emu_word *a_exponents
        const emu_word *b_exponents
        Py_ssize_t exponents_panel
        int in_fast_range

    ctypedef struct Quantized "emu_quantized":
        View view
        Py_ssize_t depth, lanes
        uint32_t flip, mask
        const emu_word *zero_points
        const emu_word *scales
        int rounding, has_small_zero_points

    ctypedef struct Scale "emu_scale":
        const emu_word *data
        int by_row

    ctypedef struct Combine "emu_combine":
        Block partial
        emu_word *sum
        Scale scales[2]
        int from_s32, fused

    ctypedef struct Piece "emu_piece":
        int32_t chain, begin, end, starts

    ctypedef struct Sweep "emu_sweep":
        int32_t chain, chains, k, run, repeats, starts

    ctypedef struct Addition "emu_addition":
        int32_t to, addend, count, rule

    ctypedef struct ChainStrip "emu_chain_strip":
        const emu_word *a
        const emu_word *dealt_a
        View b
        emu_word *sums
        Py_ssize_t a_pitch, rows, lanes, pitch, first_k, depth, padded_lanes, width
        const int32_t *k_indices

    ctypedef void (*Multiply "emu_multiply")(const Strip *) noexcept nogil

    ctypedef struct Kernels "emu_kernels":
        const char *name
        int (*usable)() noexcept nogil
        Py_ssize_t vector_lanes, tile_lanes
        Multiply multiply[EMU_DOT_KINDS]
        Multiply multiply_transposed
        void (*gemv_quantized)(const Quantized *, const emu_word *, emu_word *) noexcept nogil
        void (*gemv_int4)(
            const Quantized *, const Unit *, const emu_word *, emu_word *
        ) noexcept nogil
        void (*dequantize)(const Quantized *, emu_word *, Py_ssize_t, Py_ssize_t) noexcept nogil
        int (*scan_exponents_a)(const Strip *, emu_word *) noexcept nogil
        int (*scan_exponents_b)(const Strip *, emu_word *) noexcept nogil
        void (*multiply_pieces)(const ChainStrip *, const Piece *, Py_ssize_t) noexcept nogil
        void (*multiply_panels)(const ChainStrip *, const Piece *, const int32_t *) noexcept nogil
        void (*deal_runs)(const ChainStrip *, const Sweep *, Py_ssize_t, emu_word *) noexcept nogil
        void (*multiply_sweeps)(const ChainStrip *, const Sweep *, Py_ssize_t) noexcept nogil
        void (*multiply_periodic)(const ChainStrip *, Py_ssize_t, bint) noexcept nogil
        void (*add_slots)(emu_word *, Py_ssize_t, const Addition *, Py_ssize_t) noexcept nogil
        void (*add_along)(const Block *, const Addition *, Py_ssize_t) noexcept nogil
        void (*fold)(emu_word *, Py_ssize_t, const int32_t *, int, Py_ssize_t) noexcept nogil
        void (*combine)(const Combine *) noexcept nogil
        void (*load)(const View *, const Block *, int) noexcept nogil
        void (*store)(const Block *, const View *, int) noexcept nogil
        void (*split_nibbles)(const char *, int, Py_ssize_t, char *) noexcept nogil
        void (*apply)(int, const Block *, const emu_word *, Py_ssize_t, float, float) noexcept nogil
        void (*merge_cols)(const Block *, emu_word *, Py_ssize_t, int) noexcept nogil
        void (*merge_rows)(const Block *, emu_word *, Py_ssize_t, int) noexcept nogil
        void (*random_bits)(const Block *, uint32_t, uint32_t, uint32_t, uint32_t) noexcept nogil
        void (*dropout_mask)(const Block *, uint32_t) noexcept nogil

    const Kernels *emu_all_kernels[]
    const char *emu_step_names[]
    const char *emu_type_names[]
    const char *emu_dot_names[]
    Py_ssize_t emu_itemsize(int type)
    Py_ssize_t emu_words_read(const Sweep *sweep)
    Py_ssize_t emu_reach(const Sweep *sweep, Py_ssize_t lanes)
    bint emu_is_integer(int type)


cdef extern from "host.h" nogil:
    enum:
        EMU_MAX_THREADS

    ctypedef struct emu_float_mode:
        pass

    void emu_run_parallel(
        void (*work)(void *, int, int) noexcept nogil,
        void (*waiting)(void *) noexcept nogil,
        void *context,
        int count,
    )
    void emu_prefetch_range(const void *start, size_t size)
    Py_ssize_t emu_fetch_increment(Py_ssize_t *next)
    Py_ssize_t emu_count_finished(Py_ssize_t *finished)
    int emu_read_flag(const int *flag)
    void emu_raise_flag(int *flag)
    void *emu_borrow_scratch(size_t size)
    void emu_return_scratch(void *scratch)
    size_t emu_l2_bytes()
    double emu_seconds()
    void emu_set_float_mode(emu_float_mode *saved)
    void emu_restore_float_mode(const emu_float_mode *saved)
