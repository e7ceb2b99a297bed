"""A quick proof that a call's output is safe to write, for the usual arrays."""

cimport numpy as cnp

cnp.import_array()

ctypedef struct Extent:
    size_t start, end


cdef Extent extent_of(cnp.ndarray array) noexcept:
    """A range of addresses that holds every element."""
    cdef size_t first = <size_t>cnp.PyArray_BYTES(array)
    cdef Extent extent = Extent(first, first + cnp.PyArray_ITEMSIZE(array))
    cdef Py_ssize_t dim, span
    for dim in range(cnp.PyArray_NDIM(array)):
        span = (cnp.PyArray_DIM(array, dim) - 1) * cnp.PyArray_STRIDE(array, dim)
        if span < 0:
            extent.start += span
        else:
            extent.end += span
    return extent


def is_dense_and_apart(dict arrays not None, str name):
    """Whether the named array is writable and dense, and lies outside every other's extent.

    False proves nothing. It is the answer unless all are NumPy arrays.
    """
    output = arrays[name]
    if not cnp.PyArray_Check(output):
        return False
    if not cnp.PyArray_ISWRITEABLE(output) or not cnp.PyArray_ISONESEGMENT(output):
        return False
    cdef Extent other, own = extent_of(output)
    for key, array in arrays.items():
        if key == name:
            continue
        if not cnp.PyArray_Check(array):
            return False
        other = extent_of(array)
        if other.start < own.end and own.start < other.end:
            return False
    return True
