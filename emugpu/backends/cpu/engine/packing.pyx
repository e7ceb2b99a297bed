"""Packs a and b into the panels that the micro-kernels read.

Packing permutes k into the reduction program's order, widens the elements to words, applies the
conversion steps, and merges small integers along k.
"""

from libc.string cimport memset

from .im2col cimport clear_padding, gather
from .native cimport Block, EMU_f32, View, emu_word
from .operands cimport apply_step
from .records cimport (
    Conversion,
    Place,
    Run,
    is_column_major,
    is_im2col,
    is_word_matrix,
    run_at,
    side_of,
    subview,
    transposed_if,
    words_of,
)


cdef enum:
    # Packing works in chunks that stay in the L1 cache through all of those passes.
    CHUNK_LONG = 256
    CHUNK_SHORT = 16


cdef bint needs_packing(const Job *job, bint swapped, bint is_b, bint by_columns) noexcept nogil:
    """Whether a or b must be packed, since it needs converting or is not a row-major f32 matrix.
    With `by_columns` the kernel wants it column-major instead."""
    cdef int side = side_of(swapped, is_b)
    cdef View view = transposed_if(job.operands[side].view, swapped != by_columns)
    if job.arithmetic.conversion[side].step_count or is_im2col(job, side):
        return True
    return not is_word_matrix(&view, EMU_f32)


cdef View nibbles_as_bytes(const Entry *entry, View view, const Block *shape) noexcept nogil:
    """Copy a block of nibbles to one byte each, and return a view of the copy."""
    cdef bint by_columns = is_column_major(&view)
    cdef Py_ssize_t lines = shape.cols if by_columns else shape.rows, line, index
    cdef Py_ssize_t length = shape.rows if by_columns else shape.cols
    cdef View first
    view = transposed_if(view, by_columns)
    cdef Py_ssize_t together = length if view.col == 1 else 1
    for line in range(lines):
        for index in range(length // together):
            first = subview(view, line, index)
            entry.job.kernels.split_nibbles(
                first.data, first.odd, together, entry.gathered + line * length + index
            )
    return transposed_if(
        View(entry.gathered, length, 1, view.type, False, False, False), by_columns
    )


cdef void pack_run(const Entry *entry, int side, Place place, const Block *to) noexcept nogil:
    """Load and convert a block whose k indices are evenly spaced."""
    cdef const Job *job = entry.job
    cdef const Conversion *conversion = &job.arithmetic.conversion[side]
    cdef View view
    cdef int index
    if is_im2col(job, side):
        view = gather(entry, place.row, place.col, to, False)
    else:
        view = subview(entry.views[side], place.row, place.col)
        view.row *= place.row_step
        view.col *= place.col_step
    if view.nibbles:
        view = nibbles_as_bytes(entry, view, to)
    job.kernels.load(&view, to, job.arithmetic.settings.sums_integers)
    for index in range(conversion.step_count):
        apply_step(entry, &conversion.steps[index], place, to)
    if conversion.step_count and is_im2col(job, side):
        clear_padding(entry, place.row, place.col, to)


cdef void clear(const Block *block) noexcept nogil:
    cdef Py_ssize_t r
    for r in range(block.rows):
        memset(block.data + r * block.pitch, 0, 4 * block.cols)


cdef void pack_chunk(
    const Entry *entry, bint is_b, Py_ssize_t row, Py_ssize_t col, const Block *to
) noexcept nogil:
    """Pack one chunk, run by run of the reduction program, and zero its padding."""
    cdef int side = side_of(entry.swapped, is_b)
    cdef Py_ssize_t position = row if is_b else col, within, count, k
    cdef Py_ssize_t end = position + (to.rows if is_b else to.cols)
    cdef const Run *run = run_at(entry.program, position)
    cdef Block part = to[0]
    while position < end:
        within = position - run.position
        count = min(end, run[1].position) - position
        if within < run.count:
            count = min(count, run.count - within)
            if run.step > 1 and is_im2col(entry.job, side):
                count = 1
        part.rows, part.cols = count if is_b else to.rows, to.cols if is_b else count
        k = entry.start_k + run.k + within * run.step
        if within >= run.count:
            clear(&part)
        elif is_b:
            pack_run(entry, side, Place(k, col, run.step, 1), &part)
        else:
            pack_run(entry, side, Place(row, k, 1, run.step), &part)
        part.data += count * (part.pitch if is_b else 1)
        position += count
        run += position == run[1].position


cdef void pack(
    const Entry *entry, bint is_b, Py_ssize_t row, Py_ssize_t col, Py_ssize_t rows,
    Py_ssize_t cols, Panels to,
) noexcept nogil:
    """Pack a block of a[row, position] or b[position, lane], reading it in memory order."""
    cdef const Job *job = entry.job
    cdef bint by_columns = is_column_major(&entry.views[side_of(entry.swapped, is_b)])
    cdef Py_ssize_t tall = CHUNK_LONG if by_columns else CHUNK_SHORT
    cdef Py_ssize_t wide = CHUNK_SHORT if by_columns else CHUNK_LONG
    if is_b and wide > to.width:
        wide = to.width
    cdef Py_ssize_t r = 0, c = 0
    cdef Block chunk
    cdef emu_word *place
    while r < rows and c < cols:
        if is_b:
            place = to.data + words_of(job, r) * to.pitch + c // to.width * to.stride + c % to.width
        else:
            place = to.data + r * to.pitch + words_of(job, c)
        chunk = Block(place, to.pitch, min(tall, rows - r), min(wide, cols - c))
        if job.k_per_word > 1:
            chunk.data, chunk.pitch = entry.temp, wide
        pack_chunk(entry, is_b, row + r, col + c, &chunk)
        if job.k_per_word > 1 and is_b:
            job.kernels.merge_rows(&chunk, place, to.pitch, job.k_per_word)
        elif job.k_per_word > 1:
            job.kernels.merge_cols(&chunk, place, to.pitch, job.k_per_word)

        if by_columns:
            r += tall
            if r >= rows:
                r, c = 0, c + wide
        else:
            c += wide
            if c >= cols:
                r, c = r + tall, 0


cdef void clear_spare_lanes(
    Panels b, Py_ssize_t words, Py_ssize_t lanes, Py_ssize_t vector
) noexcept nogil:
    """Zero each row's last, partial vector before packing. Stale data could be slow subnormals."""
    cdef Py_ssize_t last = lanes - lanes % vector, word
    if last < lanes:
        b.data += last // b.width * b.stride + last % b.width
        for word in range(words):
            memset(b.data + word * b.pitch, 0, 4 * vector)
