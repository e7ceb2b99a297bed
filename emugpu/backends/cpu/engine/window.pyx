"""Reading part of a convolution's im2col matrix straight from the image."""

from libc.string cimport memcpy, memset

from .native cimport EMU_u8, emu_itemsize
from .records cimport SRC, Job, Window, ceil_div, oriented


cdef enum:
    MAX_RUNS = 256

ctypedef struct Run:
    # Neighbouring output positions in one row of one image, and where their windows begin.
    const char *image
    Py_ssize_t length, d, h, ow


cdef Py_ssize_t find_runs(
    const Entry *entry, Py_ssize_t position, Py_ssize_t count, Run *runs
) noexcept nogil:
    cdef const Window *window = &entry.job.arithmetic.window
    cdef Py_ssize_t ow = position % window.output[2], line = position // window.output[2]
    cdef Py_ssize_t oh = line % window.output[1], plane = line // window.output[1]
    cdef Py_ssize_t od = plane % window.output[0], mb = plane // window.output[0]
    cdef Py_ssize_t found = 0
    while count:
        runs[found] = Run(
            image=entry.views[SRC].data + mb * entry.job.image_strides[0],
            length=min(count, window.output[2] - ow),
            d=od * window.stride[0] - window.padding[0],
            h=oh * window.stride[1] - window.padding[1],
            ow=ow,
        )
        count -= runs[found].length
        found += 1
        ow, oh = 0, oh + 1
        if oh == window.output[1]:
            oh, od = 0, od + 1
        if od == window.output[0]:
            od, mb = 0, mb + 1
    return found


cdef inline void copy_run(
    char *to, const char *source, Py_ssize_t count, Py_ssize_t step, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t index
    if step == size:
        memcpy(to, source, count * size)
    elif size == 4 and step == 8:  # a constant step lets the compiler vectorise
        for index in range(count):
            memcpy(to + 4 * index, source + 8 * index, 4)
    elif size == 4:
        for index in range(count):
            memcpy(to + 4 * index, source + index * step, 4)
    elif size == 2:
        for index in range(count):
            memcpy(to + 2 * index, source + index * step, 2)
    else:
        for index in range(count):
            to[index] = source[index * step]


cdef inline Py_ssize_t positions_in_place(const Job *job) noexcept nogil:
    """How many positions an image has, if each is just its own element, and those are evenly
    spaced; else 0."""
    cdef const Window *window = &job.arithmetic.window
    cdef Py_ssize_t dim, count = 1
    for dim in range(2, -1, -1):
        if window.kernel[dim] > 1 or window.stride[dim] > 1 or window.padding[dim]:
            return 0
        if window.output[dim] != window.image[dim]:
            return 0
        if window.image[dim] > 1 and job.image_strides[2 + dim] != count * job.image_strides[4]:
            return 0
        count *= window.image[dim]
    return count


cdef View gather(
    const Entry *entry, Py_ssize_t row, Py_ssize_t col, const Block *shape, bint as_flags
) noexcept nogil:
    """A block of src with zeros for the padding; or, as u8, 1 where it is no padding."""
    cdef const Window *window = &entry.job.arithmetic.window
    cdef const Py_ssize_t *strides = &entry.job.image_strides[0]
    cdef Py_ssize_t position = col if entry.swapped else row, k = row if entry.swapped else col
    cdef Py_ssize_t positions = shape.cols if entry.swapped else shape.rows
    cdef Py_ssize_t terms = shape.rows if entry.swapped else shape.cols
    cdef View view = entry.views[SRC]
    cdef Py_ssize_t whole = 0 if as_flags else positions_in_place(entry.job)
    if whole and position % whole + positions <= whole:
        view.data += position // whole * strides[0] + k * strides[1] + position % whole * strides[4]
        view.row, view.col = strides[4], strides[1]
        return oriented(view, entry.swapped)

    view.type = EMU_u8 if as_flags else view.type
    cdef Py_ssize_t size = emu_itemsize(view.type)
    view.data, view.row, view.col = entry.gathered, size, positions * size
    memset(view.data, 0, terms * view.col)

    cdef Run runs[MAX_RUNS]
    cdef Py_ssize_t run_count = find_runs(entry, position, positions, runs)
    cdef Py_ssize_t kw = k % window.kernel[2], rest = k // window.kernel[2]
    cdef Py_ssize_t kh = rest % window.kernel[1]
    rest //= window.kernel[1]
    cdef Py_ssize_t kd = rest % window.kernel[0], ic = rest // window.kernel[0]
    cdef Py_ssize_t step = window.stride[2], index, d, h, w, lowest, highest, first, last
    cdef const Run *run
    cdef char *to = view.data
    for _ in range(terms):
        w = kw * window.dilation[2] - window.padding[2]
        lowest, highest = max(0, -w), max(0, window.image[2] - w)
        if step > 1:
            lowest, highest = ceil_div(lowest, step), ceil_div(highest, step)
        for index in range(run_count):
            run = &runs[index]
            d, h = run.d + kd * window.dilation[0], run.h + kh * window.dilation[1]
            first, last = max(run.ow, lowest), min(run.ow + run.length, highest)
            if 0 <= d < window.image[0] and 0 <= h < window.image[1] and first < last:
                if as_flags:
                    memset(to + first - run.ow, 1, last - first)
                else:
                    copy_run(
                        to + (first - run.ow) * size,
                        run.image + (ic * strides[1] + d * strides[2] + h * strides[3]
                                     + (w + first * step) * strides[4]),
                        last - first,
                        step * strides[4],
                        size,
                    )
            to += run.length * size
        kw += 1
        if kw == window.kernel[2]:
            kw, kh = 0, kh + 1
        if kh == window.kernel[1]:
            kh, kd = 0, kd + 1
        if kd == window.kernel[0]:
            kd, ic = 0, ic + 1
    return oriented(view, entry.swapped)


cdef void clear_padding(
    const Entry *entry, Py_ssize_t row, Py_ssize_t col, const Block *block
) noexcept nogil:
    cdef View inside = gather(entry, row, col, block, True)
    cdef Py_ssize_t r, c
    for r in range(block.rows):
        for c in range(block.cols):
            if not inside.data[r * inside.row + c * inside.col]:
                block.data[r * block.pitch + c] = 0
