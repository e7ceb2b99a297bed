# Bringing a and b into the form that the micro-kernels read: widen, subtract the zero point,
# scale, and for 8-bit sums pair up along k.

cdef enum:
    # A chunk stays in the first-level cache through all of those passes.
    CHUNK_LONG = 256
    CHUNK_SHORT = 16

ctypedef struct Panels:
    # Words in panels of `width` columns, which lie `apart` words from each other.
    emu_word *data
    Py_ssize_t pitch, width, apart


cdef int32_t read_integer(const Job *job, const View *view) noexcept nogil:
    cdef int32_t value
    cdef Block one = Block(<emu_word *>&value, 1, 1, 1)
    job.kernels.load(view, &one, True)
    return value


cdef inline const Staging *staging_of(const Job *job, bint swapped, bint is_b) noexcept nogil:
    return &job.arithmetic.staging[WEIGHTS if is_b != swapped else SRC]


cdef inline bint is_windowed(const Job *job, const Staging *staging) noexcept nogil:
    return staging.operand == SRC and job.arithmetic.has_window


cdef bint needs_staging(const Job *job, bint swapped, bint is_b, bint by_columns) noexcept nogil:
    cdef const Staging *staging = staging_of(job, swapped, is_b)
    cdef View view = oriented(job.operands[staging.operand].view, swapped != by_columns)
    if staging.zero_point != NONE or staging.scale != NONE or is_windowed(job, staging):
        return True
    return not holds_words(&view, EMU_F32)


cdef inline bint lies_by_columns(const View *view) noexcept nogil:
    return view.row != 0 and (view.col == 0 or llabs(view.row) < llabs(view.col))


cdef void stage_chunk(
    const Entry *entry, const Staging *staging, Py_ssize_t row, Py_ssize_t col, const Block *to
) noexcept nogil:
    cdef const Job *job = entry.job
    cdef bint windowed = is_windowed(job, staging)
    cdef uint32_t negated
    cdef View view
    if windowed:
        view = gather(entry, row, col, to, False)
    else:
        view = moved(entry.views[staging.operand], row, col)
    job.kernels.load(&view, to, sums_integers(job))

    if staging.zero_point != NONE and sums_integers(job):
        negated = -<uint32_t>read_integer(job, &entry.views[staging.zero_point])
        view = View(<char *>&negated, 0, 0, EMU_S32, False)
        apply_step(entry, ADD_INTEGERS, view, to, True, 0, 0)
    elif staging.zero_point != NONE:
        view = moved(entry.views[staging.zero_point], row, col)
        apply_step(entry, SUBTRACT, view, to, False, 0, 0)
    if staging.scale != NONE:
        apply_step(entry, MULTIPLY, moved(entry.views[staging.scale], row, col), to, False, 0, 0)
    if windowed and (staging.zero_point != NONE or staging.scale != NONE):
        clear_padding(entry, row, col, to)


cdef void stage(
    const Entry *entry,
    bint is_b,
    Py_ssize_t row,
    Py_ssize_t col,
    Py_ssize_t rows,
    Py_ssize_t cols,
    Panels to,
) noexcept nogil:
    """Stage part of a[row, k] or b[k, lane], in chunks that follow the order of its memory."""
    cdef const Job *job = entry.job
    cdef const Staging *staging = staging_of(job, entry.swapped, is_b)
    cdef bint by_columns = lies_by_columns(&entry.views[staging.operand])
    cdef bint paired = job.chain == EMU_CHAIN_S16_PAIRS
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
        if paired:
            chunk.data, chunk.pitch = entry.unpaired, wide
        stage_chunk(entry, staging, row + r, col + c, &chunk)
        if paired and is_b:
            job.kernels.pair_rows(&chunk, place, to.pitch)
        elif paired:
            job.kernels.pair_cols(&chunk, place, to.pitch)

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
