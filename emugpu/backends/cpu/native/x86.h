/* What the AVX2 and AVX-512 files share. */

/* Load eight elements as words: floats become f32, and integers become s32. */
INLINE __m256 widen_eight(const void *from, const int type) {
    switch (type) {
    case EMU_f16: return _mm256_cvtph_ps(_mm_loadu_si128(from));
    case EMU_bf16:
        return (__m256)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(from)), 16);
    case EMU_s8: return (__m256)_mm256_cvtepi8_epi32(_mm_loadu_si64(from));
    case EMU_u8: return (__m256)_mm256_cvtepu8_epi32(_mm_loadu_si64(from));
    default: return _mm256_loadu_ps(from);
    }
}

#define KEEP_IN_REGISTER(vector) __asm__("" : "+v"(vector))

/* Operations that are one intrinsic at either width. MM(name) is that intrinsic. */
#define OF_INTEGERS(type, name, intrinsic) \
    INLINE type name(type x, type y) { return (type)MM(intrinsic)((raw_ivec)x, (raw_ivec)y); }
OF_INTEGERS(ivec, max_s8, max_epi8)
OF_INTEGERS(uvec, max_u8, max_epu8)
OF_INTEGERS(ivec, add_saturated_s8, adds_epi8)
OF_INTEGERS(ivec, max_s16, max_epi16)
OF_INTEGERS(uvec, max_u16, max_epu16)
OF_INTEGERS(uvec, min_u16, min_epu16)
OF_INTEGERS(ivec, max_s32, max_epi32)
OF_INTEGERS(uvec, max_u32, max_epu32)
OF_INTEGERS(uvec, min_u32, min_epu32)
INLINE vec vec_from_integers(ivec x) { return MM(cvtepi32_ps)((raw_ivec)x); }
INLINE ivec vec_truncate(vec x) { return (ivec)MM(cvttps_epi32)(x); }
INLINE vec vec_round_f16(vec x) { return MM(cvtph_ps)(MM(cvtps_ph)(x, _MM_FROUND_TO_NEAREST_INT)); }
INLINE dvec broadcast_f64(double x) { return MM(set1_pd)(x); }
INLINE dvec fma_f64(dvec a, dvec b, dvec sum) { return MM(fmadd_pd)(a, b, sum); }
INLINE dvec max_f64(dvec x, dvec y) { return MM(max_pd)(x, y); }
INLINE dvec min_f64(dvec x, dvec y) { return MM(min_pd)(x, y); }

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
