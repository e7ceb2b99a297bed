/* Micro-ops for AVX-512. Those that would not fill a vector are AVX2's. */
#ifdef __x86_64__
#define TILE_VECTORS 1
#include "vec_avx512.h"

#include "micro_ops.h"

INLINE void store_f16(uint8_t *to, vec x) {
    _mm256_storeu_si256((__m256i *)to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

#define fma_f16 madd_f16

#define LANE_MASK(Vector, bits)                                          \
    (Vector)(sizeof((Vector){0}[0]) == 2   ? _mm512_movm_epi16(bits)     \
             : sizeof((Vector){0}[0]) == 4 ? _mm512_movm_epi32(bits)     \
                                           : _mm512_movm_epi64(bits))

/* The low and the high f16 of each word. */
INLINE void split_f16(uvec words, vec halves[2]) {
    halves[0] = _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)words));
    halves[1] = _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)(words >> 16)));
}

/* Store what `add_and_round` gives. Of the exact sum's two neighbours in f64, the odd one rounds to
 * f32 as the sum would. A zero sum has no odd neighbour, and gets the upper one, which is +0. */
INLINE void store_sum(emu_word *to, dvec sum, dvec total, dvec offset) {
    const dvec products = _mm512_sub_round_pd(total, offset, _MM_FROUND_NO_EXC);
    dvec below = _mm512_add_round_pd(sum, products, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    dvec above = _mm512_add_round_pd(sum, products, _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC);
    const __mmask8 is_odd = _mm512_test_epi64_mask((__m512i)below, _mm512_set1_epi64(1));
    const dvec odd = _mm512_mask_blend_pd(is_odd, above, below);
    _mm256_storeu_ps((float *)to, _mm512_cvt_roundpd_ps(odd, _MM_FROUND_NO_EXC));
}

/* The instruction multiplies unsigned bytes by signed ones. `a` has the type that `b` has not. */
TARGET_VNNI EMU_INLINE __m512i add_dots(__m512i sum, __m512i a, __m512i b, const int is_b_signed) {
    return is_b_signed ? _mm512_dpbusd_epi32(sum, a, b) : _mm512_dpbusd_epi32(sum, b, a);
}

/* If src2 has src1's type, its top bits are flipped, and the sums start without what that adds. */
TARGET_VNNI EMU_INLINE void multiply_quads(xe_micro_op op, uint8_t *registers,
                                           const int is_b_signed, const int rows) {
    const int flips = !(op.src[3] & XE_DPAS_SIGNED_SRC2) == !is_b_signed;
    const __m512i flip = _mm512_set1_epi8(flips ? -128 : 0);
    _Alignas(64) int32_t a[8 * 8];
    __m512i b[8], excess[2] = {0};
    for (int at = 0; at < 8 * op.detail; at += LANES)
        _mm512_store_si512(a + at, _mm512_loadu_si512(registers + op.src[2] + 4 * at) ^ flip);
    UNROLL for (int j = 0; j < 8; j++) {
        b[j] = _mm512_loadu_si512(registers + op.src[1] + 64 * j);
        excess[j % 2] = add_dots(excess[j % 2], flip, b[j], is_b_signed);
    }
    __asm__("" : "+m"(a)); /* or GCC extracts its words with shuffles */
    /* Eight rows take turns, which hides the instruction's latency. */
    for (int first = 0; first < op.detail; first += rows) {
        __m512i sums[8];
        UNROLL for (int r = 0; r < rows; r++)
            sums[r] = op.src[3] & XE_DPAS_FROM_ZERO
                          ? _mm512_setzero_si512()
                          : _mm512_loadu_si512(registers + op.src[0] + 64 * (first + r));
        UNROLL for (int j = 0; j < 8; j++)
            UNROLL for (int r = 0; r < rows; r++) {
                const __m512i quad = _mm512_set1_epi32(a[8 * (first + r) + j]);
                sums[r] = add_dots(sums[r], quad, b[j], is_b_signed);
                __asm__ volatile("" : "+v"(sums[r]));
            }
        UNROLL for (int r = 0; r < rows; r++)
            _mm512_storeu_si512(registers + op.dst + 64 * (first + r),
                                _mm512_sub_epi32(sums[r], _mm512_add_epi32(excess[0], excess[1])));
    }
}

TARGET_VNNI static void multiply_bytes_vnni(const xe_micro_op *op, xe_thread *thread) {
    const int is_b_signed = op->src[3] & XE_DPAS_SIGNED_SRC1;
    if (op->detail == 8 && is_b_signed) multiply_quads(*op, thread->registers, 1, 8);
    else if (op->detail == 8) multiply_quads(*op, thread->registers, 0, 8);
    else if (is_b_signed) multiply_quads(*op, thread->registers, 1, 1);
    else multiply_quads(*op, thread->registers, 0, 1);
}

#define HAS_VNNI __builtin_cpu_supports("avx512vnni")
#include "dpas_kernel.h"

#define TABLE xe_avx512_table
#include "micro_kernels.h"

const xe_isa xe_avx512 = {"avx512", usable, &xe_avx2_table, dpas, &xe_avx512_table};
#endif
