"""Derives the tables of `Chains` from a reduction program that has no padding."""

from libc.math cimport INFINITY, signbit
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport qsort
from libc.string cimport memcpy

from emugpu.plans.flatten cimport ACCUMULATE, INIT

from .native cimport (
    EMU_PANEL_DEPTH,
    EMU_READ_AHEAD,
    Addition,
    Piece,
    Sweep,
    emu_raise_flag,
    emu_reach,
    emu_words_read,
)
from .program cimport StoredProgram
from .records cimport NONE, CombineRule, Handover, Op, Program, ceil_div


cdef enum:
    MOST_POSITIONS = 1 << 21  # The tables take up to 24 bytes for each.
    SWEEP_DEPTH = 1024  # A sweep passes over its products several times, so they must stay cached.

ctypedef struct Ranked:
    # An addition's place in the order: inner levels first, and then by partition.
    int64_t rank
    Addition addition

ctypedef struct Total:
    # A sum on the program's stack: its slot, and how many partial sums it has been given.
    int32_t slot, parts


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
    list_chains(program, <int32_t *><char *>scratch)
    list_sweeps(program, <int32_t *><char *>scratch)
    list_additions(program)
    chains.handover = choose_handover(chains, 0.125)
    chains.lone_handover = choose_handover(chains, 1)


cdef int list_chains(StoredProgram program, int32_t *chain_at) except -1:
    """Number the chains, empty ones last, and write the chain of each k index to `chain_at`."""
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
    for index in range(count):
        if whole[index].chain == NONE:
            whole[index].chain, number = number, number + 1
    chains.whole = whole
    return 0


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


cdef inline bint only_adds(const CombineRule *rule) noexcept:
    return rule.add_step == NONE and rule.round_step == NONE and not rule.from_s32


cdef Py_ssize_t rank_additions(Program *program, Total *stack, Ranked *ranked) noexcept:
    """Run the program on slot numbers. A level that only adds takes its first partition's slot."""
    cdef Py_ssize_t index, count = 0, chain = 0
    cdef const CombineRule *rule
    cdef const Op *op
    cdef Total *total
    cdef int32_t addend
    program.chains.slots = program.chains.count
    for index in range(program.summary.op_count):
        op = &program.ops[index]
        total, rule = &stack[op.slot], &program.rules[op.rule]
        if op.kind == ACCUMULATE:
            total.slot, chain = program.chains.whole[chain].chain, chain + 1
            continue
        if op.kind == INIT:
            total[0] = Total(NONE, 0)
            if only_adds(rule) and rule.onto == NONE and signbit(rule.initial):
                continue
            total.slot, addend = program.chains.slots, NONE
            program.chains.slots += 1
        else:
            addend = total[1].slot
            total.parts += 1
        if total.slot == NONE:
            total.slot = addend
            continue
        ranked[count].rank = (<int64_t>(program.summary.slots - op.slot) << 32) + total.parts
        ranked[count].addition = Addition(total.slot, addend, 1, op.rule)
        if addend != NONE and only_adds(rule):
            ranked[count].addition.rule = NONE
        count += 1
    program.chains.result = stack[0].slot
    return count


cdef int compare_ranked(const void *one, const void *other) noexcept nogil:
    cdef const Ranked *x = <const Ranked *>one
    cdef const Ranked *y = <const Ranked *>other
    return (x.rank > y.rank) - (x.rank < y.rank) or x.addition.to - y.addition.to


cdef int list_additions(StoredProgram program) except -1:
    """List what follows the chains. Additions of the same rank are independent, so those on
    consecutive slots are merged. One that has a `rule` is an INIT or a COMBINE op."""
    cdef bytearray stack = bytearray(program.record.summary.slots * sizeof(Total))
    cdef bytearray memory = bytearray(program.record.summary.op_count * sizeof(Ranked))
    cdef Ranked *ranked = <Ranked *><char *>memory
    cdef Py_ssize_t index, count = 0
    cdef Py_ssize_t total = rank_additions(&program.record, <Total *><char *>stack, ranked)
    cdef Addition *additions = <Addition *>program.allocate(total * sizeof(Addition))
    qsort(ranked, total, sizeof(Ranked), compare_ranked)
    for index in range(total):
        if index and extends(&ranked[index - 1], &ranked[index]):
            additions[count - 1].count += 1
        else:
            additions[count], count = ranked[index].addition, count + 1
    program.record.chains.additions, program.record.chains.addition_count = additions, count
    return 0


cdef inline bint extends(const Ranked *last, const Ranked *next) noexcept:
    return (
        next.rank == last.rank
        and next.addition.rule == last.addition.rule == NONE
        and next.addition.to == last.addition.to + 1
        and next.addition.addend == last.addition.addend + 1
    )


cdef Handover choose_handover(const Chains *chains, double per_vector) noexcept:
    """The cheapest one, where an output bears `per_vector` of the cost of a vector of lanes."""
    cdef Py_ssize_t index, plain = 0, live = (chains.result + 1) * (chains.result < chains.count)
    cdef const Addition *addition
    cdef Handover best = Handover(0, 0)
    cdef double cost, least = INFINITY, change = 0
    while plain < chains.addition_count and chains.additions[plain].rule == NONE:
        plain += 1
    for index in range(chains.addition_count, -1, -1):
        if index < chains.addition_count:
            addition = &chains.additions[index]
            if addition.to < chains.count:
                live = max(live, addition.to + addition.count)
            if addition.addend < chains.count:
                live = max(live, addition.addend + addition.count)
            change += per_vector * addition.count - (addition.count // 8 + addition.count % 8 + 1)
        cost = change + 2 * per_vector * live
        if index <= plain and cost < least:
            least, best = cost, Handover(index, min(live, chains.count))
    return best
