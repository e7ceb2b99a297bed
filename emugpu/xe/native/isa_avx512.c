/* DPAS for AVX-512. The other micro-ops are AVX2's, since many operands are only 32 bytes. */
#ifdef __x86_64__
#define TILE_VECTORS 1
#include "vec_avx512.h"

#include "micro_ops.h"

/* The low and the high f16 of each word. */
INLINE void split_f16(uvec words, vec halves[2]) {
    halves[0] = _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)words));
    halves[1] = _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)(words >> 16)));
}

#include "dpas_kernel.h"

const xe_isa xe_avx512 = {"avx512", usable, &xe_avx2_table, dpas};
#endif
