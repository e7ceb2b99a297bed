/* Kernels for AVX-512, with and without VNNI: a register tile of 6 rows by 64 lanes. */
#ifdef __x86_64__
#include <immintrin.h>

#define FEATURES "avx512f,avx512bw,avx512dq,avx512vl,fma,f16c"
#define TARGET __attribute__((target(FEATURES)))
#define TARGET_VNNI __attribute__((target(FEATURES ",avx512vnni")))
#define LANES 16
#define TILE_VECTORS 4
#include "isa.h"
#include "x86.h"

typedef __m512 vec;

INLINE vec vec_load(const emu_word *from) { return _mm512_loadu_ps(from); }
INLINE void vec_store(emu_word *to, vec words) { _mm512_storeu_ps(to, words); }
INLINE vec vec_broadcast(float word) { return _mm512_set1_ps(word); }

INLINE vec as_floats(vec widened, const int type, const int as_integers) {
    return type >= EMU_S32 && !as_integers ? _mm512_cvtepi32_ps((__m512i)widened) : widened;
}

INLINE vec vec_widen(const void *from, const int type, const int as_integers) {
    vec words =
        type == EMU_F16    ? _mm512_cvtph_ps(_mm256_loadu_si256(from))
        : type == EMU_BF16 ? (vec)_mm512_slli_epi32(
                                 _mm512_cvtepu16_epi32(_mm256_loadu_si256(from)), 16)
        : type == EMU_S8   ? (vec)_mm512_cvtepi8_epi32(_mm_loadu_si128(from))
        : type == EMU_U8   ? (vec)_mm512_cvtepu8_epi32(_mm_loadu_si128(from))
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

TARGET static inline vec term_f32(vec a, vec b, vec sum) { return _mm512_fmadd_ps(a, b, sum); }

/* Of the exact sum's two f32 neighbours, the odd one converts to f16 just as the sum would. */
TARGET static inline vec term_f16(vec a, vec b, vec sum) {
    vec below = _mm512_fmadd_round_ps(a, b, sum, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    vec above = _mm512_fmadd_round_ps(a, b, sum, _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC);
    __mmask16 below_is_odd = _mm512_test_epi32_mask((__m512i)below, _mm512_set1_epi32(1));
    vec odd = _mm512_mask_blend_ps(below_is_odd, above, below);
    return _mm512_cvtph_ps(_mm512_cvtps_ph(odd, _MM_FROUND_TO_NEAREST_INT));
}

TARGET static inline vec term_s32(vec a, vec b, vec sum) {
    return (vec)_mm512_add_epi32((__m512i)sum, _mm512_mullo_epi32((__m512i)a, (__m512i)b));
}

TARGET static inline vec term_pairs(vec a, vec b, vec sum) {
    return (vec)_mm512_add_epi32((__m512i)sum, _mm512_madd_epi16((__m512i)a, (__m512i)b));
}

/* With the intrinsic, GCC copies each sum to another register and back on every term. */
TARGET_VNNI static inline vec term_pairs_vnni(vec a, vec b, vec sum) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

#include "apply.h"
#include "multiply.h"
#include "multiply_transposed.h"
#include "transfer.h"

TARGET_VNNI static void multiply_pairs_vnni(const emu_strip *strip) {
    multiply_strip(strip, term_pairs_vnni);
}

static int usable(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

static int usable_vnni(void) { return usable() && __builtin_cpu_supports("avx512vnni"); }

const emu_kernels emu_avx512 = {
    .name = "avx512",
    .usable = usable,
    .multiply = {multiply_f32, multiply_f16, multiply_s32, multiply_pairs},
    BLOCK_KERNELS,
};

const emu_kernels emu_avx512_vnni = {
    .name = "avx512_vnni",
    .usable = usable_vnni,
    .multiply = {multiply_f32, multiply_f16, multiply_s32, multiply_pairs_vnni},
    BLOCK_KERNELS,
};
#endif
