# The structures that the engine's modules share.
#
# The engine computes out[row, lane] from a[row, k] and b[k, lane]. Usually a is src and b is the
# weights. When `swapped`, it computes the transposed product, which has the same bits.

from libc.stdint cimport uint32_t
from libc.stdlib cimport llabs

from .native cimport EMU_STRIP_ROWS, Kernels, Unit, View, emu_word


cdef enum:
    MAX_BATCH_DIMS = 10
    MAX_OPERANDS = 80
    MAX_STAGING_STEPS = 6
    MAX_BLOCK_LANES = 1024
    BUFFER_WORDS = EMU_STRIP_ROWS * MAX_BLOCK_LANES
    BUFFERS = 4

cpdef enum:
    # Operands by number, and what may stand in place of one.
    SRC = 0
    WEIGHTS = 1
    DST = 2
    NONE = -1
    KEEP = -2  # dropout's 0 or 1
    RANDOM = -3  # stochastic rounding's 32 bits
    # The kinds of `Op`.
    CHAIN = 0
    OPEN = 1
    JOIN = 2

ctypedef struct Step:
    int number, operand
    float alpha, beta
    bint reads_bits, in_first_block, in_later_blocks, only_in_last_block

ctypedef struct Decoding:
    # How the kernels for 4- and 8-bit codes stand in for the first `steps` of a staging. They
    # can only while the difference is within `exact_up_to`, which is 0 for float zero points.
    bint is_possible
    int steps, scale_step, rounding
    uint32_t flip, mask
    long long exact_up_to

ctypedef struct Staging:
    int zero_point, scale, step_count
    Step steps[MAX_STAGING_STEPS]
    long long least, most  # of an integer element, less a zero point of any type but s32
    Decoding decoding

ctypedef struct Grouping:
    # How many neighbours along each axis share one of an operand's values.
    Py_ssize_t row, col
    Py_ssize_t batch[MAX_BATCH_DIMS]

ctypedef struct Window:
    Py_ssize_t image[3]
    Py_ssize_t output[3]
    Py_ssize_t kernel[3]
    Py_ssize_t stride[3]
    Py_ssize_t padding[3]
    Py_ssize_t dilation[3]

ctypedef struct Settings:
    int chain, operand_count, step_count, batch_dims, start, mask
    bint sums_integers, sums_halves, wider_factors, stores_bits, has_window
    Py_ssize_t batch_shape[MAX_BATCH_DIMS]
    Py_ssize_t result_rows, result_cols
    uint32_t dropout_seed, dropout_threshold, rounding_seed

ctypedef struct Arithmetic:
    Settings settings
    Staging staging[2]  # of src, and of the weights
    Unit unit
    Window window
    const Step *steps
    const Grouping *groupings  # one for each operand

# A route is a reduction laid out for the micro-kernels. Each chain's terms have neighbouring
# *positions*, and are followed by zeros up to a whole number of instructions.

ctypedef struct Run:
    # From `position` lie `count` terms, `step` apart in k, and then zeros up to the next run.
    Py_ssize_t position, term, count, step

ctypedef struct Joining:
    # Steps by number, or NONE. Without `add_step`, the join kernel adds.
    bint onto_dst, sums_integers, from_s32, fused
    float onto
    int src_scale, weights_scale
    bint src_scale_is_first
    int part_steps[2]
    int add_step, round_step

ctypedef struct Op:
    # CHAIN sums the positions from `begin` to `end` into `slot`. OPEN fills the slot, and JOIN
    # adds the next slot to it, with the scales of `term`.
    int kind, slot, joining
    bint starts
    Py_ssize_t begin, end, term

ctypedef struct Outline:
    Py_ssize_t positions, op_count, run_count, slots, scaled_joins
    Py_ssize_t alignment  # of the chains
    Py_ssize_t first_length  # of the first chain that has terms
    bint is_direct  # whether positions are terms
    bint is_in_eights  # whether each run and chain is whole eights of neighbours, with no zeros

ctypedef struct Route:
    Outline outline
    const Op *ops
    const Run *runs  # and one more, at the end's position
    const Joining *joinings

