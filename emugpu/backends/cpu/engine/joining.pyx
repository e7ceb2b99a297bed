"""What sums start from, and how a part's sums are added to them.

A block here is whole vectors wide, and so may be wider than its patch.
"""

from .native cimport EMU_step_to_s32, Join, Scale, emu_is_integer
from .operands cimport apply_alone, fetch
from .records cimport DST, SRC, Place, round_up, side_of


cdef void fill(const Block *x, Py_ssize_t first, float value) noexcept nogil:
    cdef Py_ssize_t r, lane
    for r in range(x.rows):
        for lane in range(first, x.cols):
            x.data[r * x.pitch + lane] = value


cdef void load_sums(
    const Entry *entry, int operand, const Block *x, Patch patch, bint as_integers
) noexcept nogil:
    cdef Block used = Block(x.data, x.pitch, x.rows, patch.lanes)
    cdef bint as_bits = as_integers and emu_is_integer(entry.views[operand].type)
    fill(x, patch.lanes, 0)
    fetch(entry, operand, Place(patch.row, patch.lane, 1, 1), &used, as_bits)
    if as_integers and not as_bits:
        apply_alone(entry, EMU_step_to_s32, x)


cdef void load_start(const Entry *entry, const Block *x, Patch patch) noexcept nogil:
    cdef int start = entry.job.arithmetic.settings.start
    load_sums(entry, start, x, patch, entry.job.arithmetic.settings.sums_integers)


cdef void open_sum(
    const Entry *entry, const Joining *joining, const Block *x, Patch patch
) noexcept nogil:
    if joining.onto_dst:
        load_sums(entry, DST, x, patch, joining.sums_integers)
        apply_alone(entry, joining.round_step, x)
    else:
        fill(x, 0, joining.onto)


cdef inline int scale_of(const Entry *entry, const Joining *joining, bint of_b) noexcept nogil:
    return joining.src_scale if side_of(entry.swapped, of_b) == SRC else joining.weights_scale


cdef void fetch_scales(
    const Entry *entry, const Joining *joining, bint of_b, Py_ssize_t term, Patch patch,
    emu_word *to,
) noexcept nogil:
    """The scale of a at `term` for each of the patch's rows, or that of b for each lane."""
    cdef int operand = scale_of(entry, joining, of_b)
    cdef Block scales = Block(to, 1, patch.rows, 1)
    cdef Place place = Place(patch.row, entry.start_k + term, 1, 1)
    if operand == NONE:
        return
    if of_b:
        scales = Block(to, 0, 1, round_up(patch.lanes, entry.job.kernels.vector_lanes))
        fill(&scales, patch.lanes, 0)
        scales.cols, place = patch.lanes, Place(entry.start_k + term, patch.lane, 1, 1)
    fetch(entry, operand, place, &scales, False)


cdef void join_part(
    const Entry *entry, const Joining *joining, const Block *part, emu_word *sum,
    const emu_word *row_scales, const emu_word *lane_scales,
) noexcept nogil:
    """Add `part`, which is used up, to `sum`, which has its shape and pitch."""
    cdef Block total = Block(sum, part.pitch, part.rows, part.cols)
    cdef Join join
    cdef bint of_b = joining.src_scale_is_first == entry.swapped
    cdef int index
    join.part, join.from_s32, join.fused = part[0], joining.from_s32, joining.fused
    join.sum = sum if joining.add_step == NONE else NULL
    for index in range(2):
        join.scales[index] = Scale(lane_scales, False) if of_b else Scale(row_scales, True)
        if scale_of(entry, joining, of_b) == NONE:
            join.scales[index] = Scale(NULL, True)
        of_b = not of_b
    if join.sum != NULL or joining.from_s32 or has_scales(joining):
        entry.job.kernels.join(&join)
    if join.sum == NULL:
        apply_alone(entry, joining.part_steps[0], part)
        apply_alone(entry, joining.part_steps[1], part)
        entry.job.kernels.apply(joining.add_step, &total, part.data, part.pitch, 0, 0)
    apply_alone(entry, joining.round_step, &total)
