"""Drives the kernels that dequantize an int4 or int8 b in registers.

The lanes must be whole vectors, and the reduction program must be `is_8_aligned`.
"""

from libc.math cimport NAN

from .native cimport (
    EMU_DOT_F32,
    EMU_DOT_MATRIX,
    EMU_TO_BF16,
    EMU_UNROUNDED,
    Block,
    EMU_f32,
    Quantized,
    emu_word,
)
from .operands cimport apply_unary, load_operand
from .records cimport (
    NONE,
    SRC,
    Conversion,
    Place,
    Run,
    panel_step,
    run_at,
    side_of,
    subview,
)


cdef bint has_groups_of_16(const Job *job, int side, int operand) noexcept nogil:
    """Whether a scale or zero point changes along k only at multiples of 16."""
    if operand == NONE:
        return True
    if side == SRC:
        return not job.operands[operand].view.col or job.arithmetic.groupings[operand].col % 16 == 0
    return not job.operands[operand].view.row or job.arithmetic.groupings[operand].row % 16 == 0


cdef bint has_gemv_kernel(const Job *job, int side, bint is_16_aligned) noexcept nogil:
    """Whether `gemv_quantized` can read this side in place, given that `pack_quantized` can."""
    cdef const Conversion *conversion = &job.arithmetic.conversion[side]
    if conversion.dequantizer.steps < conversion.step_count:
        return False
    if job.dot_kind != EMU_DOT_MATRIX:
        return job.dot_kind == EMU_DOT_F32
    if conversion.scale != NONE and conversion.dequantizer.scale_step == NONE:
        if job.operands[conversion.scale].view.type == EMU_f32:
            return False  # The fast kernels need scales of few bits.
    return (
        job.kernels.gemv_int4 != NULL
        and job.arithmetic.unit.terms == 16
        and not job.arithmetic.settings.wider_operands
        and job.operands[side].view.nibbles
        and conversion.dequantizer.exact_up_to
        and conversion.dequantizer.rounding != EMU_UNROUNDED
        and is_16_aligned
        and has_groups_of_16(job, side, conversion.scale)
        and has_groups_of_16(job, side, conversion.zero_point)
    )


cdef void load_per_lane(
    const Entry *entry, int operand, float otherwise, Place place, const Block *to,
    Quantized *block,
) noexcept nogil:
    """Load a scale or zero point for each lane, or fill in `otherwise` if there is none. It
    shortens `block.depth` to end where the quantization group does."""
    cdef Py_ssize_t lane, group
    if operand == NONE:
        for lane in range(to.cols):
            to.data[lane] = otherwise
        return
    load_operand(entry, operand, place, to, False)
    if entry.views[operand].row:
        group = entry.job.arithmetic.groupings[operand].row
        if entry.swapped:
            group = entry.job.arithmetic.groupings[operand].col
        block.depth = min(block.depth, group - place.row % group)


cdef Quantized next_block(
    const Entry *entry, Py_ssize_t begin, Py_ssize_t end, Py_ssize_t lane, Py_ssize_t lanes
) noexcept nogil:
    """Describe the longest block of b, from position `begin`, that is contiguous in k and has one
    scale and zero point per lane."""
    cdef int side = side_of(entry.swapped, True)
    cdef const Conversion *conversion = &entry.job.arithmetic.conversion[side]
    cdef const Run *run = run_at(entry.program, begin)
    cdef Place place = Place(entry.start_k + run.k + begin - run.position, lane, 1, 1)
    cdef Block zero_points = Block(entry.temp, 0, 1, lanes)
    cdef Block scales = Block(entry.temp + lanes, 0, 1, lanes)
    cdef Quantized block
    block.view = subview(entry.views[side], place.row, lane)
    block.depth, block.lanes = min(end, run[1].position) - begin, lanes
    block.flip, block.mask = conversion.dequantizer.flip, conversion.dequantizer.mask
    block.zero_points, block.scales = zero_points.data, scales.data
    block.rounding = conversion.dequantizer.rounding
    block.has_small_zero_points = conversion.dequantizer.exact_up_to != 0
    cdef float offset = block.flip
    load_per_lane(entry, conversion.zero_point, 0, place, &zero_points, &block)
    load_per_lane(entry, conversion.scale, 1, place, &scales, &block)
    apply_unary(entry, conversion.dequantizer.scale_step, &scales)
    if block.flip:
        for lane in range(lanes):
            zero_points.data[lane] += offset
    if block.rounding == EMU_TO_BF16:  # Canonical NaNs survive the carry of that rounding.
        for lane in range(lanes):
            scales.data[lane] = scales.data[lane] if scales.data[lane] == scales.data[lane] else NAN
    return block


cdef void pack_quantized(
    const Entry *entry, Py_ssize_t begin, Py_ssize_t end, Py_ssize_t lane, Py_ssize_t lanes,
    Panels to,
) noexcept nogil:
    """Pack the positions [begin, end) of b: dequantize them, then apply any remaining steps."""
    cdef int side = side_of(entry.swapped, True)
    cdef const Conversion *conversion = &entry.job.arithmetic.conversion[side]
    cdef Py_ssize_t position = begin
    cdef Py_ssize_t stride = panel_step(entry.job, to)
    cdef Quantized block
    cdef int index
    while position < end:
        block = next_block(entry, position, end, lane, lanes)
        entry.job.kernels.dequantize(
            &block, to.data + (position - begin) * to.pitch, to.pitch, stride
        )
        position += block.depth
    cdef Block panel
    for index in range(conversion.dequantizer.steps, conversion.step_count):
        for lane in range((lanes + to.width - 1) // to.width):
            panel = Block(to.data + lane * to.stride, to.pitch, end - begin, to.pitch)
            panel.cols = min(to.width, lanes - lane * to.width)
            apply_unary(entry, conversion.steps[index].number, &panel)


cdef void gemv_quantized(
    const Entry *entry, Py_ssize_t begin, Py_ssize_t end, Py_ssize_t lane, Py_ssize_t lanes,
    const Strip *strip,
) noexcept nogil:
    """GEMV on int4 or int8 weights: accumulate the positions [begin, end) into `strip.out`."""
    cdef const emu_word *a = strip.a
    cdef Quantized block
    while begin < end:
        block = next_block(entry, begin, end, lane, lanes)
        if entry.job.dot_kind == EMU_DOT_MATRIX:
            entry.job.kernels.gemv_int4(&block, &strip.unit, a, strip.out)
        else:
            entry.job.kernels.gemv_quantized(&block, a, strip.out)
        a += block.depth
        begin += block.depth
