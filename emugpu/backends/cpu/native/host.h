/* What the engine needs from the host: threads, scratch memory and the floating-point mode. */
#ifndef EMU_HOST_H
#define EMU_HOST_H

#include <stddef.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

enum { EMU_MAX_THREADS = 128 };

typedef void (*emu_work)(void *context, int seat, int is_caller);

/* Run `work` once for each seat. The caller takes seat 0, and then any for which no other thread
 * has turned up. While it waits for the others, it calls `waiting` now and then. If the pool is in
 * use, the caller works alone. */
void emu_run_together(emu_work work, void (*waiting)(void *), void *context, int seats);

/* Ask for all of another core's lines at once, where reading would wait for each in turn. */
static inline void emu_fetch(const void *from, size_t size) {
    for (size_t at = 0; at < size; at += 64) __builtin_prefetch((const char *)from + at);
}

static inline void emu_pause(void) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

static inline ptrdiff_t emu_take_task(ptrdiff_t *next) {
    return __atomic_fetch_add(next, 1, __ATOMIC_RELAXED);
}

static inline int emu_read_flag(const int *flag) { return __atomic_load_n(flag, __ATOMIC_RELAXED); }
static inline void emu_raise_flag(int *flag) { __atomic_store_n(flag, 1, __ATOMIC_RELAXED); }

/* Each thread keeps its scratch between calls, since faulting in new pages is slow.
 * NULL if there is no memory. */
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

/* For kernels that round otherwise for a while, and then go back to EMU_NEAREST. */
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
/* All of FPCR's zero means: to nearest, with subnormals, IEEE's f16, and no traps. */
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
