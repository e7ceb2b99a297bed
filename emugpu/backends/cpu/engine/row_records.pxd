# The row engine's structures. `row_layout.py` and `row_passes.py` decide what they hold.
#
# A *block* is some consecutive rows, which one thread takes through every pass. A *tile* is a
# cache-sized part of a block, stored as *lines* of contiguous words. A line is part of a row, or
# with `across`, one element of each row.

from libc.stdint cimport uint16_t

from .native cimport Block, Kernels, View, emu_word
from .row_steps cimport Mufu, StepKernel


cdef extern from "row_kernels.h" nogil:
    enum:
        EMU_MAX

    ctypedef struct Partials "emu_partials":
        emu_word *words
        Py_ssize_t plane
        int kind

    ctypedef struct Scaled "emu_scaled":
        const emu_word *x
        const emu_word *weight
        const emu_word *bias
        Py_ssize_t count, weight_step, bias_step
        float shift, scale
        bint divides

    ctypedef struct RowKernels "emu_row_kernels":
        void (*deal)(
            const Partials *, const emu_word *, Py_ssize_t, Py_ssize_t, Py_ssize_t, Py_ssize_t
        ) noexcept nogil
        void (*join)(const Partials *, Py_ssize_t, Py_ssize_t, Py_ssize_t) noexcept nogil
        void (*load_halves)(const View *, const Block *) noexcept nogil
        void (*store)(const Block *, const View *) noexcept nogil
        void (*store_scaled)(const Scaled *, char *, int) noexcept nogil

    int emu_planes(int kind)
    const RowKernels *emu_row_kernels_for(const char *isa)


cdef enum:
    MAX_OPERANDS = 16

cdef enum:  # as in row_code.py
    LOAD, APPLY, REDUCE, STORE, STORE_SCALED, STORE_DIVIDED, LOOK_UP

cdef enum:  # as in row_code.py
    CONSTANT, LOADED, IN_TILE, IN_BLOCK, PER_ROW, PER_COLUMN

cdef enum:  # the types that `Kernels.load` does not take
    S16 = -1
    S64 = -2
    F64 = -3

ctypedef struct Operand:
    int type
    Py_ssize_t row_stride  # like the others, in bytes
    const Py_ssize_t *outer_strides
    const Py_ssize_t *column_strides

ctypedef struct Location:
    int storage
    int operand  # whose words a LOADED register holds
    Py_ssize_t offset  # in words, from the start of the constants, the tiles or the block's memory

ctypedef struct Instruction:
    int code
    int number  # of the step, the operand or the reduction
    int source_count
    Location to
    Location sources[5]

cdef enum:  # as in row_code.py
    EACH_ELEMENT, EACH_ROW, EACH_COLUMN

ctypedef struct Pass:
    int begin, end  # of its instructions
    int covers  # A pass over each column runs only for a thread's first block.
    int reduction  # that it ends with, or -1

ctypedef struct Reduction:
    int kind
    int offsets  # the operand whose "addresses" are the rows' offsets
    Py_ssize_t partials, run
    Py_ssize_t vector, head_threads, body_multiple, spacing
    Py_ssize_t room  # for each row's partial results, with the empty ones that joins add
    Py_ssize_t result  # the offset of its first per-row register
    Py_ssize_t join_count
    const Py_ssize_t *joins  # a count and a stride for each

ctypedef struct Layout:
    bint across
    Py_ssize_t rows, columns, blocks, spans  # A span is the columns that a thread takes at once.
    Py_ssize_t block_rows, span_columns, tile_rows, tile_columns
    Py_ssize_t outer_dims, column_dims
    const Py_ssize_t *outer_sizes  # the fastest first
    const Py_ssize_t *column_sizes

ctypedef struct Program:
    Layout layout
    Py_ssize_t tiles_words, block_words, partials_offset
    int operand_count, pass_count
    const Operand *operands
    const Pass *passes
    const Instruction *instructions
    const Reduction *reductions
    const emu_word *constants
    const uint16_t *table
    const Mufu *mufu

ctypedef struct Tile:
    bint across
    Py_ssize_t row, rows, column, columns  # within the block
    Py_ssize_t lines, width

ctypedef struct Value:
    emu_word *words
    Py_ssize_t pitch
    bint is_broadcast  # one word for each line

ctypedef struct Worker:
    const Program *program
    const Kernels *kernels
    const RowKernels *row_kernels
    StepKernel step
    emu_word *tiles  # The first is for the engine's own use.
    emu_word *block
    Py_ssize_t rows
    bint has_columns  # whether the PER_COLUMN registers are filled
    Py_ssize_t addresses[MAX_OPERANDS]  # of the block's first elements
    Value loaded[MAX_OPERANDS]
