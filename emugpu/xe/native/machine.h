/* The state of the virtual GPU, and what the executor's files call in each other. */
#ifndef XE_MACHINE_H
#define XE_MACHINE_H

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "codes.h"
#include "executor.h"

enum { XE_MAX_LANES = 32, XE_MAX_THREADS = 255, XE_BARRIERS = 32, XE_BINDINGS = 256 };
enum { XE_RECENT_RANGES = 64 };

/* Functions find their thread's local ids in this many bytes, which end its cross-thread data. */
enum { XE_LOCAL_ID_ROW = 3 * 2 * XE_MAX_LANES };

/* A bindless surface's handle is its number, plus 1, shifted by this. */
enum { XE_HANDLE_SHIFT = 12 };

/* Registers, local memory and whatever is read outside a buffer start as this byte. It makes every
 * float a NaN. */
enum { XE_POISON = 0xFF };

/* All of a thread's registers are one array of bytes. These are their offsets in it. */
enum {
    XE_GRF_BYTES = 256 * 64,
    XE_ACC_AT = XE_GRF_BYTES,
    XE_ACC_BYTES = 16 * 64,
    XE_ACC_HIGH_AT = XE_ACC_AT + XE_ACC_BYTES, /* the upper halves of integer accumulators */
    XE_ADDRESS_AT = XE_ACC_HIGH_AT + XE_ACC_BYTES,
    XE_SCALAR_AT = XE_ADDRESS_AT + 128, /* Xe3's s0 */
    XE_FLAGS_AT = XE_SCALAR_AT + 64,
    XE_AWAKE_AT = XE_FLAGS_AT + 32, /* ce0: the channels that no branch has parked */
    XE_STATE_AT = XE_AWAKE_AT + 16,
    XE_DISPATCH_MASK_AT = XE_STATE_AT + 8,
    XE_CONTROL_AT = XE_STATE_AT + 32,
    XE_MESSAGE_AT = XE_CONTROL_AT + 16,
    XE_TIMESTAMP_AT = XE_MESSAGE_AT + 64,
    XE_TEMPORARIES_AT = XE_TIMESTAMP_AT + 32, /* for micro-ops; they hold no state */
    XE_TEMPORARY_BYTES = XE_MAX_LANES * 8,
    XE_TEMPORARIES = 24,
    XE_REGISTER_BYTES = XE_TEMPORARIES_AT + XE_TEMPORARIES * XE_TEMPORARY_BYTES,
};

/* Bits of cr0. */
enum xe_rounding { XE_NEAREST, XE_UP, XE_DOWN, XE_ZERO };
enum {
    XE_ROUNDING_SHIFT = 4,
    XE_KEEPS_DF_SUBNORMALS = 1 << 6,
    XE_KEEPS_F_SUBNORMALS = 1 << 7,
    XE_KEEPS_HF_SUBNORMALS = 1 << 10,
    XE_KEEPS_SUBNORMALS = XE_KEEPS_DF_SUBNORMALS | XE_KEEPS_F_SUBNORMALS | XE_KEEPS_HF_SUBNORMALS,
    XE_ROUNDS_TO_INTEGER = 1 << 12,
};

typedef struct xe_thread xe_thread;
typedef struct xe_group xe_group;
typedef struct xe_micro_op xe_micro_op;
typedef struct xe_isa xe_isa;

/* What an instruction does. The thread's `pc` already names the next one. */
typedef void (*xe_meaning)(xe_thread *thread, const xe_instruction *instruction);

/* A kernel that is ready to run. In its instructions, every direct operand is an XE_GRF whose
 * `value` is an offset in the thread's registers, and `jip` and `uip` are instruction numbers. */
typedef struct {
    const xe_kernel_image *image;
    uint32_t architecture, register_bytes, grf_bytes;
    const emu_unit *units;
    uint32_t count, entry; /* an illegal instruction follows the last */
    xe_instruction *code;
    xe_meaning *meanings;
    /* Its micro-ops for `isa`, and the first of each instruction's. */
    const xe_isa *isa;
    xe_micro_op *micro_ops;
    uint32_t *first_micro_op;
    struct xe_footprints *footprints; /* once a launch has been checked */
} xe_kernel;

struct xe_program {
    xe_image *image;
    xe_allocation segments[XE_SEGMENTS];
    pthread_mutex_t lock;
    struct xe_prepared *prepared;
};

/* A range of the host's memory. */
typedef struct {
    uint8_t *start;
    size_t size;
    int writable;
} xe_range;

/* What all the work-groups of a launch share. */
typedef struct {
    const xe_launch *launch;
    const xe_image *image;
    const xe_kernel *kernel;
    uint64_t group_counts[3], groups;
    uint32_t threads_per_group, slm_bytes;
    uint32_t declared_slm_bytes; /* before they are rounded up */
    xe_range *ranges; /* the live allocations, sorted and disjoint */
    size_t range_count;
    xe_range *surfaces; /* the program's segments, then the arguments */
    size_t surface_count;
    /* Local memory: the kernel's own variables, and then each parameter's. */
    struct xe_local { uint32_t offset, size; } *locals;
    const xe_range *bindings[XE_BINDINGS];
    uint8_t *cross_thread;
    uint32_t cross_thread_bytes;
    struct xe_checks *checks; /* or NULL */
    _Alignas(128) atomic_uint_fast64_t turn; /* the ticket of the group that may do atomics */
    atomic_int stopped;
} xe_dispatch;

