/* Telling that a work-group waits for another.
 *
 * Repeated polls are a quick sign of it, and decide only who goes next. A cycle of states in which
 * global memory never changes is a proof. */
#include "machine.h"

enum { POLLS_OF_A_WAIT = 8, DELAY_SCALES = 12 };

/* The thread has read global memory while its group had the turn, and `lanes` got these values. */
void xe_note_poll(xe_thread *thread, const uint64_t *addresses, const uint64_t *values,
                  uint32_t lanes) {
    xe_group *group = thread->group;
    uint64_t poll = 1;
    XE_EACH_LANE(lane, lanes) poll = xe_mixed(xe_mixed(poll + addresses[lane]) + values[lane]);
    group->poll_count++;
    thread->repeated_polls += xe_closes_cycle(&thread->polls, poll);
    if (thread->repeated_polls < POLLS_OF_A_WAIT) return;
    thread->polls = (xe_cycle_search){0}, thread->repeated_polls = 0;
    group->is_waiting = 1, group->loops_left = 0;
}

/* A group that changes memory between its waits may be taking a lock again and again, and hold it
 * at every wait. So it is also preempted before one of its later atomics, which is at times the one
 * that takes the lock. The delay is pseudo-random, and short ones are the likeliest. */
void xe_note_wait(xe_group *group) {
    if (group->changes == group->changes_at_wait) return;
    group->changes_at_wait = group->changes_at_atomic = group->changes;
    const uint64_t draw = xe_mixed(group->changes);
    group->atomics_until_preemption = 1 + (uint32_t)(draw >> 32) % (2u << draw % DELAY_SCALES);
}

/* Whether the group gives up the turn before this access. Only those that follow a change to memory
 * count, so preemption never disturbs the proof of a deadlock. */
int xe_preempts(xe_group *group) {
    if (!group->atomics_until_preemption || group->changes == group->changes_at_atomic) return 0;
    group->changes_at_atomic = group->changes;
    return group->is_preempted = --group->atomics_until_preemption == 0;
}

/* Four chains, so that their multiplications overlap. */
static uint64_t hashed(uint64_t hash, const void *data, size_t size) {
    uint64_t chains[4] = {hash, 1, 2, 3};
    const uint8_t *bytes = data;
    for (; size >= 32; size -= 32, bytes += 32)
        for (int i = 0; i < 4; i++) {
            const uint64_t x = chains[i] ^ xe_bytes_at(bytes + 8 * i, 8);
            chains[i] = (x ^ x >> 32) * 0x9E3779B97F4A7C15ull;
        }
    for (hash = 0; size; size--) hash = xe_mixed(hash + *bytes++ + 1);
    for (int i = 0; i < 4; i++) hash = xe_mixed(hash + chains[i]);
    return hash;
}

uint64_t xe_state_of(const xe_group *group) {
    uint64_t hash = hashed(group->changes, group->slm, group->dispatch->slm_bytes);
    hash = hashed(hash, group->barriers, sizeof group->barriers);
    for (uint32_t number = 0; number < group->thread_count; number++) {
        const xe_thread *thread = &group->threads[number];
        if (thread->state == XE_ENDED) continue;
        hash = xe_mixed(xe_mixed(hash + thread->pc) + thread->depth);
        hash = hashed(hash, thread->released, sizeof thread->released);
        hash = hashed(hash, thread->registers, thread->kernel->grf_bytes);
        hash = hashed(hash, thread->registers + XE_ACC_AT, XE_TEMPORARIES_AT - XE_ACC_AT);
        hash = hashed(hash, thread->parked, thread->parked_count * sizeof *thread->parked);
        hash = hashed(hash, thread->private_memory, thread->cross_thread - thread->private_memory);
    }
    return hash;
}

/* The saves are not at powers of two, which could always fall on the one poll of a loop that
 * changes, such as a count of its tries. */
int xe_closes_cycle(xe_cycle_search *search, uint64_t state) {
    if (search->count && state == search->saved) return 1;
    if (++search->count > search->next_save)
        search->saved = state, search->next_save = search->count + search->count / 2;
    return 0;
}
