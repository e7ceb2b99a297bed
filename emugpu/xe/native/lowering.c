/* Turning a kernel into one list of micro-ops, and running a thread through it. */
#include <stdlib.h>

#include "checks/checks.h"
#include "micro_ops.h"

static const xe_micro_op *call_meaning(const xe_micro_op *op, xe_thread *thread) {
    const xe_kernel *kernel = thread->kernel;
    thread->pc = op->pc + 1;
    kernel->meanings[op->pc](thread, &kernel->code[op->pc]);
    if (thread->state != XE_READY) return NULL;
    return thread->pc == op->pc + 1 ? op + 1
                                    : kernel->micro_ops + kernel->first_micro_op[thread->pc];
}

static const xe_micro_op *wake_channels(const xe_micro_op *op, xe_thread *thread) {
    if (thread->parked_count) xe_wake_channels(thread, op->pc);
    return op + 1;
}

/* `before` is the micro-op that precedes these, if there is one. */
static void lower_instruction(const xe_kernel *kernel, xe_builder *builder,
                              const xe_micro_op *before) {
    const xe_meaning meaning = kernel->meanings[builder->pc];
    xe_micro_op *op = builder->ops;
    if (meaning == xe_nothing || (meaning == xe_compute && xe_lower_arithmetic(builder))) return;
    builder->count = 1;
    if (meaning != xe_dpas || !xe_dpas_micro_op(kernel, builder->in, op))
        *op = (xe_micro_op){call_meaning, .pc = builder->pc};
    else if (before && before->run == op->run && before->src[1] == op->src[1] &&
             !((before->src[3] ^ op->src[3]) & XE_DPAS_FORMAT_MASK))
        op->src[3] |= XE_DPAS_SAME_SRC1;
}

static int is_fmad_scalar(const xe_isa *isa, const xe_micro_op *op) {
    return op->run == isa->table->forms[XE_OP_FMAD_SCALAR][2].vector ||
           (isa->wide_table && op->run == isa->wide_table->forms[XE_OP_FMAD_SCALAR][2].vector);
}

/* Whether the last of `count` micro-ops adds to held sums that nothing has overwritten since. */
static int adds_to_held_sums(const xe_micro_op *ops, size_t count) {
    const xe_micro_op *op = ops + count - 1;
    const size_t distance = XE_HELD_SUMS / op->lanes;
    if (op->lanes < 16 || count <= distance) return 0;
    for (size_t back = 1; back <= distance; back++) {
        const xe_micro_op *before = op - back;
        const int apart = abs(before->dst - op->src[0]);
        if (before->run != op->run || before->lanes != op->lanes ||
            (back < distance ? apart < 4 * op->lanes : apart != 0))
            return 0;
    }
    return 1;
}

int xe_lower(xe_kernel *kernel) {
    const size_t instructions = kernel->count + 1;
    size_t count = 0, room = 0;
    uint8_t *wakes = calloc(instructions, 1);
    kernel->first_micro_op = malloc(instructions * sizeof *kernel->first_micro_op);
    int has_memory = wakes && kernel->first_micro_op;
    for (uint32_t pc = 0; has_memory && pc < kernel->count; pc++)
        if (kernel->meanings[pc] == xe_branch) wakes[xe_parking_place(kernel, pc)] = 1;

    xe_builder builder = {kernel->isa->table, kernel->isa->wide_table};
    for (uint32_t pc = 0; has_memory && pc < instructions; pc++) {
        if (count + XE_MAX_MICRO_OPS + 1 > room) {
            room = 2 * room + instructions + XE_MAX_MICRO_OPS;
            xe_micro_op *larger = realloc(kernel->micro_ops, room * sizeof *larger);
            if (!(has_memory = larger != NULL)) break;
            kernel->micro_ops = larger;
        }
        kernel->first_micro_op[pc] = (uint32_t)count;
        if (wakes[pc]) kernel->micro_ops[count++] = (xe_micro_op){wake_channels, .pc = pc};
        builder.in = &kernel->code[pc], builder.pc = pc, builder.count = 0;
        lower_instruction(kernel, &builder, count ? &kernel->micro_ops[count - 1] : NULL);
        memcpy(kernel->micro_ops + count, builder.ops, builder.count * sizeof *builder.ops);
        count += builder.count;
    }
    for (size_t i = 0; has_memory && i < count; i++)
        if (is_fmad_scalar(kernel->isa, &kernel->micro_ops[i]))
            kernel->micro_ops[i].detail = (uint8_t)adds_to_held_sums(kernel->micro_ops, i + 1);
    free(wakes);
    return has_memory;
}

/* These do not depend on cr0, and every thread starts with some before it sets that. */
static int is_on_integers(const xe_kernel *kernel, uint32_t pc) {
    const xe_instruction *in = &kernel->code[pc];
    return kernel->meanings[pc] == xe_compute && !xe_is_float(in->dst.type | in->src[0].type);
}

static void run_micro_ops_of(xe_thread *thread, uint32_t pc) {
    const xe_micro_op *op = thread->kernel->micro_ops + thread->kernel->first_micro_op[pc];
    while (op && op->pc == pc) op = op->run(op, thread);
}

/* Run until the thread is no longer ready. Writing cr0 pauses it, so the mode holds meanwhile. */
void xe_run_thread(xe_thread *thread) {
    const uint32_t usual = XE_KEEPS_F_SUBNORMALS | XE_KEEPS_HF_SUBNORMALS;
    const xe_kernel *kernel = thread->kernel;
    const uint32_t mode = xe_dword(thread, XE_CONTROL_AT) & (usual | 3u << XE_ROUNDING_SHIFT);
    const int may_use_micro_ops = kernel->isa && mode == usual;
    if (thread->group->checks) return xe_run_checked(thread, may_use_micro_ops);
    if (may_use_micro_ops) {
        const xe_micro_op *op = kernel->micro_ops + kernel->first_micro_op[thread->pc];
        while (op) op = op->run(op, thread);
    }
    while (thread->state == XE_READY) {
        const uint32_t pc = thread->pc++;
        if (thread->parked_count) xe_wake_channels(thread, pc);
        if (kernel->isa && is_on_integers(kernel, pc)) run_micro_ops_of(thread, pc);
        else kernel->meanings[pc](thread, &kernel->code[pc]);
    }
}
