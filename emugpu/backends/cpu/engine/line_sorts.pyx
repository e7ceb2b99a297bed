"""Runs sort plans, on the calling thread. It compares integer keys, and does no arithmetic."""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from .interrupts cimport Interrupts, must_stop
from .lines cimport Lines, find_line, raise_if_interrupted, set_lines

# Each type's bytes, and the bits of its infinity.
_TYPES = {
    **{"f16": (2, 0x7C00), "bf16": (2, 0x7F80), "f32": (4, 0xFF << 23), "f64": (8, 0x7FF << 52)},
    **{"bool": (1, 0), "u8": (1, 0), "s8": (1, 0), "s16": (2, 0), "s32": (4, 0), "s64": (8, 0)},
}

ctypedef struct Item:
    uint64_t key  # the item with the smaller key comes first
    int64_t index  # or -1 for a network's padding


cdef inline uint64_t load_bits(const char *element, Py_ssize_t size) noexcept nogil:
    if size <= 2:
        return (<const uint8_t *>element)[0] if size == 1 else (<const uint16_t *>element)[0]
    return (<const uint32_t *>element)[0] if size == 4 else (<const uint64_t *>element)[0]


cdef uint64_t kth_key(
    const Item *items, Py_ssize_t count, Py_ssize_t k, uint64_t *heap
) noexcept nogil:
    """The largest of the k smallest keys, which `heap` holds."""
    cdef Py_ssize_t i, at, child
    for i in range(k):
        heap[i] = ~<uint64_t>0
    for i in range(count):
        if items[i].key >= heap[0]:
            continue
        at, child = 0, 1
        while child < k:
            child += child + 1 < k and heap[child + 1] > heap[child]
            if heap[child] <= items[i].key:
                break
            heap[at] = heap[child]
            at, child = child, 2 * child + 1
        heap[at] = items[i].key
    return heap[0]


cdef void select_first(
    Item *kept, const Item *items, Py_ssize_t count, Py_ssize_t k
) noexcept nogil:
    cdef uint64_t last = kth_key(items, count, k, <uint64_t *>kept)
    cdef Py_ssize_t i, found = 0
    for i in range(count):
        if items[i].key < last:
            kept[found] = items[i]
            found += 1
    for i in range(count):
        if found == k:
            break
        if items[i].key == last:
            kept[found] = items[i]
            found += 1


cdef void bitonic_sort(Item *items, Py_ssize_t count, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t size = 2, gap, pair, i
    cdef Item first, second
    cdef bint is_in_order
    for i in range(count, width):
        items[i] = Item(0, -1)
    while size <= width:
        gap = size // 2
        while gap:
            for pair in range(width // 2):
                i = 2 * pair - (pair & (gap - 1))
                first, second = items[i], items[i + gap]
                is_in_order = second.index < 0 or (first.index >= 0 and first.key < second.key)
                if is_in_order == (i & size != 0):
                    items[i], items[i + gap] = second, first
            gap //= 2
        size *= 2


cdef Item *merge_sort(Item *items, Item *spare, Py_ssize_t count) noexcept nogil:
    """Returns whichever of the two arrays holds the result."""
    cdef Py_ssize_t run = 1, left, middle, right, end, i
    cdef bint takes_right
    while run < count:
        end = 0
        while end < count:
            left, middle, end = end, min(end + run, count), min(end + 2 * run, count)
            right = middle
            for i in range(left, end):
                takes_right = left == middle or (right < end and items[right].key < items[left].key)
                spare[i] = items[right if takes_right else left]
                left, right = left + 1 - takes_right, right + takes_right
        items, spare, run = spare, items, 2 * run
    return items


cdef class SortProgram:
    cdef Lines lines
    cdef Py_ssize_t size, count, network
    cdef uint64_t sign, infinity, flip
    cdef bint selects, sorts

    def __cinit__(self, plan):
        set_lines(&self.lines, plan.lines)
        self.size, self.infinity = _TYPES[plan.type]
        self.sign = 0 if plan.type in ("bool", "u8") else <uint64_t>1 << (8 * self.size - 1)
        self.flip = ~<uint64_t>0 if plan.descending else 0
        self.count, self.network = plan.count, plan.network
        self.selects, self.sorts = plan.selects, plan.sorts
        if not 0 < self.count <= min(self.lines.along.size, self.network or self.count):
            raise ValueError(f"cannot keep {self.count} of {self.lines.along.size}")

    def run(self, size_t values, size_t indices, size_t source):
        """Returns False, and leaves the outputs unfinished, if the input holds a NaN."""
        cdef Py_ssize_t room = max(self.lines.along.size, self.network), line, work = 0
        cdef bytearray memory = bytearray((room + max(self.count, self.network)) * sizeof(Item))
        cdef Item *items = <Item *><char *>memory
        cdef Interrupts interrupts = Interrupts(0, 0)
        cdef bint is_ordered = True
        with nogil:
            for line in range(self.lines.count):
                is_ordered = self.sort_line(
                    line, <char *>values, <int64_t *>indices, <char *>source, items, items + room
                )
                work += room
                if not is_ordered or must_stop(&interrupts, True, &work):
                    break
        raise_if_interrupted(&interrupts)
        return is_ordered

    cdef bint load_keys(self, Item *items, const char *source, Py_ssize_t step) noexcept nogil:
        cdef uint64_t sign = self.sign, infinity = self.infinity, flip = self.flip, bits
        cdef Py_ssize_t i, size = self.size
        for i in range(self.lines.along.size):
            bits = load_bits(source + i * step, size)
            if infinity:
                if bits & ~sign > infinity:
                    return False
                bits ^= -<uint64_t>(bits >= sign) & (sign - 1)  # negative floats run backwards
            items[i] = Item(bits ^ sign ^ flip, i)
        return True

    cdef bint sort_line(
        self, Py_ssize_t line, char *values, int64_t *indices, const char *source, Item *items,
        Item *spare
    ) noexcept nogil:
        cdef const Py_ssize_t *strides = self.lines.along.strides
        cdef Py_ssize_t starts[3]
        cdef Py_ssize_t i, size = self.size, step = strides[2] * size
        find_line(&self.lines, line, starts)
        values, source = values + starts[0] * size, source + starts[2] * size
        if not self.load_keys(items, source, step):
            return False
        if self.selects:
            select_first(spare, items, self.lines.along.size, self.count)
            items, spare = spare, items
        for i in range(self.count if self.infinity else 0):
            if items[i].key == (self.sign - 1) ^ self.flip:  # -0 sorts as +0
                items[i].key = self.sign ^ self.flip
        if self.sorts and self.network:
            bitonic_sort(items, self.count, self.network)
        elif self.sorts:
            items = merge_sort(items, spare, self.count)
        for i in range(self.count):
            indices[starts[1] + i * strides[1]] = items[i].index
            memcpy(values + i * strides[0] * size, source + items[i].index * step, size)
        return True
