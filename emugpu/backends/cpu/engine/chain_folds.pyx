"""Finds the innermost levels that are folds, which run a vector at a time in any layout.

Such a level adds in pairs the sums whose chain numbers differ in one bit. Empty chains give +0, so
where the last tree lacks some, any number of them can complete it.
"""

from .native cimport Piece
from .records cimport MOST_FOLDS, NONE, Chains, round_up


ctypedef struct Pairs:
    # The additions of one level. `to_bits` is the OR of the slots that they add to, and
    # `first_unpaired` is the least of those to which an empty chain is added.
    int32_t count, distance, to_bits, first_unpaired
    bint is_irregular


cdef Py_ssize_t count_below(Py_ssize_t end, Py_ssize_t bits) noexcept:
    """How many numbers below `end` have none of the `bits`."""
    cdef Py_ssize_t count = 0, bit = 1, choices = 1
    while bit <= end:
        if end & bit:
            count = choices if bits & bit else count + choices
        choices *= 1 if bits & bit else 2
        bit *= 2
    return count


cdef void add_pair(Pairs *pairs, const Ranked *ranked, Py_ssize_t filled) noexcept:
    cdef Addition addition = ranked.addition
    pairs.is_irregular |= ranked.part != 2 or addition.rule != NONE or addition.to >= filled
    pairs.count += 1
    pairs.to_bits |= addition.to
    if addition.addend >= filled:
        pairs.first_unpaired = min(pairs.first_unpaired, addition.to)
    elif not pairs.distance:
        pairs.distance = addition.addend - addition.to
    else:
        pairs.is_irregular |= pairs.distance != addition.addend - addition.to


cdef bint is_fold(const Pairs *pairs, Py_ssize_t folded_bits, Py_ssize_t filled) noexcept:
    cdef Py_ssize_t bit = pairs.distance
    if pairs.is_irregular or bit <= 0 or bit & (bit - 1) or bit & folded_bits:
        return False
    return (
        not pairs.to_bits & (folded_bits | bit)
        and pairs.first_unpaired + bit >= filled
        and pairs.count == count_below(filled, folded_bits | bit)
    )


cdef Py_ssize_t take_folds(
    StoredProgram program, Ranked *ranked, Py_ssize_t count, Py_ssize_t filled
) except -1:
    """Replace additions by folds, and renumber the slots. Returns how many additions remain."""
    cdef Chains *chains = program.record.chains
    cdef Pairs levels[MOST_FOLDS]
    cdef Py_ssize_t index, height = 0, bits = 0, kept = 0
    cdef Addition *addition
    for index in range(MOST_FOLDS):
        levels[index] = Pairs(0, 0, 0, filled, False)
    for index in range(count):
        if ranked[index].height < MOST_FOLDS:
            add_pair(&levels[ranked[index].height], &ranked[index], filled)
    chains.left, chains.span = chains.count, 1
    while height < MOST_FOLDS and is_fold(&levels[height], bits, filled):
        chains.fold_distances[height] = count_below(levels[height].distance, bits)
        bits, height = bits | levels[height].distance, height + 1
    for index in range(count):
        addition = &ranked[index].addition
        if ranked[index].height >= height and filled <= addition.to < chains.count:
            return count
        if ranked[index].height >= height and filled <= addition.addend < chains.count:
            return count

    while chains.span <= bits:
        chains.span *= 2
    chains.fold_count, chains.left = height, round_up(filled, chains.span) >> height
    for index in range(count):
        if ranked[index].height >= height:
            ranked[kept] = ranked[index]
            addition, kept = &ranked[kept].addition, kept + 1
            addition.to = slot_after_folds(chains, addition.to, bits)
            addition.addend = slot_after_folds(chains, addition.addend, bits)
    chains.result = slot_after_folds(chains, chains.result, bits)
    chains.slots += chains.left - chains.count
    complete_trees(program, filled)
    return kept


cdef inline int32_t slot_after_folds(const Chains *chains, int32_t slot, Py_ssize_t bits) noexcept:
    if slot >= chains.count:
        return slot - chains.count + chains.left
    return NONE if slot == NONE else count_below(slot, bits)


cdef int complete_trees(StoredProgram program, Py_ssize_t filled) except -1:
    """Replace the empty chains by as many as the folds need."""
    cdef Chains *chains = program.record.chains
    cdef Py_ssize_t index, kept = 0, count = chains.left << chains.fold_count
    if count == chains.count:
        return 0
    cdef Piece *whole = <Piece *>program.allocate(count * sizeof(Piece))
    for index in range(chains.count):
        if chains.whole[index].chain < filled:
            whole[kept], kept = chains.whole[index], kept + 1
    for index in range(filled, count):
        whole[index] = Piece(index, 0, 0, True)
    chains.whole, chains.count = whole, count
    return 0
