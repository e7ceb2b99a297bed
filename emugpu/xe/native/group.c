/* Running one work-group. Its threads take turns in rounds, each until it blocks or has taken a
 * number of backward branches. Nothing here depends on the clock, so the order repeats. */
#include "machine.h"

enum {
    LOOPS_PER_ROUND = 256,
    /* A group that loops this often without an atomic may be waiting in a way that cannot be
     * proved, such as with a counter. It lets the others go first. */
    LOOPS_PER_SLICE = 1 << 21,
};

static uint64_t mixed(uint64_t x) {
    x = (x ^ x >> 32) * 0x9E3779B97F4A7C15ull;
    return (x ^ x >> 29) * 0xBF58476D1CE4E5B9ull;
}

/* A permutation of the numbers below `count`, which is the identity without a race seed. */
uint64_t xe_shuffled(const xe_launch *launch, uint64_t salt, uint64_t index, uint64_t count) {
    if (!launch->shuffles || count < 2) return index;
    const int bits = 64 - __builtin_clzll(count - 1);
    const uint64_t mask = ~0ull >> (64 - bits);
    /* Each step permutes the numbers of `bits` bits. Repeat until the result is in range. */
    do {
        uint64_t key = mixed(launch->race_seed + 1) + salt;
        for (int step = 0; step < 3; step++) {
            key = mixed(key + 1);
            index = (index * (key >> 8 | 1) + (key >> 40)) & mask;
            index ^= index >> (bits + 1) / 2;
        }
    } while (index >= count);
    return index;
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
    for (hash = 0; size; size--) hash = mixed(hash + *bytes++ + 1);
    for (int i = 0; i < 4; i++) hash = mixed(hash + chains[i]);
    return hash;
}

static uint64_t state_of(const xe_group *group) {
    uint64_t hash = hashed(group->changes, group->slm, group->dispatch->slm_bytes);
    hash = hashed(hash, group->barriers, sizeof group->barriers);
    for (uint32_t number = 0; number < group->thread_count; number++) {
        const xe_thread *thread = &group->threads[number];
        if (thread->state == XE_ENDED) continue;
        hash = mixed(mixed(hash + thread->pc) + thread->released);
        hash = hashed(hash, thread->registers, thread->kernel->grf_bytes);
        hash = hashed(hash, thread->registers + XE_ACC_AT, XE_TEMPORARIES_AT - XE_ACC_AT);
        hash = hashed(hash, thread->parked, thread->parked_count * sizeof *thread->parked);
        hash = hashed(hash, thread->private_memory, thread->cross_thread - thread->private_memory);
    }
    return hash;
}

/* Brent's search for a cycle. A group that returns to a state without having changed global memory
 * can only go on if another group changes it. */
typedef struct {
    uint64_t checks, saved;
    int had_turn; /* since `saved` */
} cycle_search;

static int repeats(cycle_search *search, const xe_group *group) {
    const uint64_t state = state_of(group);
    if (search->checks && state == search->saved) return 1;
    search->checks++;
    if (!(search->checks & (search->checks - 1)))
        search->saved = state, search->had_turn = xe_has_turn(group);
    return 0;
}

/* The two threads of a dpasw run together, or each would get one instruction a round. */
static void run_thread(xe_group *group) {
    for (;;) {
        xe_thread *thread = group->running, *partner = &group->threads[thread->number ^ 1];
        thread->state = XE_READY;
        xe_run_thread(thread);
        if (thread->state == XE_PAUSED) {
            thread->state = XE_READY;
            if (group->loops_left > 0) continue;
        }
        if (thread->state != XE_AT_DPASW || (thread->number ^ 1) >= group->thread_count ||
            partner->state != XE_READY)
            return;
        group->running = partner;
    }
}

static void report_deadlock(xe_group *group) {
    xe_thread *waiting = group->threads;
    while (waiting->state == XE_ENDED) waiting++;
    xe_fail(
        waiting, &waiting->kernel->code[waiting->pc], XE_DEADLOCK,
        "deadlock: it waits %s, and no thread of the work-group can go on (%u of %u have ended)",
        waiting->state == XE_AT_BARRIER ? "at a barrier" : "for its partner in a dpasw",
        group->ended, group->thread_count);
}

/* Run the rest of the round. Returns 0 if a thread has failed or needs the turn. */
static int finish_round(xe_group *group) {
    for (; group->next_in_round < group->thread_count; group->next_in_round++) {
        if (!group->running) {
            xe_thread *next = &group->threads[xe_shuffled(
                group->dispatch->launch, group->id[0], group->next_in_round, group->thread_count)];
            if (next->state != XE_READY) continue;
            group->running = next, group->loops_left = LOOPS_PER_ROUND, group->progressed = 1;
        }
        run_thread(group);
        if (group->running->state == XE_AWAITS_TURN || group->running->state == XE_FAILED) return 0;
        group->loops_since_check += LOOPS_PER_ROUND - group->loops_left;
        group->loops_since_atomic += LOOPS_PER_ROUND - group->loops_left;
        group->running = NULL;
    }
    group->next_in_round = 0;
    return 1;
}

enum xe_outcome xe_run_group(xe_group *group) {
    cycle_search search = {0};
    while (group->ended < group->thread_count) {
        if (atomic_load(&group->dispatch->stopped) || xe_interrupted()) return XE_STOPPED;
        if (!group->running && group->loops_since_atomic >= LOOPS_PER_SLICE) {
            if (!xe_has_turn(group)) return XE_NEEDS_TURN;
            group->loops_since_atomic = 0;
            return XE_YIELDS;
        }
        if (!finish_round(group))
            return group->running->state == XE_FAILED ? XE_FAULTED : XE_NEEDS_TURN;
        if (!group->progressed) return report_deadlock(group), XE_FAULTED;
        group->progressed = 0;
        if (group->loops_since_check >= LOOPS_PER_ROUND * group->thread_count) {
            group->loops_since_check = 0;
            if (repeats(&search, group)) return search.had_turn ? XE_SPINS : XE_NEEDS_TURN;
        }
    }
    return XE_FINISHED;
}
