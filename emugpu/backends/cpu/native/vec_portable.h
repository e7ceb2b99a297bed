/* The vector operations of isa.h, for any CPU. It has none of those in f64. */
#define TARGET
#ifdef __AVX2__ /* when built for the host */
#define LANES 8
#else
#define LANES 4
#endif
#include "isa.h"

typedef float vec __attribute__((vector_size(4 * LANES)));

INLINE vec vec_load(const emu_word *from) {
    vec words;
    memcpy(&words, from, sizeof words);
    return words;
}

INLINE void vec_store(emu_word *to, vec words) { memcpy(to, &words, sizeof words); }
INLINE vec vec_broadcast(float word) { return (vec)((uvec){0} + emu_bits(word)); }

INLINE vec widen_strided(const char *from, ptrdiff_t step, const int type, const int as_integers) {
    vec words;
    UNROLL for (int l = 0; l < LANES; l++) words[l] = widen(from + l * step, type, 0, as_integers);
    return words;
}

INLINE vec vec_widen(const char *from, const int type, const int as_integers) {
    return widen_strided(from, emu_itemsize(type), type, as_integers);
}

INLINE void vec_widen_square(vec square[LANES], const char *from, ptrdiff_t step, const int type,
                             const int as_integers) {
    UNROLL for (int i = 0; i < LANES; i++)
        square[i] = widen_strided(from + i * emu_itemsize(type), step, type, as_integers);
}

INLINE void vec_four_words_of(vec words[4], const char *from, ptrdiff_t step, ptrdiff_t pitch,
                              const int width) {
    UNROLL for (int w = 0; w < 4; w++) {
        vec word = {0};
        UNROLL for (int l = 0; l < LANES; l++)
            word[l] = ((const emu_word *)lane_address(from, step, pitch, width, l))[w];
        words[w] = word;
    }
}

INLINE vec vec_quads(const char *from, ptrdiff_t pitch, const int width) {
    vec words = {0};
    UNROLL for (int l = 0; l < LANES; l++)
        words[l] = *(const emu_word *)lane_address(from, 4, pitch, width, l);
    return words;
}

INLINE vec vec_fold(vec x, vec y, const int distance) {
    vec sums = {0};
    UNROLL for (int l = 0; l < LANES / 2; l++) {
        const int first = 2 * l - l % distance;
        sums[l] = x[first] + x[first + distance];
        sums[LANES / 2 + l] = y[first] + y[first + distance];
    }
    return sums;
}

INLINE uvec vec_nibbles(const char *from) {
    uvec values;
    UNROLL for (int l = 0; l < LANES; l++) values[l] = (uint8_t)from[l / 2] >> l % 2 * 4;
    return values;
}

#define KEEP_IN_REGISTER(vector)

INLINE int any(ivec mask) { return memcmp(&mask, &(ivec){0}, sizeof mask) != 0; }
INLINE vec vec_from_integers(ivec x) { return __builtin_convertvector(x, vec); }

INLINE vec vec_round_f16(vec x) {
    for (int l = 0; l < LANES; l++) x[l] = emu_round_f16(x[l]);
    return x;
}

static inline vec madd_f32(vec a, vec b, vec sum) {
    vec result;
    UNROLL for (int l = 0; l < LANES; l++) result[l] = emu_fma(a[l], b[l], sum[l]);
    return result;
}

static inline vec madd_f16(vec a, vec b, vec sum) {
    for (int l = 0; l < LANES; l++) sum[l] = emu_fma_to_f16(a[l], b[l], sum[l]);
    return sum;
}

static inline vec madd_f16_inputs(vec a, vec b, vec sum) {
    for (int l = 0; l < LANES; l++) sum[l] = emu_fma_f16(a[l], b[l], sum[l]);
    return sum;
}

static inline vec madd_s32(vec a, vec b, vec sum) {
    return (vec)((uvec)sum + (uvec)a * (uvec)b);
}

static inline int usable(void) { return 1; }
