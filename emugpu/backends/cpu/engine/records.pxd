# The structures that the engine's modules share.
#
# The engine computes out[row, lane] from a[row, k] and b[k, lane]. A "lane" is an output column,
# since SIMD vectors run along that axis. Usually a is src and b is the weights. When `swapped`, the
# engine computes the transposed product, which has the same bits. A "side" is SRC or WEIGHTS, and a
# "word" is the 4 bytes in which the kernels hold any value.

from libc.stdint cimport int32_t, uint32_t
from libc.stdlib cimport llabs

from .native cimport EMU_STRIP_ROWS, Addition, Kernels, Piece, Sweep, Unit, View, emu_word


cdef enum:
    MAX_BATCH_DIMS = 10
    MAX_OPERANDS = 80
    MAX_CONVERSION_STEPS = 6
    MAX_BLOCK_LANES = 1024
    BUFFER_WORDS = EMU_STRIP_ROWS * MAX_BLOCK_LANES
    BUFFERS = 4
    MOST_FOLDS = 32

cpdef enum:
    # Operand numbers. The negative ones stand for no array.
    SRC = 0
    WEIGHTS = 1
    DST = 2
    NONE = -1
    KEEP = -2  # dropout's 0 or 1
    RANDOM = -3  # stochastic rounding's 32 bits

cpdef enum:
    MOST_CHAIN_ROWS = 32

ctypedef struct Step:
    # An elementwise step of the epilogue or of a conversion. `number` is its function in numerics/,
    # and the flags with "block" say for which k blocks it runs.
    int number, operand
    float alpha, beta
    bint reads_bits, in_first_block, in_later_blocks, only_in_last_block
    int alpha_from, alpha_times  # scalar operands whose product replaces alpha, or NONE

ctypedef struct Dequantizer:
    # The parameters of the int4 and int8 kernels, which replace a conversion's first `steps`. They
    # apply only if |value - zero point| < `exact_up_to`, which is 0 for float zero points.
    bint is_possible
    int steps, scale_step, rounding
    uint32_t flip, mask
    long long exact_up_to

ctypedef struct Conversion:
    # The steps that dequantize and round an input matrix while it is packed.
    int zero_point, scale, step_count
    Step steps[MAX_CONVERSION_STEPS]
    long long least, most  # the range of value - zero point, ignoring an s32 zero point
    Dequantizer dequantizer

ctypedef struct Grouping:
    # An operand's group size along each axis: how many elements share one scale or zero point.
    Py_ssize_t row, col
    Py_ssize_t batch[MAX_BATCH_DIMS]

ctypedef struct Window:
    # A convolution's geometry, along depth, height and width.
    Py_ssize_t image[3]
    Py_ssize_t output[3]
    Py_ssize_t kernel[3]
    Py_ssize_t stride[3]
    Py_ssize_t padding[3]
    Py_ssize_t dilation[3]
    # The fields of `TapOrder`.
    Py_ssize_t channels, block, width

ctypedef struct Settings:
    # `start` is the operand that initialises the sums, and `mask` receives dropout's mask.
    # `wider_operands` says that the inputs may be any f32 values, and not only those of their
    # format. The rounding test compares sums after `tested_steps` steps; NONE rules it out.
    int dot_kind, operand_count, step_count, batch_dims, start, mask, tested_steps
    bint sums_integers, has_f16_inputs, wider_operands, stores_bits, has_window
    Py_ssize_t batch_shape[MAX_BATCH_DIMS]
    Py_ssize_t result_rows, result_cols
    uint32_t dropout_seed, dropout_threshold, rounding_seed

ctypedef struct Arithmetic:
    Settings settings
    Conversion conversion[2]  # of src, and of the weights
    Unit unit
    Window window
    const Step *steps
    const Grouping *groupings  # one for each operand

