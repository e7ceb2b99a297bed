from .records cimport Extent, Job, Launch, Route


cdef enum:
    MAX_SCALED_JOINS = 64  # after which a piece takes no further chain

ctypedef struct Schedule:
    bint swapped, stages_a, stages_b, pauses
    bint keeps_b_flat  # in one wide panel, since it is used too little to be worth cutting up
    bint keeps_lanes_few  # so that a patch's columns of b stay in the cache from piece to piece
    bint transposes_b, decodes_b, multiplies_codes
    Extent rows, lanes
    Py_ssize_t piece, block_lanes, patch_rows, patch_lanes, a_pitch
    Py_ssize_t scaled_joins  # the most in one piece
    # What a thread's scratch memory holds.
    Py_ssize_t a_words, b_words, slot_words
    int threads


cdef Schedule choose_schedule(
    const Job *job, const Launch *launch, const Route *route, int threads
) noexcept nogil