enum xe_thread_state {
    XE_READY,
    XE_PAUSED, /* it has used up its loops, or written cr0 */
    XE_AT_BARRIER,
    XE_AT_DPASW,
    XE_AWAITS_TURN,
    XE_ENDED,
    XE_FAILED,
};

/* Brent's search for a cycle in a sequence of states. */
typedef struct { uint64_t count, saved, next_save; } xe_cycle_search;

struct xe_thread {
    _Alignas(64) uint8_t registers[XE_REGISTER_BYTES];
    uint32_t pc;
    enum xe_thread_state state;
    int is_observed;    /* by the counters or the checks; see observers.h */
    uint32_t run_start; /* the first instruction since it last branched or woke channels */
    uint8_t released[XE_BARRIERS]; /* how often it may pass each barrier */
    uint32_t parked_count;         /* Each channel is in one entry at most. */
    struct { uint32_t pc, depth, channels; } parked[XE_MAX_LANES];
    uint32_t depth; /* of calls. In a recursion, channels wait at one instruction at many depths. */
    xe_cycle_search polls; /* over what it has read while its group had the turn */
    uint32_t repeated_polls;
    uint32_t number;
    const xe_kernel *kernel;
    xe_group *group;
    uint8_t *cross_thread, *scratch, *private_memory;
};

typedef struct {
    uint32_t produced, consumed, producers, consumers; /* `consumed` counts each thread once */
    uint32_t counts_ended; /* whether threads that have ended count as arrived */
    uint8_t signals[XE_MAX_THREADS + 1]; /* of each consumer; it may signal again before it waits */
} xe_barrier;

struct xe_group {
    xe_dispatch *dispatch;
    uint64_t id[3], ticket;
    uint32_t thread_count, ended;
    xe_thread *threads;
    uint8_t *slm;
    const xe_range *recent_ranges[XE_RECENT_RANGES]; /* by the bits of an address, or NULL */
    xe_barrier barriers[XE_BARRIERS];
    /* Where the round over its threads stands. */
    uint32_t next_in_round, progressed;
    xe_thread *running;
    int loops_left; /* backward branches, before the next thread runs */
    uint64_t changes; /* how often it has changed global memory */
    uint64_t poll_count, loops_since_check, loops_in_slice;
    int is_waiting; /* for another group, by the look of a thread's polls */
    /* It also gives up the turn between its waits; see xe_note_wait. */
    uint64_t changes_at_wait, changes_at_atomic;
    uint32_t atomics_until_preemption;
    int is_preempted;
    /* The scheduler's proof that it cannot go on, which holds for one epoch. */
    xe_cycle_search turns;
    uint64_t epoch, waits_in_epoch;
    int is_stuck;
    struct xe_group_tally *tally; /* the counters' */
    xe_error error;
    xe_group *next_free;
    struct xe_group_checks *checks; /* or NULL */
};

/* Why a work-group stopped running. */
enum xe_outcome { XE_FINISHED, XE_NEEDS_TURN, XE_WAITS, XE_YIELDS, XE_FAULTED, XE_STOPPED };

static inline uint64_t xe_bytes_at(const void *from, size_t size) {
    uint16_t two;
    uint32_t four;
    uint64_t eight;
    if (size == 4) return memcpy(&four, from, 4), four;
    if (size == 8) return memcpy(&eight, from, 8), eight;
    if (size == 2) return memcpy(&two, from, 2), two;
    return *(const uint8_t *)from;
}

static inline void xe_put_bytes(void *to, uint64_t bits, size_t size) {
    if (size == 4) memcpy(to, &bits, 4);
    else if (size == 8) memcpy(to, &bits, 8);
    else if (size == 2) memcpy(to, &bits, 2);
    else *(uint8_t *)to = (uint8_t)bits;
}

static inline uint32_t xe_dword(const xe_thread *thread, size_t at) {
    return (uint32_t)xe_bytes_at(thread->registers + at, 4);
}

static inline uint32_t xe_bits(uint32_t word, int low, int count) {
    return word >> low & ((1u << count) - 1);
}

static inline int32_t xe_signed_bits(uint32_t word, int low, int count) {
    return (int32_t)(word << (32 - low - count)) >> (32 - count);
}

