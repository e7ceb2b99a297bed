"""Runs scan plans and scatter plans, on the calling thread."""

from libc.float cimport FLT_MIN
from libc.math cimport copysignf, fabsf
from libc.stdint cimport int64_t, uint16_t

from .interrupts cimport Interrupts, must_stop
from .lines cimport (
    Dim,
    Lines,
    find_line,
    float_type,
    load_float,
    raise_if_interrupted,
    rounded,
    set_dim,
    set_lines,
    store_float,
)
from .native cimport emu_float_mode, emu_restore_float_mode, emu_set_float_mode

from emugpu.plans.line_plans import WarpScans


cdef enum:
    WARP = 32


cdef float sklansky(int type, float *sums, Py_ssize_t count, float before) noexcept nogil:
    """Scan one tile, and return what the next one starts from."""
    cdef Py_ssize_t half = 1, upper, i
    sums[0] = rounded(type, sums[0] + before)
    while half < count:
        upper = half
        while upper < count:
            for i in range(upper, min(upper + half, count)):
                sums[i] = rounded(type, sums[i] + sums[upper - 1])
            upper += 2 * half
        half *= 2
    return sums[count - 1]


cdef float warp_scans(
    int type, float *sums, Py_ssize_t count, Py_ssize_t run, float before
) noexcept nogil:
    """Scan one tile, and return what the next one starts from. A sum of nothing is -0."""
    cdef float totals[WARP + 1]
    cdef float earlier_warps = -0.0, total
    cdef Py_ssize_t first = 0, lane, level, distance, i
    while first < count:
        totals[0] = -0.0
        for lane in range(WARP):
            total = -0.0
            for i in range(first + lane * run, min(first + (lane + 1) * run, count)):
                total = rounded(type, total + sums[i])
            totals[lane + 1] = total
        for level in range(5):
            distance = 1 << level
            for lane in range(WARP, distance, -1):
                totals[lane] = rounded(type, totals[lane - distance] + totals[lane])
        for lane in range(WARP):
            total = rounded(type, before + rounded(type, earlier_warps + totals[lane]))
            for i in range(first + lane * run, min(first + (lane + 1) * run, count)):
                sums[i] = total = rounded(type, total + sums[i])
        earlier_warps = rounded(type, earlier_warps + totals[WARP])
        first += WARP * run
    return rounded(type, before + earlier_warps)


cdef class ScanProgram:
    cdef Lines lines
    cdef int type
    cdef Py_ssize_t tile, run_length  # `run_length` is 0 for Sklansky's scan

    def __cinit__(self, plan):
        set_lines(&self.lines, plan.lines)
        self.type, order = float_type(plan.type), plan.order
        if isinstance(order, WarpScans):
            self.tile, self.run_length = order.warps * WARP * order.run, order.run
        else:
            self.tile = order.tile

    def run(self, size_t output, size_t values):
        cdef bytearray memory = bytearray(self.tile * sizeof(float))
        cdef float *sums = <float *><char *>memory
        cdef Interrupts interrupts = Interrupts(0, 0)
        cdef Py_ssize_t line, work = 0
        cdef emu_float_mode mode
        with nogil:
            emu_set_float_mode(&mode)
            for line in range(self.lines.count):
                self.scan_line(line, output, values, sums)
                work += self.lines.along.size
                if must_stop(&interrupts, True, &work):
                    break
            emu_restore_float_mode(&mode)
        raise_if_interrupted(&interrupts)

    cdef void scan_line(
        self, Py_ssize_t line, size_t output, size_t values, float *sums
    ) noexcept nogil:
        cdef const Dim *along = &self.lines.along
        cdef Py_ssize_t starts[3]
        cdef Py_ssize_t first = 0, count, i
        cdef float before = -0.0 if self.run_length else 0.0
        find_line(&self.lines, line, starts)
        while first < along.size:
            count = min(self.tile, along.size - first)
            for i in range(count):
                sums[i] = load_float(self.type, values, starts[1] + (first + i) * along.strides[1])
            if self.run_length:
                before = warp_scans(self.type, sums, count, self.run_length, before)
            else:
                before = sklansky(self.type, sums, count, before)
            for i in range(count):
                store_float(self.type, output, starts[0] + (first + i) * along.strides[0], sums[i])
            first += count


cdef inline float flushed(bint flushes, float x) noexcept nogil:
    return copysignf(0, x) if flushes and fabsf(x) < FLT_MIN else x


cdef class ScatterProgram:
    cdef Lines lines
    cdef Dim indexed
    cdef Py_ssize_t target_size
    cdef int type
    cdef float alpha
    cdef bint flushes, in_pairs

    def __cinit__(self, plan):
        set_lines(&self.lines, plan.lines)
        set_dim(&self.indexed, plan.indexed)
        self.type, self.target_size = float_type(plan.type), plan.target_size
        self.alpha, self.flushes, self.in_pairs = plan.alpha, plan.flushes, plan.in_pairs

    def run(self, size_t target, size_t indices, size_t source):
        """Returns whether any element gained several terms. A bad index raises IndexError."""
        cdef bytearray memory = bytearray(self.target_size)
        cdef char *seen = memory
        cdef Interrupts interrupts = Interrupts(0, 0)
        cdef Py_ssize_t line, work = 0
        cdef int repeats = 0
        cdef emu_float_mode mode
        with nogil:
            emu_set_float_mode(&mode)
            for line in range(self.lines.count):
                repeats |= self.add_line(line, target, <const int64_t *>indices, source, seen)
                work += self.lines.along.size
                if repeats < 0 or must_stop(&interrupts, True, &work):
                    break
            emu_restore_float_mode(&mode)
        raise_if_interrupted(&interrupts)
        if repeats < 0:
            raise IndexError("an index is out of range")
        return repeats > 0

    cdef int add_line(
        self, Py_ssize_t line, size_t target, const int64_t *indices, size_t source, char *seen
    ) noexcept nogil:
        """Returns whether an element was seen before, or -1 for an index out of range."""
        cdef Dim along = self.lines.along, indexed = self.indexed
        cdef Py_ssize_t starts[3]
        cdef Py_ssize_t i, at, size = self.target_size
        cdef int64_t index
        cdef int repeats = 0, type = self.type
        cdef bint flushes = self.flushes, in_pairs = self.in_pairs
        cdef float alpha = self.alpha, term, total
        find_line(&self.lines, line, starts)
        for i in range(along.size):
            index = indices[starts[1] + i * along.strides[1]]
            if not 0 <= index < indexed.size:
                return -1
            at = starts[0] + i * along.strides[0] + index * indexed.strides[0]
            term = load_float(type, source, starts[2] + i * along.strides[2])
            if alpha != 1:
                term = rounded(type, alpha * term)
            total = flushed(flushes, load_float(type, target, at)) + flushed(flushes, term)
            store_float(type, target, at, flushed(flushes, total))
            if in_pairs and at ^ 1 < size and (<uint16_t *>target)[at ^ 1] == 0x8000:
                (<uint16_t *>target)[at ^ 1] = 0
            repeats |= seen[at]
            seen[at] = 1
        return repeats
