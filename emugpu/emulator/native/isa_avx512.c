/* Kernels for AVX-512, with and without VNNI: a register tile of 6 rows by 64 lanes. */
#ifdef __x86_64__
#include <immintrin.h>

#define FEATURES "avx512f,avx512bw,avx512dq,avx512vl,fma,f16c"
#define TARGET __attribute__((target(FEATURES)))
#define TARGET_VNNI __attribute__((target(FEATURES ",avx512vnni")))
#define LANES 16
#define TILE_VECTORS 4
#define HAS_VEC_WIDEN
#include "isa.h"

typedef __m512 vec;

INLINE vec vec_load(const emu_word *from) { return _mm512_loadu_ps(from); }
INLINE void vec_store(emu_word *to, vec words) { _mm512_storeu_ps(to, words); }
INLINE vec vec_broadcast(float word) { return _mm512_set1_ps(word); }
INLINE vec vec_from_s32(vec bits) { return _mm512_cvtepi32_ps((__m512i)bits); }

INLINE vec vec_widen(const void *from, const int type) {
    switch (type) {
    case EMU_F16: return _mm512_cvtph_ps(_mm256_loadu_si256(from));
    case EMU_BF16: return (vec)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)), 16);
    case EMU_S8: return (vec)_mm512_cvtepi8_epi32(_mm_loadu_si128(from));
    case EMU_U8: return (vec)_mm512_cvtepu8_epi32(_mm_loadu_si128(from));
    default: return vec_load(from);
    }
}

/* Four perfect shuffles of the 256 words rotate their 8-bit index by half. */
INLINE void vec_transpose(vec square[LANES]) {
    const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    UNROLL for (int pass = 0; pass < 4; pass++) {
        vec zipped[LANES];
        UNROLL for (int l = 0; l < LANES; l++)
            zipped[l] = _mm512_permutex2var_ps(square[l / 2], l % 2 ? high : low, square[l / 2 + 8]);
        UNROLL for (int l = 0; l < LANES; l++) square[l] = zipped[l];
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
