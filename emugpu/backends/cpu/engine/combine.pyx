"""Initialises sums, and combines partial sums: those of split-K, and those of scale groups.

Blocks here are padded to whole vectors, so a block may be wider than its tile.
"""

from .native cimport Combine, EMU_step_to_s32, Scale, emu_is_integer
from .operands cimport apply_unary, load_operand
from .records cimport SRC, Place, round_up, side_of


cdef void fill(const Block *x, Py_ssize_t first, float value) noexcept nogil:
    """Set the columns of x from `first` onwards to `value`."""
    cdef Py_ssize_t r, lane
    for r in range(x.rows):
        for lane in range(first, x.cols):
            x.data[r * x.pitch + lane] = value


cdef void load_sums(
    const Entry *entry, int operand, const Block *x, OutputTile tile, bint as_integers
) noexcept nogil:
    """Load an operand into x as initial sums, and zero the padding."""
    cdef Block used = Block(x.data, x.pitch, x.rows, tile.lanes)
    cdef bint as_bits = as_integers and emu_is_integer(entry.views[operand].type)
    fill(x, tile.lanes, 0)
    load_operand(entry, operand, Place(tile.row, tile.lane, 1, 1), &used, as_bits)
    if as_integers and not as_bits:
        apply_unary(entry, EMU_step_to_s32, x)


cdef void load_start(const Entry *entry, const Block *x, OutputTile tile) noexcept nogil:
    cdef int start = entry.job.arithmetic.settings.start
    load_sums(entry, start, x, tile, entry.job.arithmetic.settings.sums_integers)


cdef void init_sums(
    const Entry *entry, const CombineRule *rule, const Block *x, OutputTile tile
) noexcept nogil:
    """Initialise the total that partial sums are added to: an operand, or a signed zero."""
    if rule.onto != NONE:
        load_sums(entry, rule.onto, x, tile, rule.sums_integers)
        apply_unary(entry, rule.round_step, x)
    else:
        fill(x, 0, rule.initial)


cdef inline int scale_of(const Entry *entry, const CombineRule *rule, bint of_b) noexcept nogil:
    return rule.src_scale if side_of(entry.swapped, of_b) == SRC else rule.weights_scale


cdef void load_scales(
    const Entry *entry, const CombineRule *rule, bint of_b, Py_ssize_t k, OutputTile tile,
    emu_word *to,
) noexcept nogil:
    """Load the scales at index k: a's for each row of the tile, or b's for each lane."""
    cdef int operand = scale_of(entry, rule, of_b)
    cdef Block scales = Block(to, 1, tile.rows, 1)
    cdef Place place = Place(tile.row, entry.start_k + k, 1, 1)
    if operand == NONE:
        return
    if of_b:
        scales = Block(to, 0, 1, round_up(tile.lanes, entry.job.kernels.vector_lanes))
        fill(&scales, tile.lanes, 0)
        scales.cols, place = tile.lanes, Place(entry.start_k + k, tile.lane, 1, 1)
    load_operand(entry, operand, place, &scales, False)


cdef void combine_partial(
    const Entry *entry, const CombineRule *rule, const Block *partial, emu_word *sum,
    const emu_word *row_scales, const emu_word *lane_scales,
) noexcept nogil:
    """Scale `partial` and add it to `sum`, which has the same layout. It overwrites `partial`."""
    cdef Block total = Block(sum, partial.pitch, partial.rows, partial.cols)
    cdef Combine args
    cdef bint of_b = rule.src_scale_is_first == entry.swapped
    cdef int index
    args.partial, args.from_s32, args.fused = partial[0], rule.from_s32, rule.fused
    args.sum = sum if rule.add_step == NONE else NULL
    for index in range(2):
        args.scales[index] = Scale(lane_scales, False) if of_b else Scale(row_scales, True)
        if scale_of(entry, rule, of_b) == NONE:
            args.scales[index] = Scale(NULL, True)
        of_b = not of_b
    if args.sum != NULL or rule.from_s32 or has_scales(rule):
        entry.job.kernels.combine(&args)
    if args.sum == NULL:
        apply_unary(entry, rule.partial_steps[0], partial)
        apply_unary(entry, rule.partial_steps[1], partial)
        entry.job.kernels.apply(rule.add_step, &total, partial.data, partial.pitch, rule.beta, 1)
    apply_unary(entry, rule.round_step, &total)