static inline uint32_t xe_all_lanes(unsigned lanes) { return (uint32_t)((1ull << lanes) - 1); }
static inline uint64_t xe_round_up(uint64_t x, uint64_t unit) {
    return (x + unit - 1) / unit * unit;
}
static inline uint64_t xe_least(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline uint64_t xe_most(uint64_t a, uint64_t b) { return a > b ? a : b; }

/* How far a byte lies from `size` bytes at `start`. Addresses may have wrapped round. */
static inline uint64_t xe_distance(uint64_t address, uint64_t start, uint64_t size) {
    const uint64_t offset = address - start;
    return offset < size ? 0 : xe_least(-offset, offset - size + 1);
}

static inline uint32_t xe_next_power_of_two(uint32_t x) {
    return x < 2 ? 1 : 2u << (31 - __builtin_clz(x - 1));
}

static inline uint64_t xe_mixed(uint64_t x) {
    x = (x ^ x >> 32) * 0x9E3779B97F4A7C15ull;
    return (x ^ x >> 29) * 0xBF58476D1CE4E5B9ull;
}

/* `value` has three dwords. */
static inline void xe_put_payload(uint8_t *cross_thread, const xe_payload *at, const void *value) {
    memcpy(cross_thread + at->offset, (const char *)value + at->source_offset,
           xe_least(at->size, 12 - at->source_offset));
}

#define XE_EACH_LANE(lane, mask)                                                                   \
    for (uint32_t left_ = (mask), lane; left_ && (lane = __builtin_ctz(left_), 1);                 \
         left_ &= left_ - 1)

static inline uint32_t xe_register_bytes(const xe_image *image) {
    return image->architecture == XE_HPG ? 32 : 64;
}

static inline int xe_has_turn(const xe_group *group) {
    return atomic_load_explicit(&group->dispatch->turn, memory_order_acquire) == group->ticket;
}

/* Leave the thread at the current instruction, which runs again when the thread next does. */
static inline void xe_block(xe_thread *thread, enum xe_thread_state state) {
    thread->pc--;
    thread->state = state;
}

#define XE_PRINTF(format_at) __attribute__((format(printf, format_at, format_at + 1)))

/* errors.c */
XE_PRINTF(3)
enum xe_status xe_report(xe_error *error, enum xe_status status, const char *format, ...);
/* Fail the launch, naming the kernel, the instruction and the work-group. */
XE_PRINTF(4) void xe_fail(xe_thread *thread, const xe_instruction *instruction,
                          enum xe_status status, const char *format, ...);
void xe_unknown_instruction(xe_thread *thread, const xe_instruction *instruction);
void xe_fail_write(xe_thread *thread, const xe_instruction *instruction, uint64_t address,
                   size_t size);

/* program.c, prepare.c and lowering.c */
const xe_kernel *xe_prepared_kernel(xe_program *program, uint32_t number, const xe_isa *isa,
                                    int is_checked);
uint64_t xe_relocated(const xe_program *program, const xe_relocation *relocation);
int xe_prepare(xe_kernel *kernel, const xe_program *program);
uint32_t xe_instruction_at(const xe_kernel *kernel, int64_t offset);
int xe_lower(xe_kernel *kernel);
void xe_run_thread(xe_thread *thread);

/* The meanings of instructions, by family. */
void xe_compute(xe_thread *thread, const xe_instruction *instruction);
void xe_branch(xe_thread *thread, const xe_instruction *instruction);
void xe_jump(xe_thread *thread, const xe_instruction *instruction);
void xe_nothing(xe_thread *thread, const xe_instruction *instruction);
void xe_wait_at_barrier(xe_thread *thread, const xe_instruction *instruction);
void xe_send(xe_thread *thread, const xe_instruction *instruction);
void xe_dpas(xe_thread *thread, const xe_instruction *instruction);
void xe_dpasw(xe_thread *thread, const xe_instruction *instruction);

/* dpas.c, branches.c and barriers.c */
typedef struct { unsigned terms, column_bytes, row_bytes, own_rows; } xe_dpas_shape;
xe_dpas_shape xe_dpas_shape_of(const xe_instruction *instruction);
int xe_is_dpas(const xe_kernel *kernel, const xe_instruction *instruction);
int xe_dpas_format_of(const xe_instruction *instruction);
void xe_wake_channels(xe_thread *thread, uint32_t pc);
uint32_t xe_parking_place(const xe_kernel *kernel, uint32_t pc);
void xe_signal_barrier(xe_thread *thread, uint32_t payload);
void xe_end_thread(xe_thread *thread);

/* waiting.c */
void xe_note_poll(xe_thread *thread, const uint64_t *addresses, const uint64_t *values,
                  uint32_t lanes);
void xe_note_wait(xe_group *group);
int xe_preempts(xe_group *group);
uint64_t xe_state_of(const xe_group *group);
int xe_closes_cycle(xe_cycle_search *search, uint64_t state);

/* threads.c, group.c, scheduler.c and interrupts.c */
xe_group *xe_new_group(xe_dispatch *dispatch);
void xe_free_group(xe_group *group);
void xe_place_group(const xe_dispatch *dispatch, uint64_t number, uint64_t id[3],
                    uint32_t sizes[3]);
void xe_start_group(xe_group *group, uint64_t number);
enum xe_outcome xe_run_group(xe_group *group);
uint64_t xe_shuffled(const xe_launch *launch, uint64_t salt, uint64_t index, uint64_t count);
enum xe_status xe_run_groups(xe_dispatch *dispatch, xe_error *error);
void xe_watch_interrupts(void);
void xe_unwatch_interrupts(void);
int xe_interrupted(void);

#endif
