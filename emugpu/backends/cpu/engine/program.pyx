"""Builds the ops and runs of a `Program` from a flattened reduction."""

from libc.stdint cimport int64_t

from emugpu.plans.flatten cimport ACCUMULATE, COMBINE, Row

from .combine cimport has_scales
from .records cimport CombineRule, Op, Run, Summary, round_up


cdef class StoredProgram:
    """It owns the memory that its `Program` points to, which has one op for each row of `table`."""

    def __cinit__(
        self, const int64_t[:, ::1] table, const int64_t[::1] k_indices, rule_of_form, rules,
        Py_ssize_t alignment,
    ):
        self.owned = []
        cdef Summary *summary = &self.record.summary
        cdef const Row *rows = <const Row *>&table[0, 0]
        cdef const int64_t *indices = NULL
        if k_indices is not None:
            indices = &k_indices[0]
        cdef Py_ssize_t index, count = table.shape[0]
        cdef CombineRule *stored = <CombineRule *>self.allocate(len(rules) * sizeof(CombineRule))
        cdef int *rule_of = <int *>self.allocate(len(rule_of_form) * sizeof(int))
        cdef Op *ops = <Op *>self.allocate(count * sizeof(Op))
        for index, rule in enumerate(rules):
            stored[index] = rule
        for index, number in enumerate(rule_of_form):
            rule_of[index] = number
        self.record.ops, self.record.rules = ops, stored
        summary.op_count, summary.alignment = count, alignment
        summary.slots = len(rule_of_form) // 4 + 1

        list_runs(summary, rows, indices, ops, NULL)
        cdef Run *runs = <Run *>self.allocate((summary.run_count + 1) * sizeof(Run))
        list_runs(summary, rows, indices, ops, runs)
        runs[summary.run_count] = Run(summary.positions, 0, 0, 1)
        self.record.runs = runs
        cdef const Row *row
        cdef Op *op
        for index in range(count):
            row, op = &rows[index], &ops[index]
            op.kind, op.slot, op.k, op.starts, op.rule = row.kind, row.depth, row.k, row.is_first, 0
            if row.kind != ACCUMULATE:
                op.rule = rule_of[4 * row.depth + 2 * (row.kind == COMBINE) + row.is_first]
            summary.scaled_combines += row.kind == COMBINE and has_scales(&stored[op.rule])
        describe_positions(summary, ops, runs)

    cdef void *allocate(self, size_t size) except NULL:
        """Zeroed memory that lasts as long as the program."""
        cdef bytearray memory = bytearray(size + 1)
        self.owned.append(memory)
        self.nbytes += size
        return <char *>memory


cdef void list_runs(
    Summary *summary, const Row *rows, const int64_t *indices, Op *ops, Run *runs
) noexcept:
    """Give each op its padded positions. Count the runs, and store them unless `runs` is NULL."""
    cdef Run last = Run(0, 0, 0, 0), run
    cdef Py_ssize_t index, at, end, position = 0, count = 0
    for index in range(summary.op_count):
        ops[index].begin = position
        at = rows[index].begin
        while rows[index].kind == ACCUMULATE and at < rows[index].end:
            end = rows[index].begin + rows[index].head
            end = end if at < end else rows[index].end
            run = run_from(indices, at, end, position)
            if continues(&last, &run):
                last.count += run.count
            else:
                last, count = run, count + 1
            if runs != NULL:
                runs[count - 1] = last
            at += run.count
            position += run.count
            if at == end:
                position = round_up(position, summary.alignment)
        ops[index].end = position
    summary.positions, summary.run_count = position, count


cdef inline Run run_from(
    const int64_t *indices, Py_ssize_t at, Py_ssize_t end, Py_ssize_t position
) noexcept:
    """The longest run of evenly spaced k indices that begins at `at`."""
    if indices == NULL:
        return Run(position, at, end - at, 1)
    cdef Py_ssize_t step = indices[at + 1] - indices[at] if at + 1 < end else 1, after = at + 1
    while after < end and indices[after] - indices[after - 1] == step:
        after += 1
    return Run(position, indices[at], after - at, step)


cdef inline bint continues(const Run *last, const Run *run) noexcept:
    return (
        run.step == last.step
        and run.position == last.position + last.count
        and run.k == last.k + last.count * last.step
    )


cdef void describe_positions(Summary *summary, const Op *ops, const Run *runs) noexcept:
    cdef Py_ssize_t index, edges = 0
    cdef bint is_dense = True
    for index in range(summary.run_count):
        is_dense &= runs[index].step == 1
        is_dense &= runs[index].position + runs[index].count == runs[index + 1].position
        edges |= runs[index].k | runs[index].count
    for index in range(summary.op_count):
        edges |= ops[index].end
        summary.first_length = summary.first_length or ops[index].end
    summary.is_identity = is_dense and summary.run_count <= 1
    summary.is_8_aligned = is_dense and edges % 8 == 0
    summary.is_16_aligned = is_dense and edges % 16 == 0
