/* What the engine needs from the host: threads, scratch memory and the floating-point mode. */
#ifndef EMU_HOST_H
#define EMU_HOST_H

#include <stddef.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

enum { EMU_MAX_THREADS = 128 };

typedef void (*emu_work)(void *context, int index, int is_caller);

/* Call `work` in parallel, once for each worker index below `count`. The calling thread runs index
 * 0, and then any index that no pool thread has claimed. While it waits for the rest, it calls
 * `waiting` periodically. If the pool is busy, the calling thread runs every index itself. */
void emu_run_parallel(emu_work work, void (*waiting)(void *), void *context, int count);

/* Prefetch memory that another core wrote, so that the cache misses overlap. */
static inline void emu_prefetch_range(const void *from, size_t size) {
    for (size_t at = 0; at < size; at += 64) __builtin_prefetch((const char *)from + at);
}

static inline void emu_pause(void) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

static inline ptrdiff_t emu_fetch_increment(ptrdiff_t *next) {
    return __atomic_fetch_add(next, 1, __ATOMIC_RELAXED);
}

/* Count a finished part. The caller that counts the last one sees what all the others wrote. */
static inline ptrdiff_t emu_count_finished(ptrdiff_t *finished) {
    return __atomic_add_fetch(finished, 1, __ATOMIC_ACQ_REL);
}

static inline int emu_read_flag(const int *flag) { return __atomic_load_n(flag, __ATOMIC_ACQUIRE); }
static inline void emu_raise_flag(int *flag) { __atomic_store_n(flag, 1, __ATOMIC_RELEASE); }

/* Each thread keeps its scratch memory between calls, since faulting in new pages is slow.
 * Borrowing returns NULL if memory runs out. */
void *emu_borrow_scratch(size_t size);
void emu_return_scratch(void *scratch);

static inline size_t emu_l2_bytes(void) {
    long size = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    size = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return size > 0 ? (size_t)size : 512 << 10;
}

static inline double emu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Rounding modes. A kernel that changes the mode restores EMU_NEAREST before it returns. */
enum emu_direction { EMU_NEAREST, EMU_FLOOR, EMU_ZERO };

/* Other libraries switch on flush-to-zero, or another rounding mode, for the whole thread. */
#ifdef __x86_64__
#include <xmmintrin.h>
typedef unsigned emu_float_mode;
static inline void emu_restore_float_mode(const emu_float_mode *saved) { _mm_setcsr(*saved); }
static inline void emu_set_float_mode(emu_float_mode *saved) {
    *saved = _mm_getcsr();
    _mm_setcsr(_MM_MASK_MASK);
}
static inline void emu_round_towards(enum emu_direction to) {
    _mm_setcsr(_MM_MASK_MASK | (to == EMU_FLOOR  ? _MM_ROUND_DOWN
                                : to == EMU_ZERO ? _MM_ROUND_TOWARD_ZERO
                                                 : _MM_ROUND_NEAREST));
}
#elif defined(__aarch64__)
/* An FPCR of zero means round to nearest, keep subnormals, use IEEE f16, and never trap. */
typedef uint64_t emu_float_mode;
static inline void emu_restore_float_mode(const emu_float_mode *saved) {
    __asm__ volatile("msr fpcr, %0" : : "r"(*saved) : "memory");
}
static inline void emu_round_towards(enum emu_direction to) {
    const emu_float_mode mode = to == EMU_FLOOR ? 2u << 22 : to == EMU_ZERO ? 3u << 22 : 0;
    emu_restore_float_mode(&mode);
}
static inline void emu_set_float_mode(emu_float_mode *saved) {
    __asm__ volatile("mrs %0, fpcr" : "=r"(*saved));
    emu_round_towards(EMU_NEAREST);
}
#else
#include <fenv.h>
typedef fenv_t emu_float_mode;
static inline void emu_restore_float_mode(const emu_float_mode *saved) { fesetenv(saved); }
static inline void emu_set_float_mode(emu_float_mode *saved) {
    fegetenv(saved);
    fesetenv(FE_DFL_ENV);
}
#endif

#endif
