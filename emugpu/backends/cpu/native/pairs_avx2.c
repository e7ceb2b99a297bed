/* The kernels of pairs.h for AVX2. */
#ifdef __x86_64__
#include "vec_avx2.h"

#include "pairs.h"

/* Each lane takes the word of one of a panel's lines. */
INLINE uvec select_lines(const emu_word *words, uvec lines) {
    vec low = _mm256_permutevar8x32_ps(vec_load(words), (__m256i)lines);
    vec high = _mm256_permutevar8x32_ps(vec_load(words + LANES), (__m256i)lines);
    return (uvec)_mm256_blendv_ps(low, high, (vec)(lines << 28));
}

/* Load from 1 to 2 * LANES values of 16 bits, and read nothing past them. The rest are zeros. */
INLINE uvec load_first(const char *from, ptrdiff_t count) {
    const ivec left = (int32_t)count - (ivec){0, 2, 4, 6, 8, 10, 12, 14};
    uint16_t last;
    memcpy(&last, from + 2 * (count - 1), 2);
    return (uvec)_mm256_maskload_ps((const float *)from, (__m256i)(left > 1)) |
           ((uvec)(left == 1) & last);
}

INLINE void transpose(vec square[LANES]) {
    UNROLL for (int l = 0; l < LANES; l += 4) TRANSPOSE_FOURS(_mm256, square + l);
    UNROLL for (int l = 0; l < 4; l++) {
        const vec x = square[l], y = square[l + 4];
        square[l] = _mm256_permute2f128_ps(x, y, 0x20);
        square[l + 4] = _mm256_permute2f128_ps(x, y, 0x31);
    }
}

INLINE void widen_f16_pairs(uvec pairs, vec *first, vec *second) {
    __m256i sorted = _mm256_packus_epi32((__m256i)(pairs & 0xFFFFu), (__m256i)(pairs >> 16));
    sorted = _mm256_permute4x64_epi64(sorted, 0xD8);
    *first = _mm256_cvtph_ps(_mm256_castsi256_si128(sorted));
    *second = _mm256_cvtph_ps(_mm256_extracti128_si256(sorted, 1));
}

/* A bit for each lane in which `changed` has a high half, or x or y is NaN. */
INLINE uint64_t differ_or_nan(uvec changed, vec x, vec y) {
    return (uint64_t)any(((ivec)(changed >> 16) > 0) | (ivec)_mm256_cmp_ps(x, y, _CMP_UNORD_Q));
}

#include "pair_instruction.h"
#include "pair_lines.h"

#include "pair_gemv.h"
#include "pair_packing.h"
#include "rounding_test.h"

const emu_pair_kernels emu_pairs_avx2 = {
    .most_open_percent = 25, .enclose = enclose, SHARED_PAIR_KERNELS,
};
#endif
