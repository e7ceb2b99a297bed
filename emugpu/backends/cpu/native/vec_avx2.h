/* The vector operations of isa.h, for AVX2 with FMA and F16C. */
#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma,f16c")))
#define LANES 8
#include "isa.h"

#define MM(name) _mm256_##name
typedef __m256 vec;
typedef __m256d dvec;
typedef __m256i raw_ivec;
#include "x86.h"

INLINE vec vec_load(const emu_word *from) { return _mm256_loadu_ps((const float *)from); }
INLINE void vec_store(emu_word *to, vec words) { _mm256_storeu_ps((float *)to, words); }
INLINE vec vec_broadcast(float word) { return _mm256_set1_ps(word); }

INLINE vec vec_widen(const void *from, const int type, const int as_integers) {
    vec words = widen_eight(from, type);
    return emu_is_integer(type) && !as_integers ? _mm256_cvtepi32_ps((__m256i)words) : words;
}

INLINE void vec_widen_square(vec square[LANES], const char *from, ptrdiff_t step, const int type,
                             const int as_integers) {
    UNROLL for (int l = 0; l < 4; l++) {
        const char *low = from + l * step, *high = low + 4 * step;
        if (type == EMU_f32) {
            square[l] = _mm256_loadu2_m128((const float *)high, (const float *)low);
            square[4 + l] = _mm256_loadu2_m128((const float *)high + 4, (const float *)low + 4);
        } else {
            vec first = vec_widen(low, type, as_integers);
            vec second = vec_widen(high, type, as_integers);
            square[l] = _mm256_permute2f128_ps(first, second, 0x20);
            square[4 + l] = _mm256_permute2f128_ps(first, second, 0x31);
        }
    }
    TRANSPOSE_FOURS(_mm256, square);
    TRANSPOSE_FOURS(_mm256, square + 4);
}

INLINE void vec_four_words_of(vec words[4], const char *from, ptrdiff_t step, ptrdiff_t pitch,
                              const int width) {
    UNROLL for (int l = 0; l < 4; l++)
        words[l] = _mm256_loadu2_m128((const float *)lane_address(from, step, pitch, width, l + 4),
                                      (const float *)lane_address(from, step, pitch, width, l));
    TRANSPOSE_FOURS(_mm256, words);
}

INLINE vec vec_quads(const char *from, ptrdiff_t pitch, const int width) {
    return _mm256_loadu2_m128((const float *)lane_address(from, 4, pitch, width, 4),
                              (const float *)from);
}

INLINE vec vec_fold(vec x, vec y, const int distance) {
    if (distance == 4)
        return _mm256_permute2f128_ps(x, y, 0x20) + _mm256_permute2f128_ps(x, y, 0x31);
    vec mixed = distance == 2 ? _mm256_shuffle_ps(x, y, 0x44) + _mm256_shuffle_ps(x, y, 0xEE)
                              : _mm256_shuffle_ps(x, y, 0x88) + _mm256_shuffle_ps(x, y, 0xDD);
    return (vec)_mm256_permute4x64_pd((dvec)mixed, 0xD8);
}

INLINE uvec vec_nibbles(const char *from) {
    return (uvec)vec_broadcast(*(const emu_word *)from) >> (uvec){0, 4, 8, 12, 16, 20, 24, 28};
}

INLINE uvec high_halves(uvec x, uvec y) {
    return (uvec)_mm256_blend_epi16((__m256i)(x >> 16), (__m256i)y, 0xAA);
}

INLINE int any(ivec mask) { return _mm256_movemask_ps((vec)mask); }
INLINE dvec load_f64(const emu_word *from) {
    return _mm256_cvtps_pd(_mm_loadu_ps((const float *)from));
}
INLINE void store_f32(emu_word *to, dvec x) { _mm_storeu_ps((float *)to, _mm256_cvtpd_ps(x)); }
INLINE dvec truncate_f64(dvec x) {
    return _mm256_round_pd(x, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC);
}
INLINE dvec nearest_f64(dvec x) { return _mm256_round_pd(x, _MM_FROUND_NO_EXC); }

INLINE vec vec_floor(vec x) { return _mm256_floor_ps(x); }
INLINE vec max_magnitude(vec size, vec x) { return (vec)max_u32((uvec)size, (uvec)x & ~EMU_SIGN); }

INLINE __m256i widen_half(ivec x, const int upper) {
    return _mm256_cvtepu32_epi64(upper ? _mm256_extracti128_si256((__m256i)x, 1)
                                       : _mm256_castsi256_si128((__m256i)x));
}

TARGET static inline vec madd_f32(vec a, vec b, vec sum) { return _mm256_fmadd_ps(a, b, sum); }

/* An FMA rounded once to f16, by way of round-to-odd in f32. The CPU must be rounding down. The
 * negated FMA then gives the upper neighbour of the exact sum. Of the two neighbours, the odd one
 * converts to the same f16 as the exact sum. */
TARGET static inline vec madd_f16(vec a, vec b, vec sum) {
    vec below = _mm256_fmadd_ps(a, b, sum);
    __m256i negated = (__m256i)_mm256_fnmsub_ps(a, b, sum);
    vec above = (vec)_mm256_xor_si256(negated, _mm256_set1_epi32(INT32_MIN));
    vec odd = _mm256_blendv_ps(above, below, (vec)_mm256_slli_epi32((__m256i)below, 31));
    return vec_round_f16(odd);
}

TARGET static inline vec madd_s32(vec a, vec b, vec sum) {
    return (vec)_mm256_add_epi32((__m256i)sum, _mm256_mullo_epi32((__m256i)a, (__m256i)b));
}

TARGET static inline vec madd_s16x2(vec a, vec b, vec sum) {
    return (vec)_mm256_add_epi32((__m256i)sum, _mm256_madd_epi16((__m256i)a, (__m256i)b));
}

/* Every CPU with AVX2 and FMA has F16C. */
static inline int usable(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}
