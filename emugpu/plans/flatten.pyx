"""Divides k as a reduction's levels say. It is compiled, since one sum may have thousands of parts.

Each range of k occupies consecutive positions. Dividing it reorders the k indices at those
positions, so that the same is true of each partition.
"""

cimport cython
from libc.string cimport memcpy

import numpy as np

from emugpu.errors import InvalidProblem, Unsupported

cdef enum:
    MOST_PARTS = 1 << 20

MAX_PARTS = MOST_PARTS


def flatten(levels, size_k, first_tile, terms, arrival_order):
    """Return a table of `Row`s, and the k index at each position, or None if those ascend.

    `arrival_order(level, position, count)` lists the partitions of a level that races. A level with
    buffers is followed by one for the additions to each rank of them, which divides nothing.
    """
    if first_tile < 1:
        raise InvalidProblem(f"a reduction's first_tile is {first_tile}; expected at least 1")
    cdef Flattener flattener = Flattener(levels, size_k, first_tile, terms, arrival_order)
    flattener.divide(0, size_k, 0)
    table = np.asarray(flattener.table[: flattener.count])
    return table, None if flattener.indices is None else np.asarray(flattener.indices)


cdef inline int64_t ceil_div(int64_t value, int64_t divisor) noexcept:
    return value // divisor + (value % divisor > 0)


cdef inline int check_count(int64_t parts) except -1:
    if parts > MOST_PARTS:
        raise Unsupported(f"k is split into over {MAX_PARTS:,} parts; use fewer, or longer groups")
    return 0


cdef list gathered(list numbers, tuple counts):
    if not counts:
        return numbers
    step = counts[0]
    return [gathered(numbers[at::step], counts[1:]) for at in range(min(step, len(numbers)))]


@cython.final
cdef class Division:
    """A `Level`'s partitions. `edges` has the bounds of those of the range being divided."""

    cdef object level
    cdef tuple cuts
    cdef int64_t parts, chunk, multiple, unroll, step, least, count
    cdef bint races, has_buffers
    cdef int64_t[::1] edges

    def __cinit__(self, level):
        self.level, self.cuts, self.races = level, level.cuts, level.race != "none"
        self.parts, self.chunk, self.multiple = level.parts or 0, level.chunk or 0, level.multiple
        self.unroll, self.step, self.least = level.remainder or (1, 1, 0)
        edges = [0, *(self.cuts or ())]
        least = min(self.multiple, self.unroll, self.step, level.buffers)
        if least < 1 or min(self.parts, self.chunk) < 0 or edges != sorted(edges):
            raise InvalidProblem(f"{level} needs positive sizes, and cuts in ascending order")
        self.has_buffers, self.edges = level.has_buffers, np.zeros(64, np.int64)

    cdef int add_part(self, int64_t end) except -1:
        self.count += 1
        check_count(self.count)
        if self.count == self.edges.shape[0]:
            self.edges = np.resize(self.edges, 2 * self.count)
        self.edges[self.count] = end
        return 0

    cdef int add_parts(self, int64_t end, int64_t length) except -1:
        while self.edges[self.count] < end:
            self.add_part(self.edges[self.count] + min(length, end - self.edges[self.count]))
        return 0

    cdef int64_t find_edges(self, int64_t size) except -1:
        """Returns the length of a chunk if the partitions interleave, and otherwise 0. Only one
        empty partition is kept, since a second +0 adds nothing."""
        cdef int64_t chunk = self.chunk, part, chunks, length
        cdef int64_t tail = size if size < self.least else size % self.unroll
        self.count = 0
        if self.cuts is not None:
            for cut in self.cuts:
                if cut < size:
                    self.add_part(cut)
            return self.add_part(size)
        if not chunk:
            chunk = max(ceil_div(size, max(self.parts, 1)), 1)
            chunk = ceil_div(chunk, self.multiple) * self.multiple
        if tail:
            self.add_parts(size - tail, chunk)
            return self.add_parts(size, self.step)
        chunks = ceil_div(size, chunk)
        if chunks <= self.parts or not self.parts:
            self.add_parts(size, chunk)
            return self.add_part(size) if self.count < max(self.parts, 1) else 0
        for part in range(self.parts):
            length = ceil_div(chunks - part, self.parts) * chunk
            if part == (chunks - 1) % self.parts:
                length -= chunks * chunk - size
            self.add_part(self.edges[part] + length)
        return chunk * (self.parts > 1)

    cdef list list_buffers(self):
        """The partitions that each buffer is given, in nested lists if it has inner ones."""
        cdef int64_t count = max(self.count, self.parts) if self.cuts is None else self.count
        cdef int64_t dealt = count - self.level.last_leads, step = self.level.buffers
        buffers = [range(dealt, count), *[range(at, dealt, step) for at in range(min(step, dealt))]]
        while self.count < count:
            self.add_part(self.edges[self.count])
        return [gathered(list(buffer), self.level.inner_buffers) for buffer in buffers if buffer]


