/* Micro-ops for AVX2 with FMA and F16C. */
#ifdef __x86_64__
#define TILE_VECTORS 2
#include "vec_avx2.h"

#include "micro_ops.h"

INLINE void store_f16(uint8_t *to, vec x) {
    _mm_storeu_si128((__m128i *)to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

/* The low and the high f16 of each word. */
INLINE void split_f16(uvec words, vec halves[2]) {
    const __m128i order = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
    const __m256i grouped = _mm256_shuffle_epi8((__m256i)words, _mm256_set_m128i(order, order));
    const __m128i low = _mm256_castsi256_si128(grouped),
                  high = _mm256_extracti128_si256(grouped, 1);
    halves[0] = _mm256_cvtph_ps(_mm_unpacklo_epi64(low, high));
    halves[1] = _mm256_cvtph_ps(_mm_unpackhi_epi64(low, high));
}

#include "dpas_kernel.h"

#define TABLE xe_avx2_table
#include "micro_kernels.h"

const xe_isa xe_avx2 = {"avx2", usable, &xe_avx2_table, dpas};
#endif
