"""Derives from a reduction program the additions that follow the chains."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.math cimport INFINITY, signbit
from libc.stdint cimport int32_t
from libc.stdlib cimport qsort

from emugpu.plans.flatten cimport ACCUMULATE, INIT

from .chain_folds cimport Ranked, take_folds
from .native cimport Addition
from .records cimport NONE, Chains, CombineRule, Handover, Op, Program


ctypedef struct Total:
    # A sum on the program's stack: its slot, and how many partial sums it has been given.
    int32_t slot, parts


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
        ranked[count].height, ranked[count].part = program.summary.slots - 2 - op.slot, total.parts
        ranked[count].addition = Addition(total.slot, addend, 1, op.rule)
        if addend != NONE and only_adds(rule):
            ranked[count].addition.rule = NONE
        count += 1
    program.chains.result = stack[0].slot
    return count


cdef int compare_ranked(const void *one, const void *other) noexcept nogil:
    cdef const Ranked *x = <const Ranked *>one
    cdef const Ranked *y = <const Ranked *>other
    return x.height - y.height or x.part - y.part or x.addition.to - y.addition.to


cdef int list_additions(StoredProgram program, Py_ssize_t filled) except -1:
    """List what follows the chains, of which the first `filled` are not empty.

    Additions of the same rank are independent, so those on consecutive slots are merged. One that
    has a `rule` is an INIT or a COMBINE op.
    """
    cdef Chains *chains = program.record.chains
    cdef Py_ssize_t depths = program.record.summary.slots, index, count = 0
    cdef bytearray stack = bytearray(depths * sizeof(Total))
    cdef bytes memory = PyBytes_FromStringAndSize(
        NULL, program.record.summary.op_count * sizeof(Ranked)
    )
    cdef Ranked *ranked = <Ranked *><char *>memory
    cdef Py_ssize_t total = rank_additions(&program.record, <Total *><char *>stack, ranked)
    total = take_folds(program, ranked, total, filled)
    cdef Addition *additions = <Addition *>program.allocate(total * sizeof(Addition))
    qsort(ranked, total, sizeof(Ranked), compare_ranked)
    for index in range(total):
        if index and extends(&ranked[index - 1], &ranked[index]):
            additions[count - 1].count += 1
        else:
            additions[count], count = ranked[index].addition, count + 1
    chains.additions, chains.addition_count = additions, count
    chains.handover = choose_handover(chains, 0.125)
    chains.lone_handover = choose_handover(chains, 1)
    return 0


cdef inline bint extends(const Ranked *last, const Ranked *next) noexcept:
    return (
        next.height == last.height
        and next.part == last.part
        and next.addition.rule == last.addition.rule == NONE
        and next.addition.to == last.addition.to + 1
        and next.addition.addend == last.addition.addend + 1
    )


cdef Handover choose_handover(const Chains *chains, double per_vector) noexcept:
    """The cheapest one, where an output bears `per_vector` of the cost of a vector of lanes."""
    cdef Py_ssize_t index, plain = 0, live = (chains.result + 1) * (chains.result < chains.left)
    cdef const Addition *addition
    cdef Handover best = Handover(0, 0)
    cdef double cost, least = INFINITY, change = 0
    while plain < chains.addition_count and chains.additions[plain].rule == NONE:
        plain += 1
    for index in range(chains.addition_count, -1, -1):
        if index < chains.addition_count:
            addition = &chains.additions[index]
            if addition.to < chains.left:
                live = max(live, addition.to + addition.count)
            if addition.addend < chains.left:
                live = max(live, addition.addend + addition.count)
            change += per_vector * addition.count - (addition.count // 8 + addition.count % 8 + 1)
        cost = change + 2 * per_vector * live
        if index <= plain and cost < least:
            least, best = cost, Handover(index, min(live, chains.left))
    return best
