/* Kernels for any CPU, and the list of all the tables. */
#define TARGET
#define LANES 4
#define TILE_VECTORS 2
#include "isa.h"

typedef float vec __attribute__((vector_size(16)));
typedef uint32_t unsigned_vec __attribute__((vector_size(16)));
typedef int32_t signed_vec __attribute__((vector_size(16)));

INLINE vec vec_load(const emu_word *from) {
    vec words;
    memcpy(&words, from, sizeof words);
    return words;
}

INLINE void vec_store(emu_word *to, vec words) { memcpy(to, &words, sizeof words); }
INLINE vec vec_broadcast(float word) { return (vec){word, word, word, word}; }

INLINE vec widen_apart(const char *from, ptrdiff_t step, const int type, const int as_integers) {
    vec words;
    UNROLL for (int l = 0; l < LANES; l++) words[l] = widen(from + l * step, type, 0, as_integers);
    return words;
}

INLINE vec vec_widen(const char *from, const int type, const int as_integers) {
    return widen_apart(from, emu_itemsize(type), type, as_integers);
}

/* Lane l of square[i] is element i of the run of elements that starts l steps after `from`. */
INLINE void vec_widen_square(vec square[LANES], const char *from, ptrdiff_t step, const int type,
                             const int as_integers) {
    UNROLL for (int i = 0; i < LANES; i++)
        square[i] = widen_apart(from + i * emu_itemsize(type), step, type, as_integers);
}

static inline vec term_f32(vec a, vec b, vec sum) {
    for (int l = 0; l < LANES; l++) sum[l] = emu_fma(a[l], b[l], sum[l]);
    return sum;
}

static inline vec term_f16(vec a, vec b, vec sum) {
    for (int l = 0; l < LANES; l++) sum[l] = emu_fma_f16(a[l], b[l], sum[l]);
    return sum;
}

static inline vec term_s32(vec a, vec b, vec sum) {
    return (vec)((unsigned_vec)sum + (unsigned_vec)a * (unsigned_vec)b);
}

INLINE vec high_half(vec pairs) { return (vec)((signed_vec)pairs >> 16); }
INLINE vec low_half(vec pairs) { return high_half((vec)((unsigned_vec)pairs << 16)); }

static inline vec term_pairs(vec a, vec b, vec sum) {
    return term_s32(high_half(a), high_half(b), term_s32(low_half(a), low_half(b), sum));
}

#include "apply.h"
#include "multiply.h"
#include "multiply_transposed.h"
#include "transfer.h"

static int usable(void) { return 1; }

static const emu_kernels portable = {
    .name = "portable",
    .usable = usable,
    .multiply = {multiply_f32, multiply_f16, multiply_s32, multiply_pairs},
    BLOCK_KERNELS,
};

extern const emu_kernels emu_avx512_vnni, emu_avx512, emu_avx2;

const emu_kernels *const emu_all_kernels[] = {
#ifdef __x86_64__
    &emu_avx512_vnni, &emu_avx512, &emu_avx2,
#endif
    &portable, NULL,
};

#define STEP_NAME(step) #step,
const char *const emu_step_names[] = {EMU_EACH_STEP(STEP_NAME) NULL};
