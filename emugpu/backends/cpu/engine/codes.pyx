"""A b of 4- or 8-bit integers, dequantised in registers. Its lanes are whole vectors, and its
positions are those of a route that is in eights."""

from libc.math cimport NAN

from .native cimport EMU_TO_BF16, Block, Codes
from .operands cimport apply_alone, fetch
from .records cimport NONE, Place, Run, Staging, moved, panel_step, run_at, side_of


cdef void fetch_lanes(
    const Entry *entry, int operand, float otherwise, Place place, const Block *to, Codes *codes
) noexcept nogil:
    """A value for each lane. The codes are cut short where it changes."""
    cdef Py_ssize_t lane, group
    if operand == NONE:
        for lane in range(to.cols):
            to.data[lane] = otherwise
        return
    fetch(entry, operand, place, to, False)
    if entry.views[operand].row:
        group = entry.job.arithmetic.groupings[operand].row
        if entry.swapped:
            group = entry.job.arithmetic.groupings[operand].col
        codes.terms = min(codes.terms, group - place.row % group)


cdef Codes next_codes(
    const Entry *entry, Py_ssize_t begin, Py_ssize_t end, Py_ssize_t lane, Py_ssize_t lanes
) noexcept nogil:
    """As many positions from `begin` as lie side by side and share their scale and zero point."""
    cdef int side = side_of(entry.swapped, True)
    cdef const Staging *staging = &entry.job.arithmetic.staging[side]
    cdef const Run *run = run_at(entry.route, begin)
    cdef Place place = Place(entry.start_k + run.term + begin - run.position, lane, 1, 1)
    cdef Block zero_points = Block(entry.unpacked, 0, 1, lanes)
    cdef Block scales = Block(entry.unpacked + lanes, 0, 1, lanes)
    cdef Codes codes
    codes.view = moved(entry.views[side], place.row, lane)
    codes.terms, codes.lanes = min(end, run[1].position) - begin, lanes
    codes.flip, codes.mask = staging.decoding.flip, staging.decoding.mask
    codes.zero_points, codes.scales = zero_points.data, scales.data
    codes.rounding = staging.decoding.rounding
    codes.has_small_zero_points = staging.decoding.exact_up_to != 0
    cdef float offset = codes.flip
    fetch_lanes(entry, staging.zero_point, 0, place, &zero_points, &codes)
    fetch_lanes(entry, staging.scale, 1, place, &scales, &codes)
    apply_alone(entry, staging.decoding.scale_step, &scales)
    if codes.flip:
        for lane in range(lanes):
            zero_points.data[lane] += offset
    if codes.rounding == EMU_TO_BF16:  # which needs NaNs that no carry can turn into numbers
        for lane in range(lanes):
            scales.data[lane] = scales.data[lane] if scales.data[lane] == scales.data[lane] else NAN
    return codes


cdef void decode(
    const Entry *entry, Py_ssize_t begin, Py_ssize_t end, Py_ssize_t lane, Py_ssize_t lanes,
    Panels to,
) noexcept nogil:
    cdef const Staging *staging = &entry.job.arithmetic.staging[side_of(entry.swapped, True)]
    cdef Py_ssize_t position = begin
    cdef Py_ssize_t apart = panel_step(entry.job, to)
    cdef Codes codes
    cdef int index
    while position < end:
        codes = next_codes(entry, position, end, lane, lanes)
        entry.job.kernels.decode(
            &codes, to.data + (position - begin) * to.pitch, to.pitch, apart
        )
        position += codes.terms
    cdef Block line
    for index in range(staging.decoding.steps, staging.step_count):
        for lane in range((lanes + to.width - 1) // to.width):
            line = Block(to.data + lane * to.apart, to.pitch, end - begin, to.pitch)
            line.cols = min(to.width, lanes - lane * to.width)
            apply_alone(entry, staging.steps[index].number, &line)


cdef void multiply_codes(
    const Entry *entry, Py_ssize_t begin, Py_ssize_t end, Py_ssize_t lane, Py_ssize_t lanes,
    const emu_word *a, emu_word *sums,
) noexcept nogil:
    """Continue one row's chains, reading b once and storing none of it."""
    cdef Codes codes
    while begin < end:
        codes = next_codes(entry, begin, end, lane, lanes)
        entry.job.kernels.multiply_codes(&codes, a, sums)
        a += codes.terms
        begin += codes.terms
