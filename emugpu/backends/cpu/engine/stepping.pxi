# The engine's operations one at a time, for checked mode, which has checked their bounds.
# Arrays of words are float32; a tile is indexed [j, i], A's panel [k, i] and B's panel [j, k].

cdef class Stepper:
    cdef Engine engine
    cdef dict arrays
    cdef Job job
    cdef Entry entry
    cdef cnp.ndarray buffers
    cdef emu_float_mode mode

    def __cinit__(self, Engine engine, dict arrays):
        self.engine, self.arrays = engine, dict(arrays)
        bind(&self.job, &engine.arithmetic, chosen_kernels(), engine.names, arrays)
        self.buffers = np.zeros(BUFFERS * BUFFER_WORDS, np.float32)
        open_entry(&self.entry, &self.job, False, words_in(self.buffers))

    def __enter__(self):
        emu_set_float_mode(&self.mode)
        return self

    def __exit__(self, *exception):
        emu_restore_float_mode(&self.mode)

    def load_a(self, Py_ssize_t batch, i, h):
        return self.load(True, batch, h, i)

    def load_b(self, Py_ssize_t batch, j, h):
        return self.load(False, batch, j, h)

    cdef load(self, bint is_weights, Py_ssize_t batch, rows, cols):
        cdef cnp.ndarray panel = np.empty((len(rows), len(cols)), np.float32)
        cdef Panels to = Panels(words_in(panel), len(cols), len(cols), 0)
        seek_batch(&self.entry, batch)
        stage(&self.entry, is_weights, rows.start, cols.start, len(rows), len(cols), to)
        return panel

    def start(self, Py_ssize_t batch, i, j):
        cdef cnp.ndarray sums = np.zeros((len(j), len(i)), np.float32)
        cdef Block x = Block(words_in(sums), len(i), len(j), len(i))
        seek_batch(&self.entry, batch)
        if self.engine.arithmetic.start != NONE:
            load_start(&self.entry, &x, j.start, i.start)
        return sums

    def multiply(self, sums, a, b):
        cdef Py_ssize_t rows = sums.shape[0], lanes = sums.shape[1], row
        cdef Strip strip
        strip.depth = len(a)
        strip.lanes = round_up(lanes, self.job.kernels.vector_lanes)
        cdef cnp.ndarray wide_a = np.zeros((strip.depth, strip.lanes), np.float32)
        cdef cnp.ndarray wide_sums = np.zeros((rows, strip.lanes), np.float32)
        cdef cnp.ndarray dense_b = np.ascontiguousarray(b, np.float32).reshape(rows, strip.depth)
        wide_a[:, :lanes], wide_sums[:, :lanes] = a, sums
        strip.b, strip.b_panel, strip.b_ahead = words_in(wide_a), self.job.kernels.tile_lanes, 0
        strip.a_pitch = strip.depth
        strip.b_pitch = strip.start_pitch = strip.out_pitch = strip.lanes
        for row in range(0, rows, EMU_STRIP_ROWS):
            strip.rows = min(<Py_ssize_t>EMU_STRIP_ROWS, rows - row)
            strip.a = words_in(dense_b) + row * strip.depth
            strip.start = strip.out = words_in(wide_sums) + row * strip.lanes
            self.job.kernels.multiply[self.job.chain](&strip)
        sums[...] = wide_sums[:, :lanes]

    def finish(self, sums, Py_ssize_t batch, i, j, bint first_block, bint last_block):
        cdef cnp.ndarray words = np.array(sums, np.float32, order="C").reshape(len(j), len(i))
        cdef Py_ssize_t row, lane, width, lanes = len(i)
        cdef Block x
        seek_batch(&self.entry, batch)
        for row in range(len(j)):
            for lane in range(0, lanes, MAX_BLOCK_LANES):
                width = min(lanes - lane, <Py_ssize_t>MAX_BLOCK_LANES)
                x = Block(words_in(words) + row * lanes + lane, lanes, 1, width)
                finish(&self.entry, &x, j.start + row, i.start + lane, first_block, last_block)


cdef inline emu_word *words_in(cnp.ndarray array) noexcept:
    return <emu_word *>cnp.PyArray_DATA(array)