# A reduction program is the plan's order of summation, compiled for the micro-kernels. It permutes
# k so that the elements of each sequential accumulation have consecutive *positions*, and pads each
# accumulation with zeros to a whole number of instructions. Its ops work on a stack of sums, whose
# levels are *slots*.

ctypedef struct Run:
    # Maps `count` positions, from `position`, to the indices k, k + step, ... Any further positions
    # before the next run are zero padding.
    Py_ssize_t position, k, count, step

ctypedef struct CombineRule:
    # How one level of the reduction initialises its total and adds partial sums to it. The steps
    # are step numbers or NONE. If `add_step` is NONE, the combine kernel does the addition.
    int onto  # the operand from which the total starts; if NONE, it starts from `initial`
    bint sums_integers, from_s32, fused
    float initial
    float beta  # `add_step`'s alpha; its beta is 1
    int src_scale, weights_scale
    bint src_scale_is_first
    int partial_steps[2]
    int add_step, round_step

ctypedef struct Op:
    # ACCUMULATE sums the products at positions [begin, end) into `slot`, on top of the `start`
    # operand if it `starts`. INIT initialises the slot. COMBINE adds the next slot to it, with the
    # scales at index `k`.
    int kind, slot, rule
    bint starts
    Py_ssize_t begin, end, k

ctypedef struct Summary:
    Py_ssize_t positions, op_count, run_count, slots, scaled_combines
    Py_ssize_t alignment  # each accumulation is padded to a multiple of this
    Py_ssize_t first_length  # of the first accumulation that is not empty
    bint is_identity  # whether position p is simply k index p
    bint is_8_aligned  # no padding, unit steps, and all bounds are multiples of 8
    bint is_16_aligned

ctypedef struct Handover:
    # After sweeps and folds, the first `early` additions run with the sums in the vector lanes.
    # Then the first `live` sums are transposed into the slots, for the other additions.
    Py_ssize_t early, live

ctypedef struct Chains:
    # The same program in two phases, for `chains.pyx`; `kernels.h` describes its tables. Chains are
    # numbered by their first k index. The innermost levels that add them in pairs, as a tree does,
    # are *folds*, each of which halves the sums. Each sum `left` has the slot of its number.
    # A level that does more than add has a slot of its own after those.
    Py_ssize_t count, left, slots, result
    int fold_count, span  # Folds stay within groups of `span` chains.
    int32_t fold_distances[MOST_FOLDS]
    void *owner  # the `StoredProgram`
    const int32_t *k_indices
    const Piece *whole  # one for each chain
    const Piece *by_panel  # cut at multiples of EMU_PANEL_DEPTH
    const int32_t *panel_starts  # where each panel begins in `by_panel`, and the last one ends
    int has_panels  # Those two are built when first needed, while other calls may be running.
    const Sweep *sweeps  # NULL if there would be too many
    const Addition *additions
    Py_ssize_t sweep_count, addition_count
    bint is_periodic  # whether index k belongs to chain k % count
    bint has_runs  # whether any sweep's run is longer than one
    # For vectors of 4, 8 and 16 lanes: the sweeps' multiply-adds, and how far they read past k.
    Py_ssize_t sweep_steps[3]
    Py_ssize_t overhang[3]
    Handover handover, lone_handover  # the latter for less than a vector of lanes

ctypedef struct Program:
    Summary summary
    Chains *chains  # NULL if the program has no such form
    const Op *ops
    const Run *runs  # followed by a sentinel at the last position
    const CombineRule *rules

ctypedef struct Extent:
    # A launch's range of outputs along one axis, and the tile size of one EU thread.
    Py_ssize_t start, size, unroll

ctypedef struct Launch:
    Extent m, n
    Py_ssize_t start_k, first_batch, batch, program
    bint last_block

ctypedef struct Operand:
    View view
    Py_ssize_t batch_strides[MAX_BATCH_DIMS]

