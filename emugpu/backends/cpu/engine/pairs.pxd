# Declarations of ../native/pairs.h, which documents them.

from libc.stdint cimport int32_t

from .native cimport Unit, emu_word


cdef extern from "pairs.h" nogil:
    enum:
        EMU_CHUNK_TERMS, EMU_MOST_PANEL_LINES

    ctypedef struct Lines "emu_lines":
        const char *data
        Py_ssize_t along, across, depth, count

    ctypedef struct PairGemv "emu_pair_gemv":
        Lines b
        int type
        const Unit *unit
        const emu_word *a
        const emu_word *a_exponents
        emu_word *sums

    ctypedef struct PairPanels "emu_pair_panels":
        emu_word *words
        emu_word *norms
        Py_ssize_t stride

    ctypedef struct PairBlock "emu_pair_block":
        PairPanels a, b
        Py_ssize_t rows, depth
        const Unit *unit

    ctypedef struct PairKernels "emu_pair_kernels":
        Py_ssize_t panel_lines
        int most_open_percent
        bint (*scan_vector)(const PairGemv *, Py_ssize_t, emu_word *) noexcept nogil
        bint (*gemv)(const PairGemv *) noexcept nogil
        void (*interleave)(emu_word *, Py_ssize_t) noexcept nogil
        bint (*pack)(const Lines *, const PairPanels *, int) noexcept nogil
        void (*enclose)(const PairBlock *, emu_word *) noexcept nogil
        Py_ssize_t (*list_open)(const emu_word *, Py_ssize_t, Py_ssize_t, int32_t *) noexcept nogil
        bint (*recompute)(const PairBlock *, const int32_t *, Py_ssize_t, emu_word *) noexcept nogil

    const PairKernels *emu_pair_kernels_for(const char *isa)
