# Walks the `Lines` of plans/line_plans.py, and converts their floats.

from libc.stdint cimport uint16_t, uint32_t

from .interrupts cimport Interrupts


cdef extern from "numerics.h" nogil:
    float emu_from_f16(uint32_t bits)
    float emu_from_bf16(uint32_t bits)
    uint32_t emu_to_f16(float x)
    uint32_t emu_to_bf16(float x)
    float emu_round_f16(float x)
    float emu_round_bf16(float x)


cdef enum:
    MOST_DIMS = 64  # No tensor has more that are longer than 1.
    F32 = 0
    F16 = 1
    BF16 = 2

ctypedef struct Dim:
    Py_ssize_t size
    Py_ssize_t strides[3]

ctypedef struct Lines:
    Dim along
    Py_ssize_t count, rank
    Dim others[MOST_DIMS]


cdef inline int set_dim(Dim *dim, given) except -1:
    dim.size = given.size
    dim.strides[:] = (*given.strides, 0, 0)[:3]
    return 0


cdef inline int set_lines(Lines *lines, given) except -1:
    set_dim(&lines.along, given.along)
    lines.count, lines.rank = 1, len(given.others)
    if lines.rank > MOST_DIMS:
        raise ValueError(f"a plan's lines have more than {MOST_DIMS} dimensions")
    for place, dim in enumerate(reversed(given.others)):
        set_dim(&lines.others[place], dim)
        lines.count *= dim.size
    return 0


cdef inline void find_line(const Lines *lines, Py_ssize_t line, Py_ssize_t *starts) noexcept nogil:
    """The offset of the line's first element in each of three operands."""
    cdef Py_ssize_t dim, operand
    starts[0] = starts[1] = starts[2] = 0
    for dim in range(lines.rank):
        for operand in range(3):
            starts[operand] += line % lines.others[dim].size * lines.others[dim].strides[operand]
        line //= lines.others[dim].size


cdef inline int raise_if_interrupted(const Interrupts *interrupts) except -1:
    return -interrupts.interrupted  # the signal handler's exception is pending


cdef inline int float_type(name) except -1:
    return ("f32", "f16", "bf16").index(name)


cdef inline float load_float(int type, size_t array, Py_ssize_t at) noexcept nogil:
    if type == F32:
        return (<const float *>array)[at]
    cdef uint32_t bits = (<const uint16_t *>array)[at]
    return emu_from_f16(bits) if type == F16 else emu_from_bf16(bits)


cdef inline void store_float(int type, size_t array, Py_ssize_t at, float x) noexcept nogil:
    if type == F32:
        (<float *>array)[at] = x
    else:
        (<uint16_t *>array)[at] = emu_to_f16(x) if type == F16 else emu_to_bf16(x)


cdef inline float rounded(int type, float x) noexcept nogil:
    return x if type == F32 else emu_round_f16(x) if type == F16 else emu_round_bf16(x)
