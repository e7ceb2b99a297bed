/* The kernels of pairs.h for AVX-512, with a first pass of FMAs or of bf16 dot products. */
#ifdef __x86_64__
#include "vec_avx512.h"

#include "pairs.h"

/* Each lane takes the word of one of a panel's lines. */
INLINE uvec select_lines(const emu_word *words, uvec lines) {
    return (uvec)_mm512_permutex2var_ps(vec_load(words), (__m512i)lines, vec_load(words + LANES));
}

/* Load from 1 to 2 * LANES values of 16 bits, and read nothing past them. The rest are zeros. */
INLINE uvec load_first(const char *from, ptrdiff_t count) {
    return (uvec)_mm512_maskz_loadu_epi16(~0u >> (2 * LANES - count), from);
}

INLINE void transpose(vec square[LANES]) {
    UNROLL for (int l = 0; l < LANES; l += 4) TRANSPOSE_FOURS(_mm512, square + l);
    UNROLL for (int distance = 4; distance < LANES; distance *= 2)
        UNROLL for (int pair = 0; pair < LANES / 2; pair++) {
            const int l = 2 * pair - pair % distance;
            const vec x = square[l], y = square[l + distance];
            square[l] = _mm512_shuffle_f32x4(x, y, 0x88);
            square[l + distance] = _mm512_shuffle_f32x4(x, y, 0xDD);
        }
}

INLINE void widen_f16_pairs(uvec pairs, vec *first, vec *second) {
    *first = _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)pairs));
    *second = _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)(pairs >> 16)));
}

/* A bit for each lane in which `changed` has a high half, or x or y is NaN. */
INLINE uint64_t differ_or_nan(uvec changed, vec x, vec y) {
    return _mm512_test_epi32_mask((__m512i)changed, _mm512_set1_epi32(~0xFFFF)) |
           _mm512_cmp_ps_mask(x, y, _CMP_UNORD_Q);
}

#include "pair_instruction.h"
#include "pair_lines.h"

#include "pair_gemv.h"
#include "pair_packing.h"
#include "rounding_test.h"

/* Two FMAs, one after the other, which round to nearest. It flushes subnormals, but none arises. */
TARGET static inline vec madd_bf16x2(vec a, vec b, vec sum) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

KERNEL void enclose_bf16(const emu_pair_block *block, emu_word *ends) {
    if (block->unit->terms == 16) enclose_with(block, ends, madd_bf16x2, 2, 16);
    else enclose_with(block, ends, madd_bf16x2, 2, 8);
}

const emu_pair_kernels emu_pairs_avx512 = {
    .most_open_percent = 28, .enclose = enclose, SHARED_PAIR_KERNELS,
};
const emu_pair_kernels emu_pairs_avx512_bf16 = {
    .most_open_percent = 35, .enclose = enclose_bf16, SHARED_PAIR_KERNELS,
};
#endif
