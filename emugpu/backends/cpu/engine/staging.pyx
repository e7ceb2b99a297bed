"""Bringing a and b into the form that the micro-kernels read: put the terms in the route's order,
widen them, take them through the staging's steps, and pack small integers along k."""

from libc.string cimport memset

from .native cimport Block, EMU_f32, View, emu_word
from .operands cimport apply_step
from .records cimport (
    Place,
    Run,
    Staging,
    holds_words,
    is_windowed,
    lies_by_columns,
    moved,
    oriented,
    run_at,
    side_of,
    words_of,
)
from .window cimport clear_padding, gather


cdef enum:
    # A chunk stays in the first-level cache through all of those passes.
    CHUNK_LONG = 256
    CHUNK_SHORT = 16


cdef bint needs_staging(const Job *job, bint swapped, bint is_b, bint by_columns) noexcept nogil:
    cdef int side = side_of(swapped, is_b)
    cdef View view = oriented(job.operands[side].view, swapped != by_columns)
    if job.arithmetic.staging[side].step_count or is_windowed(job, side):
        return True
    return not holds_words(&view, EMU_f32)


cdef View unpacked(const Entry *entry, View view, const Block *shape) noexcept nogil:
    """A copy of a block of half bytes, each in a byte of its own."""
    cdef bint by_columns = lies_by_columns(&view)
    cdef Py_ssize_t lines = shape.cols if by_columns else shape.rows, line, index
    cdef Py_ssize_t length = shape.rows if by_columns else shape.cols
    cdef View first
    view = oriented(view, by_columns)
    cdef Py_ssize_t together = length if view.col == 1 else 1
    for line in range(lines):
        for index in range(length // together):
            first = moved(view, line, index)
            entry.job.kernels.unpack(
                first.data, first.odd, together, entry.gathered + line * length + index
            )
    return oriented(View(entry.gathered, length, 1, view.type, False, False, False), by_columns)


cdef void stage_terms(const Entry *entry, int side, Place place, const Block *to) noexcept nogil:
    cdef const Job *job = entry.job
    cdef const Staging *staging = &job.arithmetic.staging[side]
    cdef View view
    cdef int index
    if is_windowed(job, side):
        view = gather(entry, place.row, place.col, to, False)
    else:
        view = moved(entry.views[side], place.row, place.col)
        view.row *= place.row_step
        view.col *= place.col_step
    if view.packed:
        view = unpacked(entry, view, to)
    job.kernels.load(&view, to, job.arithmetic.settings.sums_integers)
    for index in range(staging.step_count):
        apply_step(entry, &staging.steps[index], place, to)
    if staging.step_count and is_windowed(job, side):
        clear_padding(entry, place.row, place.col, to)


cdef void clear(const Block *block) noexcept nogil:
    cdef Py_ssize_t r
    for r in range(block.rows):
        memset(block.data + r * block.pitch, 0, 4 * block.cols)


cdef void stage_chunk(
    const Entry *entry, bint is_b, Py_ssize_t row, Py_ssize_t col, const Block *to
) noexcept nogil:
    cdef int side = side_of(entry.swapped, is_b)
    cdef Py_ssize_t position = row if is_b else col, within, count, term
    cdef Py_ssize_t end = position + (to.rows if is_b else to.cols)
    cdef const Run *run = run_at(entry.route, position)
    cdef Block part = to[0]
    while position < end:
        within = position - run.position
        count = min(end, run[1].position) - position
        if within < run.count:
            count = min(count, run.count - within)
            if run.step > 1 and is_windowed(entry.job, side):
                count = 1
        part.rows, part.cols = count if is_b else to.rows, to.cols if is_b else count
        term = entry.start_k + run.term + within * run.step
        if within >= run.count:
            clear(&part)
        elif is_b:
            stage_terms(entry, side, Place(term, col, run.step, 1), &part)
        else:
            stage_terms(entry, side, Place(row, term, 1, run.step), &part)
        part.data += count * (part.pitch if is_b else 1)
        position += count
        run += position == run[1].position


cdef void stage(
    const Entry *entry,
    bint is_b,
    Py_ssize_t row,
    Py_ssize_t col,
    Py_ssize_t rows,
    Py_ssize_t cols,
    Panels to,
) noexcept nogil:
    """Stage part of a[row, position] or b[position, lane], in the order of its memory."""
    cdef const Job *job = entry.job
    cdef bint by_columns = lies_by_columns(&entry.views[side_of(entry.swapped, is_b)])
    cdef Py_ssize_t tall = CHUNK_LONG if by_columns else CHUNK_SHORT
    cdef Py_ssize_t wide = CHUNK_SHORT if by_columns else CHUNK_LONG
    if is_b and wide > to.width:
        wide = to.width
    cdef Py_ssize_t r = 0, c = 0
    cdef Block chunk
    cdef emu_word *place
    while r < rows and c < cols:
        if is_b:
            place = to.data + words_of(job, r) * to.pitch + c // to.width * to.apart + c % to.width
        else:
            place = to.data + r * to.pitch + words_of(job, c)
        chunk = Block(place, to.pitch, min(tall, rows - r), min(wide, cols - c))
        if job.terms_per_word > 1:
            chunk.data, chunk.pitch = entry.unpacked, wide
        stage_chunk(entry, is_b, row + r, col + c, &chunk)
        if job.terms_per_word > 1 and is_b:
            job.kernels.pack_rows(&chunk, place, to.pitch, job.terms_per_word)
        elif job.terms_per_word > 1:
            job.kernels.pack_cols(&chunk, place, to.pitch, job.terms_per_word)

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
    """Zero the last vector of each row before staging: leftovers could be slow subnormals."""
    cdef Py_ssize_t last = lanes - lanes % vector, word
    if last < lanes:
        b.data += last // b.width * b.apart + last % b.width
        for word in range(words):
            memset(b.data + word * b.pitch, 0, 4 * vector)
