"""Implicit im2col: reads blocks of a convolution's input matrix straight from the image."""

from libc.string cimport memcpy, memset

from .native cimport EMU_u8, emu_itemsize
from .records cimport SRC, Job, Window, ceil_div, transposed_if


cdef enum:
    MAX_SEGMENTS = 256

ctypedef struct Segment:
    # Consecutive output positions in one row of one image. d and h are their window's origin.
    const char *image
    Py_ssize_t length, d, h, ow


cdef Py_ssize_t find_segments(
    const Entry *entry, Py_ssize_t position, Py_ssize_t count, Segment *segments
) noexcept nogil:
    """Split `count` output positions into segments, and return the number of segments."""
    cdef const Window *window = &entry.job.arithmetic.window
    cdef Py_ssize_t ow = position % window.output[2], line = position // window.output[2]
    cdef Py_ssize_t oh = line % window.output[1], plane = line // window.output[1]
    cdef Py_ssize_t od = plane % window.output[0], mb = plane // window.output[0]
    cdef Py_ssize_t found = 0
    while count:
        segments[found] = Segment(
            image=entry.views[SRC].data + mb * entry.job.image_strides[0],
            length=min(count, window.output[2] - ow),
            d=od * window.stride[0] - window.padding[0],
            h=oh * window.stride[1] - window.padding[1],
            ow=ow,
        )
        count -= segments[found].length
        found += 1
        ow, oh = 0, oh + 1
        if oh == window.output[1]:
            oh, od = 0, od + 1
        if od == window.output[0]:
            od, mb = 0, mb + 1
    return found


cdef inline void copy_strided(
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
    """The positions per image if im2col needs no copy, and otherwise 0. That takes a 1x1 kernel
    with no stride or padding, and evenly spaced pixels."""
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
    """Return a view of a block of the im2col matrix, with zeros for padding. With `as_flags`,
    return a u8 mask instead, which is 1 inside the image."""
    cdef const Window *window = &entry.job.arithmetic.window
    cdef const Py_ssize_t *strides = &entry.job.image_strides[0]
    cdef Py_ssize_t position = col if entry.swapped else row, k = row if entry.swapped else col
    cdef Py_ssize_t positions = shape.cols if entry.swapped else shape.rows
    cdef Py_ssize_t depth = shape.rows if entry.swapped else shape.cols
    cdef View view = entry.views[SRC]
    cdef Py_ssize_t whole = 0 if as_flags else positions_in_place(entry.job)
    if whole and position % whole + positions <= whole:
        view.data += position // whole * strides[0] + k * strides[1] + position % whole * strides[4]
        view.row, view.col = strides[4], strides[1]
        return transposed_if(view, entry.swapped)

    view.type = EMU_u8 if as_flags else view.type
    cdef Py_ssize_t size = emu_itemsize(view.type)
    view.data, view.row, view.col = entry.gathered, size, positions * size
    memset(view.data, 0, depth * view.col)

    cdef Segment segments[MAX_SEGMENTS]
    cdef Py_ssize_t segment_count = find_segments(entry, position, positions, segments)
    cdef Py_ssize_t lane = k % window.block, rest = k // window.block
    cdef Py_ssize_t kw = rest % window.width
    rest //= window.width
    cdef Py_ssize_t kh = rest % window.kernel[1]
    rest //= window.kernel[1]
    cdef Py_ssize_t kd = rest % window.kernel[0], ic = rest // window.kernel[0] * window.block
    cdef Py_ssize_t step = window.stride[2], index, d, h, w, lowest, highest, first, last
    cdef const Segment *segment
    cdef char *to = view.data
    for _ in range(depth):
        w = kw * window.dilation[2] - window.padding[2]
        lowest, highest = max(0, -w), max(0, window.image[2] - w)
        if step > 1:
            lowest, highest = ceil_div(lowest, step), ceil_div(highest, step)
        if ic + lane >= window.channels or kw >= window.kernel[2]:
            highest = 0
        for index in range(segment_count):
            segment = &segments[index]
            d, h = segment.d + kd * window.dilation[0], segment.h + kh * window.dilation[1]
            first, last = max(segment.ow, lowest), min(segment.ow + segment.length, highest)
            if 0 <= d < window.image[0] and 0 <= h < window.image[1] and first < last:
                if as_flags:
                    memset(to + first - segment.ow, 1, last - first)
                else:
                    copy_strided(
                        to + (first - segment.ow) * size,
                        segment.image + ((ic + lane) * strides[1] + d * strides[2] + h * strides[3]
                                         + (w + first * step) * strides[4]),
                        last - first,
                        step * strides[4],
                        size,
                    )
            to += segment.length * size
        lane += 1
        if lane == window.block:
            lane, kw = 0, kw + 1
        if kw == window.width:
            kw, kh = 0, kh + 1
        if kh == window.kernel[1]:
            kh, kd = 0, kd + 1
        if kd == window.kernel[0]:
            kd, ic = 0, ic + window.block
    return transposed_if(view, entry.swapped)


cdef void clear_padding(
    const Entry *entry, Py_ssize_t row, Py_ssize_t col, const Block *block
) noexcept nogil:
    """Zero the padding again, since a conversion step such as a zero point may have changed it."""
    cdef View inside = gather(entry, row, col, block, True)
    cdef Py_ssize_t r, c
    for r in range(block.rows):
        for c in range(block.cols):
            if not inside.data[r * inside.row + c * inside.col]:
                block.data[r * block.pitch + c] = 0
