/* The vector operations of isa.h, for AVX-512. */
#include <immintrin.h>

#define FEATURES "avx512f,avx512bw,avx512dq,avx512vl,fma,f16c"
#define TARGET __attribute__((target(FEATURES)))
#define TARGET_VNNI __attribute__((target(FEATURES ",avx512vnni")))
#define LANES 16
#include "isa.h"

#define MM(name) _mm512_##name
typedef __m512 vec;
typedef __m512d dvec;
typedef __m512i raw_ivec;
#include "x86.h"

INLINE vec vec_load(const emu_word *from) { return _mm512_loadu_ps(from); }
INLINE void vec_store(emu_word *to, vec words) { _mm512_storeu_ps(to, words); }
INLINE vec vec_broadcast(float word) { return _mm512_set1_ps(word); }

INLINE vec as_floats(vec widened, const int type, const int as_integers) {
    return emu_is_integer(type) && !as_integers ? _mm512_cvtepi32_ps((__m512i)widened) : widened;
}

INLINE vec vec_widen(const void *from, const int type, const int as_integers) {
    vec words =
        type == EMU_f16    ? _mm512_cvtph_ps(_mm256_loadu_si256(from))
        : type == EMU_bf16 ? (vec)_mm512_slli_epi32(
                                 _mm512_cvtepu16_epi32(_mm256_loadu_si256(from)), 16)
        : type == EMU_s8   ? (vec)_mm512_cvtepi8_epi32(_mm_loadu_si128(from))
        : type == EMU_u8   ? (vec)_mm512_cvtepu8_epi32(_mm_loadu_si128(from))
                           : vec_load(from);
    return as_floats(words, type, as_integers);
}

/* Loading halves of two columns into one vector does a quarter of the transposition for free. */
INLINE void vec_widen_square(vec square[LANES], const char *from, ptrdiff_t step, const int type,
                             const int as_integers) {
    UNROLL for (int half = 0; half < 2; half++) {
        vec mixed[8];
        UNROLL for (int l = 0; l < 8; l++) {
            const char *first = from + (l % 4 + l / 4 * 8) * step + 8 * half * emu_itemsize(type);
            vec low = _mm512_castps256_ps512(widen_eight(first, type));
            vec both = _mm512_insertf32x8(low, widen_eight(first + 4 * step, type), 1);
            mixed[l] = as_floats(both, type, as_integers);
        }
        TRANSPOSE_FOURS(_mm512, mixed);
        TRANSPOSE_FOURS(_mm512, mixed + 4);
        UNROLL for (int l = 0; l < 4; l++) {
            square[8 * half + l] = _mm512_shuffle_f32x4(mixed[l], mixed[4 + l], 0x88);
            square[8 * half + 4 + l] = _mm512_shuffle_f32x4(mixed[l], mixed[4 + l], 0xDD);
        }
    }
}

/* Four words from the address of `lane`, and of every fourth lane after it. */
INLINE vec load_quads(const char *from, ptrdiff_t step, ptrdiff_t pitch, int width, int lane) {
    __m128 quads[4];
    UNROLL for (int q = 0; q < 4; q++, lane += 4)
        quads[q] = _mm_loadu_ps((const float *)lane_address(from, step, pitch, width, lane));
    vec low = _mm512_insertf32x4(_mm512_castps128_ps512(quads[0]), quads[1], 1);
    return _mm512_insertf32x4(_mm512_insertf32x4(low, quads[2], 2), quads[3], 3);
}

INLINE void vec_four_words_of(vec words[4], const char *from, ptrdiff_t step, ptrdiff_t pitch,
                              const int width) {
    UNROLL for (int l = 0; l < 4; l++) words[l] = load_quads(from, step, pitch, width, l);
    TRANSPOSE_FOURS(_mm512, words);
}

INLINE vec vec_quads(const char *from, ptrdiff_t pitch, const int width) {
    return load_quads(from, 4, pitch, width, 0);
}

INLINE vec vec_fold(vec x, vec y, const int distance) {
    ivec first;
    UNROLL for (int l = 0; l < LANES; l++) first[l] = 2 * l - l % distance;
    return _mm512_permutex2var_ps(x, (__m512i)first, y) +
           _mm512_permutex2var_ps(x, (__m512i)(first + distance), y);
}

INLINE uvec vec_nibbles(const char *from) {
    const emu_word *words = (const emu_word *)from;
    vec both = _mm512_mask_blend_ps(0xFF00, vec_broadcast(words[0]), vec_broadcast(words[1]));
    return (uvec)both >> (uvec){0, 4, 8, 12, 16, 20, 24, 28, 0, 4, 8, 12, 16, 20, 24, 28};
}

INLINE uvec high_halves(uvec x, uvec y) { return x >> 16 | (y & 0xFFFF0000u); }
INLINE int any(ivec mask) { return _mm512_movepi32_mask((__m512i)mask); }
INLINE dvec load_f64(const emu_word *from) {
    return _mm512_cvtps_pd(_mm256_loadu_ps((const float *)from));
}
INLINE void store_f32(emu_word *to, dvec x) { _mm256_storeu_ps((float *)to, _mm512_cvtpd_ps(x)); }
INLINE dvec truncate_f64(dvec x) {
    return _mm512_roundscale_pd(x, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC);
}
INLINE dvec nearest_f64(dvec x) { return _mm512_roundscale_pd(x, _MM_FROUND_NO_EXC); }

INLINE vec vec_floor(vec x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}
INLINE vec max_magnitude(vec size, vec x) { return _mm512_range_ps(size, x, 0xB); }

INLINE __m512i widen_half(ivec x, const int upper) {
    return _mm512_cvtepu32_epi64(upper ? _mm512_extracti64x4_epi64((__m512i)x, 1)
                                       : _mm512_castsi512_si256((__m512i)x));
}

TARGET static inline vec madd_f32(vec a, vec b, vec sum) { return _mm512_fmadd_ps(a, b, sum); }

/* An FMA rounded once to f16, by way of round-to-odd: of the exact sum's two f32 neighbours, the
 * odd one converts to the same f16 as the exact sum. */
TARGET static inline vec madd_f16(vec a, vec b, vec sum) {
    vec below = _mm512_fmadd_round_ps(a, b, sum, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    vec above = _mm512_fmadd_round_ps(a, b, sum, _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC);
    __mmask16 below_is_odd = _mm512_test_epi32_mask((__m512i)below, _mm512_set1_epi32(1));
    vec odd = _mm512_mask_blend_ps(below_is_odd, above, below);
    return vec_round_f16(odd);
}

TARGET static inline vec madd_s32(vec a, vec b, vec sum) {
    return (vec)_mm512_add_epi32((__m512i)sum, _mm512_mullo_epi32((__m512i)a, (__m512i)b));
}

TARGET static inline vec madd_s16x2(vec a, vec b, vec sum) {
    return (vec)_mm512_add_epi32((__m512i)sum, _mm512_madd_epi16((__m512i)a, (__m512i)b));
}

/* Inline assembly, since with the intrinsic GCC copies each sum to another register and back. */
TARGET_VNNI static inline vec madd_s16x2_vnni(vec a, vec b, vec sum) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

static inline int usable(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}