ctypedef struct Extent:
    # A launch along one axis: its outputs, and how many of them one EU thread has.
    Py_ssize_t start, size, unroll

ctypedef struct Launch:
    Extent m, n
    Py_ssize_t start_k, first_batch, batch, route
    bint last_block

ctypedef struct Operand:
    View view
    Py_ssize_t batch_strides[MAX_BATCH_DIMS]

ctypedef struct Job:
    # An arithmetic bound to arrays.
    const Arithmetic *arithmetic
    const Kernels *kernels
    int chain, terms_per_word
    bint has_codes[2]  # whether the kernels for codes can read src, and the weights
    Operand operands[MAX_OPERANDS]
    Py_ssize_t image_strides[5]  # of a windowed src, along mb, ic, d, h and w

ctypedef struct Entry:
    # One batch entry of one launch, as one CPU thread sees it.
    const Job *job
    const Route *route
    bint swapped
    Py_ssize_t batch, start_k
    View views[MAX_OPERANDS]
    emu_word *x  # outputs on their way through the steps
    emu_word *y  # a step's operand
    emu_word *unpacked
    char *gathered

ctypedef struct Place:
    # Where a block lies in a, b or out, and how far apart its rows and columns are there.
    Py_ssize_t row, col, row_step, col_step

ctypedef struct Panels:
    # Words in panels of `width` columns, which lie `apart` words from each other.
    emu_word *data
    Py_ssize_t pitch, width, apart

ctypedef struct Patch:
    Py_ssize_t row, rows, lane, lanes


cdef inline Py_ssize_t ceil_div(Py_ssize_t value, Py_ssize_t divisor) noexcept nogil:
    return (value + divisor - 1) // divisor


cdef inline Py_ssize_t round_up(Py_ssize_t value, Py_ssize_t multiple) noexcept nogil:
    return ceil_div(value, multiple) * multiple


cdef inline View plain_view(const void *data, int type) noexcept nogil:
    """One value, wherever it is read."""
    return View(<char *>data, 0, 0, type, False, False, False)


cdef inline View oriented(View view, bint swapped) noexcept nogil:
    if swapped:
        view.row, view.col = view.col, view.row
    return view


cdef inline View shifted(View view, Py_ssize_t offset) noexcept nogil:
    if view.packed:
        view.data += (offset + view.odd) >> 1
        view.odd = (offset + view.odd) & 1
    else:
        view.data += offset
    return view


cdef inline View moved(View view, Py_ssize_t row, Py_ssize_t col) noexcept nogil:
    return shifted(view, row * view.row + col * view.col)


cdef inline bint holds_words(const View *view, int type) noexcept nogil:
    """Whether the kernels can use the user's memory as it is."""
    return view.type == type and view.col == 4 and view.row % 4 == 0 and not view.byteswapped


cdef inline bint lies_by_columns(const View *view) noexcept nogil:
    return view.row != 0 and (view.col == 0 or llabs(view.row) < llabs(view.col))


cdef inline Py_ssize_t words_of(const Job *job, Py_ssize_t terms) noexcept nogil:
    return terms >> (job.terms_per_word >> 1)


cdef inline Py_ssize_t panel_step(const Job *job, Panels b) noexcept nogil:
    """From one register tile's lanes to the next's. A single wide panel has them side by side."""
    return b.apart if b.width == job.kernels.tile_lanes else job.kernels.tile_lanes


cdef inline int side_of(bint swapped, bint is_b) noexcept nogil:
    return WEIGHTS if is_b != swapped else SRC


cdef inline bint is_windowed(const Job *job, int side) noexcept nogil:
    return side == SRC and job.arithmetic.settings.has_window


cdef inline const Run *run_at(const Route *route, Py_ssize_t position) noexcept nogil:
    cdef Py_ssize_t low = 0, high = route.outline.run_count, middle
    while high - low > 1:
        middle = (low + high) // 2
        if route.runs[middle].position <= position:
            low = middle
        else:
            high = middle
    return &route.runs[low]
