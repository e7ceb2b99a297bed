/* What the AVX2 and AVX-512 files share. */

/* Eight elements as words: floats become f32, and integers s32. */
INLINE __m256 widen_eight(const void *from, const int type) {
    switch (type) {
    case EMU_F16: return _mm256_cvtph_ps(_mm_loadu_si128(from));
    case EMU_BF16:
        return (__m256)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(from)), 16);
    case EMU_S8: return (__m256)_mm256_cvtepi8_epi32(_mm_loadu_si64(from));
    case EMU_U8: return (__m256)_mm256_cvtepu8_epi32(_mm_loadu_si64(from));
    default: return _mm256_loadu_ps(from);
    }
}

/* Transpose each 4x4 square that four vectors hold side by side. `mm` is the intrinsics' prefix. */
#define TRANSPOSE_FOURS(mm, v)                                                                \
    do {                                                                                      \
        vec low01 = mm##_unpacklo_ps((v)[0], (v)[1]), high01 = mm##_unpackhi_ps((v)[0], (v)[1]); \
        vec low23 = mm##_unpacklo_ps((v)[2], (v)[3]), high23 = mm##_unpackhi_ps((v)[2], (v)[3]); \
        (v)[0] = mm##_shuffle_ps(low01, low23, 0x44);                                         \
        (v)[1] = mm##_shuffle_ps(low01, low23, 0xEE);                                         \
        (v)[2] = mm##_shuffle_ps(high01, high23, 0x44);                                       \
        (v)[3] = mm##_shuffle_ps(high01, high23, 0xEE);                                       \
    } while (0)
