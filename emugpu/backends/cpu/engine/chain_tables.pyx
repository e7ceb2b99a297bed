"""Derives the tables of `Chains` from a reduction program that has no padding."""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from emugpu.plans.flatten cimport ACCUMULATE

from .chain_additions cimport list_additions
from .native cimport (
    EMU_PANEL_DEPTH,
    EMU_READ_AHEAD,
    Piece,
    Sweep,
    emu_raise_flag,
    emu_reach,
    emu_words_read,
)
from .program cimport StoredProgram
from .records cimport NONE, Op, ceil_div


cdef enum:
    MOST_POSITIONS = 1 << 21  # The tables take up to 24 bytes for each.
    SWEEP_DEPTH = 1024  # A sweep passes over its products several times, so they must stay cached.


def add_chains(StoredProgram program, const int64_t[::1] k_indices):
    """Add the tables, unless the program is one chain, has scales, or is too long."""
    cdef Py_ssize_t size = program.record.summary.positions, at
    if program.record.summary.op_count == 1 or program.record.summary.scaled_combines:
        return
    if not 0 < size <= MOST_POSITIONS:
        return
    cdef Chains *chains = <Chains *>program.allocate(sizeof(Chains))
    program.record.chains, chains.owner = chains, <void *>program
    cdef int32_t *indices = <int32_t *>program.allocate(4 * (size + EMU_READ_AHEAD))
    for at in range(size):
        indices[at] = at if k_indices is None else k_indices[at]
    chains.k_indices = indices
    cdef bytearray scratch = bytearray(4 * size)
    cdef Py_ssize_t filled = list_chains(program, <int32_t *><char *>scratch)
    list_additions(program, filled)
    list_sweeps(program, <int32_t *><char *>scratch)
    chains.is_periodic = is_periodic(<int32_t *><char *>scratch, size, chains.count)


cdef Py_ssize_t list_chains(StoredProgram program, int32_t *chain_at) except -1:
    """Number the chains, empty ones last, and write the chain of each k index to `chain_at`.
    Returns how many are not empty."""
    cdef Chains *chains = program.record.chains
    cdef const Op *ops = program.record.ops
    cdef Py_ssize_t index, at, count = 0, op_count = program.record.summary.op_count
    cdef int32_t number = 0
    for index in range(op_count):
        chains.count += ops[index].kind == ACCUMULATE
    cdef Piece *whole = <Piece *>program.allocate(chains.count * sizeof(Piece))
    for index in range(op_count):
        if ops[index].kind == ACCUMULATE:
            whole[count] = Piece(NONE, ops[index].begin, ops[index].end, True)
            for at in range(ops[index].begin, ops[index].end):
                chain_at[chains.k_indices[at]] = count
            count += 1
    for at in range(program.record.summary.positions):
        if whole[chain_at[at]].chain == NONE:
            whole[chain_at[at]].chain, number = number, number + 1
        chain_at[at] = whole[chain_at[at]].chain
    cdef Py_ssize_t filled = number
    for index in range(count):
        if whole[index].chain == NONE:
            whole[index].chain, number = number, number + 1
    chains.whole = whole
    return filled


cdef bint is_periodic(const int32_t *chain_at, Py_ssize_t size, Py_ssize_t period) noexcept:
    cdef Py_ssize_t k
    for k in range(size):
        if chain_at[k] != (k if k < period else chain_at[k - period]):
            return False
    return True


cdef Sweep sweep_from(const int32_t *chain_at, int32_t k, int32_t size, int32_t started) noexcept:
    """The longest sweep that begins at k, where the first `started` chains have begun."""
    cdef int32_t chain = chain_at[k], run = 1
    while k + run < size and chain_at[k + run] == chain:
        run += 1
    cdef int32_t end = k + run
    while end < size and chain_at[end] == chain_at[end - run] + 1:
        if chain < started == chain_at[end]:
            break
        end += 1
    cdef int32_t period = (end - k) // run * run
    end = k + period
    cdef int32_t limit = min(size, k + max(<int32_t>SWEEP_DEPTH, 4 * period * (run == 1)))
    while end < limit and chain_at[end] == chain_at[end - period]:
        end += 1
    return Sweep(chain, period // run, k, run, (end - k) // period, chain == started)


cdef int list_sweeps(StoredProgram program, const int32_t *chain_at) except -1:
    cdef Chains *chains = program.record.chains
    cdef int32_t size = program.record.summary.positions, k = 0, started = 0
    cdef Py_ssize_t count = 0, most = size // 8 + 4
    cdef bytearray memory = bytearray((most + 1) * sizeof(Sweep))
    cdef Sweep *sweeps = <Sweep *><char *>memory
    while k < size and count < most:
        sweeps[count] = sweep_from(chain_at, k, size, started)
        measure_sweep(chains, &sweeps[count], size)
        k += sweeps[count].chains * sweeps[count].run * sweeps[count].repeats
        started += sweeps[count].chains * sweeps[count].starts
        count += 1
    if started < chains.count:  # the empty ones
        sweeps[count], count = Sweep(started, chains.count - started, 0, 1, 0, True), count + 1
    if k == size:
        size = count * sizeof(Sweep)
        chains.sweeps = <Sweep *>memcpy(program.allocate(size), sweeps, size)
        chains.sweep_count = count
    return 0


cdef void measure_sweep(Chains *chains, const Sweep *sweep, Py_ssize_t size) noexcept:
    cdef Py_ssize_t index, vectors
    chains.has_runs |= sweep.run > 1
    for index in range(3):
        vectors = ceil_div(sweep.chains, 4 << index)
        chains.sweep_steps[index] += vectors * emu_words_read(sweep) * sweep.repeats
        chains.overhang[index] = max(
            chains.overhang[index], emu_reach(sweep, vectors * (4 << index)) - size
        )


cdef int cut_into_panels(Chains *chains) except -1:
    """Sort the pieces by panel: count them, and then place them. This table is the largest, and
    most layouts do without it."""
    cdef StoredProgram program = <StoredProgram>chains.owner
    cdef Py_ssize_t panel, panels = ceil_div(program.record.summary.positions, EMU_PANEL_DEPTH)
    cdef int32_t *starts = <int32_t *>program.allocate(4 * (panels + 2))
    place_pieces(chains, starts + 2, NULL)
    for panel in range(panels):
        starts[panel + 2] += starts[panel + 1]
    cdef Piece *pieces = <Piece *>program.allocate(starts[panels + 1] * sizeof(Piece))
    place_pieces(chains, starts + 1, pieces)
    chains.panel_starts, chains.by_panel = starts, pieces
    emu_raise_flag(&chains.has_panels)
    return 0


cdef void place_pieces(const Chains *chains, int32_t *places, Piece *pieces) noexcept:
    """Advance the place of each piece's panel, and store the piece there if `pieces` is given."""
    cdef const int32_t *indices = chains.k_indices
    cdef Py_ssize_t index
    cdef int32_t panel, end
    cdef Piece piece
    for index in range(chains.count):
        piece, end = chains.whole[index], chains.whole[index].end
        while piece.starts or piece.begin < end:
            panel = indices[piece.begin] // EMU_PANEL_DEPTH if piece.begin < end else 0
            piece.end = piece.begin
            while piece.end < end and indices[piece.end] < (panel + 1) * EMU_PANEL_DEPTH:
                piece.end += 1
            if pieces != NULL:
                pieces[places[panel]] = piece
            places[panel] += 1
            piece.begin, piece.starts = piece.end, False
