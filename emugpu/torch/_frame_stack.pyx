"""Keeps one spare block of CPython's frame stack.

CPython maps a block when a call does not fit in the last one, and unmaps it when that call returns.
At some depths of the program's stack, each operator would pay for both, and for the page faults.
"""

cdef extern from "Python.h":
    ctypedef struct PyObjectArenaAllocator:
        void *ctx
        void *(*alloc)(void *context, size_t size) noexcept nogil
        void (*free)(void *context, void *block, size_t size) noexcept nogil

    void PyObject_GetArenaAllocator(PyObjectArenaAllocator *allocator)
    void PyObject_SetArenaAllocator(PyObjectArenaAllocator *allocator)

cdef extern from *:
    const int __ATOMIC_ACQ_REL
    void *__atomic_exchange_n(void **place, void *value, int order) nogil

cdef size_t BLOCK_BYTES = 16 * 1024
cdef PyObjectArenaAllocator original
cdef void *spare = NULL  # A thread that ends may free its blocks without the GIL.


cdef void *allocate(void *context, size_t size) noexcept nogil:
    cdef void *block = NULL
    if size == BLOCK_BYTES:
        block = __atomic_exchange_n(&spare, NULL, __ATOMIC_ACQ_REL)
    return original.alloc(context, size) if block == NULL else block


cdef void release(void *context, void *block, size_t size) noexcept nogil:
    if size == BLOCK_BYTES:
        block = __atomic_exchange_n(&spare, block, __ATOMIC_ACQ_REL)
    if block != NULL:
        original.free(context, block, size)


def keep_a_spare_block():
    """This lasts until the process ends."""
    cdef PyObjectArenaAllocator ours
    if original.alloc == NULL:
        PyObject_GetArenaAllocator(&original)
        ours.ctx, ours.alloc, ours.free = original.ctx, allocate, release
        PyObject_SetArenaAllocator(&ours)