ctypedef struct Job:
    # An `Arithmetic` together with one call's arrays and the kernels chosen for them.
    const Arithmetic *arithmetic
    const Kernels *kernels
    int dot_kind, k_per_word
    bint is_quantized[2]  # whether the int4 and int8 kernels can read each side
    Operand operands[MAX_OPERANDS]
    Py_ssize_t image_strides[5]  # of a convolution's src, along mb, ic, d, h and w

ctypedef struct Entry:
    # One CPU thread's state for the current launch and batch entry.
    const Job *job
    const Program *program
    bint swapped
    Py_ssize_t batch, start_k
    View views[MAX_OPERANDS]
    emu_word *x  # a strip of sums, on which the epilogue works in place
    emu_word *y  # a step's operand
    emu_word *temp  # zero points and scales, or integers before they are merged into words
    char *gathered  # raw elements from im2col, or nibbles expanded to bytes

ctypedef struct Place:
    # A block's origin in a, b or out, and the index steps between its rows and its columns.
    Py_ssize_t row, col, row_step, col_step

ctypedef struct Panels:
    # A packed matrix: micro-panels of `width` columns, `stride` words apart.
    emu_word *data
    Py_ssize_t pitch, width, stride

ctypedef struct OutputTile:
    # A rectangle of outputs: a macro-tile, or a block or strip of one.
    Py_ssize_t row, rows, lane, lanes


cdef inline Py_ssize_t ceil_div(Py_ssize_t value, Py_ssize_t divisor) noexcept nogil:
    return (value + divisor - 1) // divisor


cdef inline Py_ssize_t round_up(Py_ssize_t value, Py_ssize_t multiple) noexcept nogil:
    return ceil_div(value, multiple) * multiple


cdef inline View scalar_view(const void *data, int type) noexcept nogil:
    """A view that broadcasts one scalar."""
    return View(<char *>data, 0, 0, type, False, False, False)


cdef inline View transposed_if(View view, bint swapped) noexcept nogil:
    if swapped:
        view.row, view.col = view.col, view.row
    return view


cdef inline View shifted(View view, Py_ssize_t offset) noexcept nogil:
    if view.nibbles:
        view.data += (offset + view.odd) >> 1
        view.odd = (offset + view.odd) & 1
    else:
        view.data += offset
    return view


cdef inline View subview(View view, Py_ssize_t row, Py_ssize_t col) noexcept nogil:
    return shifted(view, row * view.row + col * view.col)


cdef inline bint is_word_matrix(const View *view, int type) noexcept nogil:
    """Whether the view is a row-major array of `type` words, which the kernels can use in place."""
    return view.type == type and view.col == 4 and view.row % 4 == 0 and not view.byteswapped


cdef inline bint is_column_major(const View *view) noexcept nogil:
    return view.row != 0 and (view.col == 0 or llabs(view.row) < llabs(view.col))


cdef inline Py_ssize_t words_of(const Job *job, Py_ssize_t depth) noexcept nogil:
    """The words that `depth` k elements take, at 1, 2 or 4 to a word."""
    return depth >> (job.k_per_word >> 1)


cdef inline Py_ssize_t panel_step(const Job *job, Panels b) noexcept nogil:
    """The distance in words between the b of adjacent register tiles."""
    return b.stride if b.width == job.kernels.tile_lanes else job.kernels.tile_lanes


cdef inline int side_of(bint swapped, bint is_b) noexcept nogil:
    return WEIGHTS if is_b != swapped else SRC


cdef inline bint is_im2col(const Job *job, int side) noexcept nogil:
    return side == SRC and job.arithmetic.settings.has_window


cdef inline const Run *run_at(const Program *program, Py_ssize_t position) noexcept nogil:
    """The run that contains `position`, by binary search."""
    cdef Py_ssize_t low = 0, high = program.summary.run_count, middle
    while high - low > 1:
        middle = (low + high) // 2
        if program.runs[middle].position <= position:
            low = middle
        else:
            high = middle
    return &program.runs[low]
