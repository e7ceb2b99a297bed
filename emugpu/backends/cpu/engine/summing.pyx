"""Following a route's ops, for one strip of outputs and one piece of k."""

from libc.string cimport memcpy, memset

from .codes cimport multiply_codes
from .epilogue cimport finish, sums_are_results
from .joining cimport fetch_scales, has_scales, join_part, load_start, open_sum
from .native cimport Block
from .records cimport CHAIN, DST, JOIN, NONE, OPEN, Joining, Op, moved, words_of
from .schedule cimport MAX_SCALED_JOINS


cdef Piece next_piece(const Route *route, Piece previous, Py_ssize_t length) noexcept nogil:
    """At most `length` positions. Only a chain that is longer than that is cut."""
    cdef Piece piece = Piece(previous.end_op, previous.end_op, previous.end, previous.end)
    cdef Py_ssize_t limit = piece.begin + length, scaled = 0
    cdef const Op *op
    if piece.first_op and route.ops[piece.first_op - 1].end > piece.begin:
        piece.first_op = piece.end_op = piece.first_op - 1
    while piece.end_op < route.outline.op_count:
        op = &route.ops[piece.end_op]
        if op.kind == CHAIN:
            if scaled >= MAX_SCALED_JOINS:
                break
            if op.end > limit and op.begin > piece.begin and op.end - op.begin <= length:
                break
            piece.end = min(op.end, limit)
        scaled += op.kind == JOIN and has_scales(&route.joinings[op.joining])
        piece.end_op += 1
        if op.end > limit:
            break
    return piece


cdef void fetch_piece_scales(
    const Entry *entry, const Piece *piece, bint of_b, Patch patch, emu_word *to, Py_ssize_t apart
) noexcept nogil:
    cdef const Op *op
    cdef Py_ssize_t index
    for index in range(piece.first_op, piece.end_op):
        op = &entry.route.ops[index]
        if op.kind == JOIN and has_scales(&entry.route.joinings[op.joining]):
            fetch_scales(entry, &entry.route.joinings[op.joining], of_b, op.term, patch, to)
            to += apart


cdef inline void continue_chain(
    const Entry *entry, Multiply multiply, Strip *strip, const Factors *factors, const Piece *piece,
    const Op *op, const Patch *patch,
) noexcept nogil:
    """Without `multiply`, b is codes, and is read where it lies."""
    cdef Py_ssize_t begin = max(op.begin, piece.begin), end = min(op.end, piece.end)
    cdef Py_ssize_t skipped = words_of(entry.job, begin - piece.begin)
    cdef bint is_transposed = multiply == entry.job.kernels.multiply_transposed
    strip.a = factors.a + skipped
    if multiply != NULL:
        strip.depth = words_of(entry.job, end - begin)
        strip.b = factors.b + skipped * (1 if is_transposed else strip.b_pitch)
        if factors.a_exponents != NULL:
            strip.a_exponents = factors.a_exponents + skipped // 4
            strip.b_exponents = factors.b_exponents + skipped // 4 * strip.b_pitch
        multiply(strip)
        return
    if strip.start == NULL:
        memset(strip.out, 0, 4 * strip.lanes)
    elif strip.start != strip.out:
        memcpy(strip.out, strip.start, 4 * strip.lanes)
    multiply_codes(entry, begin, end, patch.lane, patch.lanes, strip.a, strip.out)


cdef void sum_strip(
    const Entry *entry, Multiply multiply, Strip *strip, const Factors *factors, const Piece *piece,
    const Sums *sums, const Patch *patch, bint last_block,
) noexcept nogil:
    """`strip` has the sizes and the pitches of a and b. After the last op the results are stored."""
    cdef const Route *route = entry.route
    cdef const emu_word *row_scales = sums.row_scales
    cdef const emu_word *lane_scales = sums.lane_scales
    cdef Block top = Block(NULL, sums.pitch, patch.rows, strip.lanes)  # the latest sums
    cdef const Joining *joining
    cdef const Op *op
    cdef emu_word *slot
    cdef Py_ssize_t index
    cdef bint stored = False
    strip.start_pitch = strip.out_pitch = sums.pitch
    for index in range(piece.first_op, piece.end_op):
        op = &route.ops[index]
        slot = sums.slots + op.slot * sums.apart
        if op.kind == OPEN:
            top.data = slot
            open_sum(entry, &route.joinings[op.joining], &top, patch[0])
        elif op.kind == JOIN:
            joining = &route.joinings[op.joining]
            join_part(entry, joining, &top, slot, row_scales, lane_scales)
            top.data = slot
            if has_scales(joining):
                row_scales += sums.row_scales_apart
                lane_scales += sums.lane_scales_apart
        else:
            # A chain that ends here leaves its slot, and so the caches, alone.
            strip.start = slot if op.begin < piece.begin else NULL
            top.data = strip.out = slot if op.end > piece.end else entry.x
            if op.starts and strip.start == NULL and entry.job.arithmetic.settings.start != NONE:
                load_start(entry, &top, patch[0])
                strip.start = top.data
            if route.outline.op_count == 1 and op.end <= piece.end and patch.lanes == strip.lanes:
                # One row's kernels revisit their sums, and dst's cache lines are other threads' too.
                stored = patch.rows > 1 and sums_are_results(entry, last_block)
            if stored:
                strip.out = <emu_word *>moved(entry.views[DST], patch.row, patch.lane).data
                strip.out_pitch = entry.views[DST].row // 4
            continue_chain(entry, multiply, strip, factors, piece, op, patch)
    if piece.end_op == route.outline.op_count and piece.end == route.outline.positions:
        top.cols = patch.lanes
        if not stored:
            finish(entry, &top, patch.row, patch.lane, last_block)
