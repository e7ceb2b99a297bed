"""Deals a block's elements to partial results, and joins them, in the order of a `RowOrder`.

The partial results are an array [row][partial], or with `across`, [partial][row].
"""

from libc.math cimport INFINITY
from libc.string cimport memcpy, memmove, memset

from .native cimport emu_word
from .row_records cimport EMU_MAX, Partials, emu_planes, emu_row_kernels_for


# The first `head` elements of a row go to the threads from `first_thread` on.
ctypedef struct Ends:
    Py_ssize_t first_thread, head, body_end


cdef const RowKernels *row_kernels_for(const char *isa) noexcept nogil:
    return emu_row_kernels_for(isa)


cdef inline Partials partials_of(const Worker *worker, const Reduction *reduction) noexcept nogil:
    cdef emu_word *words = worker.block + worker.program.partials_offset
    return Partials(words, worker.rows * reduction.room, reduction.kind)


cdef inline void make_empty(emu_word *words, Py_ssize_t count, int kind) noexcept nogil:
    cdef Py_ssize_t index
    if kind != EMU_MAX:
        memset(words, 0, 4 * count)
        return
    for index in range(count):
        words[index] = -INFINITY


cdef void start_reduction(Worker *worker, const Reduction *reduction) noexcept nogil:
    cdef Partials partials = partials_of(worker, reduction)
    make_empty(partials.words, emu_planes(partials.kind) * partials.plane, partials.kind)


cdef inline Py_ssize_t deal_some(
    const RowKernels *kernels,
    Partials to,
    const emu_word *x,
    Py_ssize_t position,
    Py_ssize_t count,
    Py_ssize_t partials,
    Py_ssize_t run,
) noexcept nogil:
    """Deal as many of a body's next `count` elements as one call can, and return how many."""
    cdef Py_ssize_t period = partials * run, place = position % period
    if place == 0 and count >= period:
        kernels.deal(&to, x, partials, run, count // period, period)
        return count // period * period
    to.words += place // run
    if place % run or count < run:
        count = min(count, run - place % run)
        kernels.deal(&to, x, 1, count, 1, 0)
        return count
    count = min(count, period - place) // run
    kernels.deal(&to, x, count, run, 1, 0)
    return count * run


cdef inline void deal_to_threads(
    const RowKernels *kernels,
    Partials to,
    const emu_word *x,
    Py_ssize_t thread,
    Py_ssize_t count,
    Py_ssize_t spacing,
) noexcept nogil:
    cdef Py_ssize_t index
    to.words += thread * spacing
    if spacing == 1:
        kernels.deal(&to, x, count, 1, 1, 0)
        return
    for index in range(count):
        kernels.deal(&to, x + index, 1, 1, 1, 0)
        to.words += spacing


cdef inline Ends ends_of(
    const Worker *worker, const Reduction *reduction, Py_ssize_t row
) noexcept nogil:
    cdef Py_ssize_t columns = worker.program.layout.columns
    if not reduction.vector:
        return Ends(0, 0, columns)
    cdef Py_ssize_t stride = worker.program.operands[reduction.offsets].row_stride
    cdef Py_ssize_t shift = (worker.addresses[reduction.offsets] + row * stride) % reduction.vector
    cdef Py_ssize_t head = min(reduction.head_threads - shift, columns) if shift else 0
    return Ends(shift, head, columns - (columns - head) % reduction.body_multiple)


cdef void deal_row(
    Worker *worker, const Reduction *how, Py_ssize_t row, const Tile *tile, const emu_word *x
) noexcept nogil:
    cdef const RowKernels *kernels = worker.row_kernels
    cdef Partials to = partials_of(worker, how)
    cdef Ends ends = ends_of(worker, how, row)
    cdef Py_ssize_t column = tile.column, end = column + tile.columns, count, threads, thread
    to.words += row * how.partials
    while column < end:
        if column < ends.head:
            count = min(end, ends.head) - column
            deal_to_threads(kernels, to, x, ends.first_thread + column, count, how.spacing)
        elif column < ends.body_end:
            count = min(end, ends.body_end) - column
            count = deal_some(kernels, to, x, column - ends.head, count, how.partials, how.run)
        else:
            threads = how.partials // how.spacing
            thread = (column - ends.body_end) % threads
            count = min(end - column, threads - thread)
            deal_to_threads(kernels, to, x, thread, count, how.spacing)
        column += count
        x += count


cdef void deal_across(
    Worker *worker, const Reduction *reduction, const Tile *tile, Value value
) noexcept nogil:
    """Such a reduction deals singly and has no edges, so all its rows are dealt as one."""
    cdef Partials to = partials_of(worker, reduction)
    cdef bint is_dense = value.pitch == tile.width
    cdef Py_ssize_t line, done, piece = tile.width * (tile.lines if is_dense else 1)
    for line in range(1 if is_dense else tile.lines):
        done = 0
        while done < piece:
            done += deal_some(
                worker.row_kernels,
                to,
                value.words + line * value.pitch + done,
                (tile.column + line) * tile.width + done,
                piece - done,
                reduction.partials * tile.width,
                1,
            )


cdef void deal_tile(
    Worker *worker, const Reduction *reduction, const Tile *tile, Value value
) noexcept nogil:
    cdef Py_ssize_t line
    if tile.across:
        deal_across(worker, reduction, tile, value)
        return
    for line in range(tile.lines):
        deal_row(worker, reduction, tile.row + line, tile, value.words + line * value.pitch)


cdef void pad(
    const Partials *partials, Py_ssize_t arrays, Py_ssize_t size, Py_ssize_t padded
) noexcept nogil:
    """Spread consecutive arrays of partial results, and put empty ones after each."""
    cdef Py_ssize_t plane, array
    cdef emu_word *words
    for plane in range(emu_planes(partials.kind)):
        words = partials.words + plane * partials.plane
        for array in reversed(range(arrays)):
            memmove(words + array * padded, words + array * size, 4 * size)
            make_empty(words + array * padded + size, padded - size, partials.kind)


cdef void finish_reduction(Worker *worker, const Reduction *reduction) noexcept nogil:
    cdef Partials partials = partials_of(worker, reduction)
    cdef const Py_ssize_t *join = reduction.joins
    cdef bint across = worker.program.layout.across
    cdef Py_ssize_t arrays = 1 if across else worker.rows, lanes = worker.rows if across else 1
    cdef Py_ssize_t size = reduction.partials, level, count, stride, groups, plane
    for level in range(reduction.join_count):
        count, stride = join[2 * level], join[2 * level + 1]
        groups = (size + count * stride - 1) // (count * stride)
        if groups * count * stride != size:
            pad(&partials, arrays, size * lanes, groups * count * stride * lanes)
        if count > 1:
            worker.row_kernels.join(&partials, arrays * groups, count, stride * lanes)
        size = groups * stride
    for plane in range(emu_planes(reduction.kind)):
        memcpy(
            worker.block + reduction.result + plane * worker.program.layout.block_rows,
            partials.words + plane * partials.plane,
            4 * worker.rows,
        )