@cython.final
cdef class Flattener:
    cdef list divisions
    cdef object arrival_order
    cdef int64_t size_k, first_tile, terms, count, accumulations
    cdef int64_t[:, ::1] table
    cdef int64_t[::1] indices, spare

    def __cinit__(self, levels, size_k, first_tile, terms, arrival_order):
        self.divisions, self.arrival_order = [Division(level) for level in levels], arrival_order
        self.size_k, self.first_tile, self.terms = size_k, first_tile, terms
        self.table = np.empty((256 if levels else 1, sizeof(Row) // 8), np.int64)
        self.indices = None

    cdef int add(self, Row row) except -1:
        if self.count == self.table.shape[0]:
            longer = np.empty((4 * self.count, self.table.shape[1]), np.int64)
            longer[: self.count] = self.table
            self.table = longer
        (<Row *>&self.table[0, 0])[self.count] = row
        self.count += 1
        return 0

    cdef inline int64_t first_k(self, int64_t begin, int64_t end) noexcept:
        return 0 if begin == end else begin if self.indices is None else self.indices[begin]

    cdef int64_t *set_aside(self, int64_t begin, int64_t size) except NULL:
        """Copy some positions' k indices, before they are reordered."""
        if self.indices is None:
            self.indices, self.spare = np.arange(self.size_k), np.empty(self.size_k, np.int64)
        return <int64_t *>memcpy(&self.spare[0], &self.indices[0] + begin, 8 * size)

    cdef int deal(self, int64_t begin, int64_t size, int64_t parts, int64_t chunk) except -1:
        cdef const int64_t *old = self.set_aside(begin, size)
        cdef int64_t *new = &self.indices[begin]
        cdef int64_t part, at, end
        for part in range(parts):
            at = part * chunk
            while at < size:
                end = min(at + chunk, size)
                new[0] = old[at]
                if chunk > 1:
                    memcpy(new, old + at, 8 * (end - at))
                new += end - at
                at += parts * chunk
        return 0

    cdef int reorder(self, int64_t begin, Division division, list numbers) except -1:
        """Put the partitions in the order of their `numbers`."""
        if numbers == sorted(numbers):
            return 0
        cdef int64_t[::1] edges = division.edges.copy()
        cdef const int64_t *old = self.set_aside(begin, edges[division.count])
        cdef int64_t number, length
        division.count = 0
        for number in numbers:
            length = edges[number + 1] - edges[number]
            memcpy(&self.indices[0] + begin, old + edges[number], 8 * length)
            begin += length
            division.add_part(division.edges[division.count] + length)
        return 0

    cdef int add_partitions(
        self, int64_t begin, Division division, int64_t first, int64_t count, list numbers,
        Py_ssize_t depth,
    ) except -1:
        """Sum `count` partitions from the place `first` on, and add each to the stack's top."""
        cdef int64_t place, start, end, k, part
        for place in range(count):
            start = begin + division.edges[first + place]
            end = begin + division.edges[first + place + 1]
            k, part = self.first_k(start, end), place if numbers is None else numbers[place]
            self.divide(start, end, depth + 1)
            self.add(Row(COMBINE, depth, place == 0, 0, 0, 0, k, part))
        return 0

    cdef int add_buffers(self, int64_t begin, Division division, Py_ssize_t depth) except -1:
        cdef list buffers = division.list_buffers(), numbers = buffers
        while isinstance(numbers[0], list):
            numbers = [each for buffer in numbers for each in buffer]
        self.reorder(begin, division, numbers)
        self.add_contents(begin, division, 0, buffers, depth)
        return 0

    cdef int64_t add_contents(
        self, int64_t begin, Division division, int64_t first, list contents, Py_ssize_t depth
    ) except -1:
        """Add buffers or partitions, from the place `first` on. Returns the place after them."""
        if not isinstance(contents[0], list):
            self.add_partitions(begin, division, first, len(contents), contents, depth)
            return first + len(contents)
        for place, buffer in enumerate(contents):
            self.add(Row(INIT, depth + 1, False, 0, 0, 0, 0, 0))
            first = self.add_contents(begin, division, first, buffer, depth + 1)
            self.add(Row(COMBINE, depth, place == 0, 0, 0, 0, 0, place))
        return first

    cdef int divide(self, int64_t begin, int64_t end, Py_ssize_t depth) except -1:
        cdef int64_t size = end - begin, k = self.first_k(begin, end), head
        cdef bint is_first = k == 0 if size else self.size_k == 0
        if depth == len(self.divisions):
            head = size % self.first_tile
            head *= head % self.terms != 0 and head != size
            self.accumulations += 1
            check_count(self.accumulations)
            return self.add(Row(ACCUMULATE, depth, is_first, begin, end, head, k, 0))
        cdef Division division = <Division>self.divisions[depth]
        cdef int64_t chunk = division.find_edges(size)
        cdef list numbers = None
        if chunk:
            self.deal(begin, size, division.parts, chunk)
        self.add(Row(INIT, depth, is_first, 0, 0, 0, 0, 0))
        if division.has_buffers and size:
            return self.add_buffers(begin, division, depth)
        if division.races and self.arrival_order is not None:
            numbers = self.arrival_order(division.level, begin, division.count)
            self.reorder(begin, division, numbers)
        return self.add_partitions(begin, division, 0, division.count, numbers, depth)
