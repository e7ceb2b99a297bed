from libc.stdint cimport int64_t


cpdef enum:
    # The kinds of instruction.
    ACCUMULATE = 0
    INIT = 1
    COMBINE = 2

ctypedef struct Row:
    # One instruction. `depth` counts the levels around it, and `is_first` says that its range holds
    # k = 0, or for COMBINE that no partition precedes. `reduction_program.py` explains the rest.
    int64_t kind, depth, is_first, begin, end, head, k, part
