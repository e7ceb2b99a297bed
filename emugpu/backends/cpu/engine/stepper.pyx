"""The engine's operations one at a time, for checked mode. The caller checks all bounds.

Arrays of words have the dtype float32. j is a range of rows of dst, i a range of its columns, and h
a range of k. A tile is indexed [j, i], a panel of src [j, h], and a panel of the weights [h, i].
"""

cimport numpy as cnp

from .binding cimport StoredArithmetic
from .combine cimport combine_partial, init_sums, load_scales, load_start
from .epilogue cimport run_epilogue
from .isa cimport chosen_kernels, portable_kernels
from .native cimport (
    EMU_DOT_MATRIX,
    EMU_STRIP_ROWS,
    Block,
    Strip,
    emu_float_mode,
    emu_restore_float_mode,
    emu_set_float_mode,
    emu_word,
)
from .operands cimport init_entry, seek_batch
from .packing cimport pack
from .program cimport StoredProgram
from .records cimport (
    BUFFER_WORDS,
    BUFFERS,
    MAX_BLOCK_LANES,
    NONE,
    CombineRule,
    Entry,
    Job,
    OutputTile,
    Panels,
    Program,
    Run,
    round_up,
)

import numpy as np

cnp.import_array()


cdef class Stepper:
    """Use it in a `with` block, which sets the default floating-point mode."""

    cdef StoredArithmetic arithmetic
    cdef dict arrays
    cdef Job job
    cdef Entry entry
    cdef cnp.ndarray buffers
    cdef emu_float_mode mode

    def __cinit__(self, StoredArithmetic arithmetic, dict arrays):
        cdef int dot_kind = arithmetic.record.settings.dot_kind
        # For a matrix unit, use the portable kernel, which calls the scalar definition.
        cdef bint is_matrix = dot_kind == EMU_DOT_MATRIX
        arithmetic.bind(&self.job, portable_kernels() if is_matrix else chosen_kernels(), arrays)
        self.arithmetic, self.arrays = arithmetic, dict(arrays)
        self.job.dot_kind, self.job.k_per_word = dot_kind, 1
        self.buffers = np.zeros(BUFFERS * BUFFER_WORDS, np.float32)
        init_entry(&self.entry, &self.job, False, words_in(self.buffers))

    def __enter__(self):
        emu_set_float_mode(&self.mode)
        return self

    def __exit__(self, *exception):
        emu_restore_float_mode(&self.mode)

    def load_weights(self, Py_ssize_t batch, i, h):
        return self.load(True, batch, i, h)

    def load_src(self, Py_ssize_t batch, j, h):
        return self.load(False, batch, j, h)

    cdef load(self, bint is_b, Py_ssize_t batch, outputs, h):
        cdef Py_ssize_t rows = len(h if is_b else outputs), cols = len(outputs if is_b else h)
        cdef cnp.ndarray panel = np.empty((rows, cols), np.float32)
        cdef Run runs[2]
        cdef Program program
        runs[0], runs[1] = Run(0, h.start, len(h), h.step), Run(len(h), 0, 0, 1)
        program.runs, program.summary.run_count = runs, 1
        self.seek(batch, 0)
        self.entry.program = &program
        pack(
            &self.entry,
            is_b,
            0 if is_b else outputs.start,
            outputs.start if is_b else 0,
            rows,
            cols,
            Panels(words_in(panel), cols, cols, 0),
        )
        return panel

    cdef void seek(self, Py_ssize_t batch, Py_ssize_t start_k) noexcept:
        seek_batch(&self.entry, batch)
        self.entry.start_k = start_k

    cdef cnp.ndarray padded(self, sums):
        """A copy of `sums`, padded with zeros to a multiple of the vector width."""
        rows, lanes = sums.shape
        wide = np.zeros((rows, round_up(lanes, self.job.kernels.vector_lanes)), np.float32)
        wide[:, :lanes] = sums
        return wide

    def start(self, Py_ssize_t batch, i, j):
        """A tile of initial sums: the plan's `start` operand, or zeros if it has none."""
        cdef cnp.ndarray sums = np.zeros((len(j), len(i)), np.float32)
        cdef Block x = block_of(sums)
        self.seek(batch, 0)
        if self.job.arithmetic.settings.start != NONE:
            load_start(&self.entry, &x, tile_of(i, j))
        return sums

    def init_sums(self, StoredProgram program, int op, Py_ssize_t batch, i, j):
        cdef cnp.ndarray sums = np.empty((len(j), len(i)), np.float32)
        cdef Block x = block_of(sums)
        self.seek(batch, 0)
        init_sums(&self.entry, rule_of(program, op), &x, tile_of(i, j))
        return sums

    def combine(self, StoredProgram program, int op, sums, partial, Py_ssize_t batch, i, j, k):
        """Add `partial` to `sums` as one of the program's ops says, with the scales at index k."""
        cdef const CombineRule *how = rule_of(program, op)
        cdef cnp.ndarray wide_sums = self.padded(sums), wide_partial = self.padded(partial)
        cdef Block x = block_of(wide_partial)
        cdef cnp.ndarray scales = np.empty(x.rows + x.cols, np.float32)
        cdef emu_word *of_rows = words_in(scales)
        self.seek(batch, 0)
        load_scales(&self.entry, how, False, k, tile_of(i, j), of_rows)
        load_scales(&self.entry, how, True, k, tile_of(i, j), of_rows + x.rows)
        combine_partial(&self.entry, how, &x, words_in(wide_sums), of_rows, of_rows + x.rows)
        sums[...] = wide_sums[:, :len(i)]

    def multiply(self, sums, src, weights):
        """Accumulate src @ weights into `sums`. k is zero-padded to whole matrix instructions."""
        cdef Py_ssize_t rows = sums.shape[0], lanes = sums.shape[1], depth = len(weights), row
        cdef cnp.ndarray wide_sums = self.padded(sums)
        cdef Strip strip
        strip.unit = self.job.arithmetic.unit
        strip.depth, strip.lanes = round_up(depth, max(strip.unit.terms, 1)), wide_sums.shape[1]
        cdef cnp.ndarray b = np.zeros((strip.depth, strip.lanes), np.float32)
        cdef cnp.ndarray a = np.zeros((rows, strip.depth), np.float32)
        b[:depth, :lanes], a[:, :depth] = weights, src
        strip.b, strip.b_panel, strip.b_ahead = words_in(b), self.job.kernels.tile_lanes, 0
        strip.a_pitch = strip.depth
        strip.b_pitch = strip.start_pitch = strip.out_pitch = strip.lanes
        for row in range(0, rows, EMU_STRIP_ROWS):
            strip.rows = min(<Py_ssize_t>EMU_STRIP_ROWS, rows - row)
            strip.a = words_in(a) + row * strip.depth
            strip.start = strip.out = words_in(wide_sums) + row * strip.lanes
            self.job.kernels.multiply[self.job.dot_kind](&strip)
        sums[...] = wide_sums[:, :lanes]

    def run_epilogue(self, sums, Py_ssize_t batch, i, j, Py_ssize_t start_k, bint last_block):
        cdef cnp.ndarray words = np.array(sums, np.float32, order="C").reshape(len(j), len(i))
        cdef Py_ssize_t row, lane, width, lanes = len(i)
        cdef Block x
        self.seek(batch, start_k)
        for row in range(len(j)):
            for lane in range(0, lanes, MAX_BLOCK_LANES):
                width = min(lanes - lane, <Py_ssize_t>MAX_BLOCK_LANES)
                x = Block(words_in(words) + row * lanes + lane, lanes, 1, width)
                run_epilogue(&self.entry, &x, j.start + row, i.start + lane, last_block)


cdef inline const CombineRule *rule_of(StoredProgram program, int op) noexcept:
    return &program.record.rules[program.record.ops[op].rule]


cdef inline emu_word *words_in(cnp.ndarray array) noexcept:
    return <emu_word *>cnp.PyArray_DATA(array)


cdef inline Block block_of(cnp.ndarray array) noexcept:
    return Block(words_in(array), array.shape[1], array.shape[0], array.shape[1])


cdef OutputTile tile_of(i, j):
    return OutputTile(j.start, len(j), i.start, len(i))
