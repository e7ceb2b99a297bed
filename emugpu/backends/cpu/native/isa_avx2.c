/* Kernels for AVX2 with FMA and F16C: a register tile of 6 rows by 16 lanes. */
#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma,f16c")))
#define LANES 8
#define TILE_VECTORS 2
#include "isa.h"
#include "x86.h"

typedef __m256 vec;

INLINE vec vec_load(const emu_word *from) { return _mm256_loadu_ps((const float *)from); }
INLINE void vec_store(emu_word *to, vec words) { _mm256_storeu_ps((float *)to, words); }
INLINE vec vec_broadcast(float word) { return _mm256_set1_ps(word); }

INLINE vec vec_widen(const void *from, const int type, const int as_integers) {
    vec words = widen_eight(from, type);
    return type >= EMU_S32 && !as_integers ? _mm256_cvtepi32_ps((__m256i)words) : words;
}

INLINE void vec_widen_square(vec square[LANES], const char *from, ptrdiff_t step, const int type,
                             const int as_integers) {
    UNROLL for (int l = 0; l < 4; l++) {
        const char *low = from + l * step, *high = low + 4 * step;
        if (type == EMU_F32) {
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

TARGET static inline vec term_f32(vec a, vec b, vec sum) { return _mm256_fmadd_ps(a, b, sum); }

/* Runs while the CPU rounds down. Rounding the negated sum down rounds the sum up, and of the
 * two neighbours the odd one converts to f16 just as the exact sum would. */
TARGET static inline vec term_f16(vec a, vec b, vec sum) {
    vec below = _mm256_fmadd_ps(a, b, sum);
    __m256i negated = (__m256i)_mm256_fnmsub_ps(a, b, sum);
    vec above = (vec)_mm256_xor_si256(negated, _mm256_set1_epi32(INT32_MIN));
    vec odd = _mm256_blendv_ps(above, below, (vec)_mm256_slli_epi32((__m256i)below, 31));
    return _mm256_cvtph_ps(_mm256_cvtps_ph(odd, _MM_FROUND_TO_NEAREST_INT));
}

TARGET static inline vec term_s32(vec a, vec b, vec sum) {
    return (vec)_mm256_add_epi32((__m256i)sum, _mm256_mullo_epi32((__m256i)a, (__m256i)b));
}

TARGET static inline vec term_pairs(vec a, vec b, vec sum) {
    return (vec)_mm256_add_epi32((__m256i)sum, _mm256_madd_epi16((__m256i)a, (__m256i)b));
}

#include "apply.h"
#include "multiply.h"
#include "multiply_transposed.h"
#include "transfer.h"

static void multiply_f16_rounding_down(const emu_strip *strip) {
    const unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | _MM_ROUND_DOWN);
    multiply_f16(strip);
    _mm_setcsr(mode);
}

/* Every CPU with AVX2 and FMA has F16C. */
static int usable(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

const emu_kernels emu_avx2 = {
    .name = "avx2",
    .usable = usable,
    .multiply = {multiply_f32, multiply_f16_rounding_down, multiply_s32, multiply_pairs},
    BLOCK_KERNELS,
};
#endif
