/* The vector operations of isa.h, for 64-bit Arm. */
#include <arm_neon.h>

#define TARGET
#define LANES 4
#include "isa.h"

typedef float32x4_t vec;
typedef float64x2_t dvec;

#define KEEP_IN_REGISTER(vector) __asm__("" : "+w"(vector))

INLINE vec vec_load(const emu_word *from) { return (vec)vld1q_u8((const uint8_t *)from); }
INLINE void vec_store(emu_word *to, vec words) { vst1q_u8((uint8_t *)to, (uint8x16_t)words); }
INLINE vec vec_broadcast(float word) { return vdupq_n_f32(word); }
INLINE vec vec_from_integers(ivec x) { return vcvtq_f32_s32((int32x4_t)x); }
INLINE ivec vec_truncate(vec x) { return (ivec)vcvtq_s32_f32(x); }
INLINE vec vec_floor(vec x) { return vrndmq_f32(x); }
INLINE vec max_magnitude(vec size, vec x) { return vmaxq_f32(size, vabsq_f32(x)); }
INLINE vec vec_round_f16(vec x) { return vcvt_f32_f16(vcvt_f16_f32(x)); }

INLINE vec vec_widen(const char *from, const int type, const int as_integers) {
    if (type == EMU_f32) return vec_load((const emu_word *)from);
    if (type == EMU_f16) return vcvt_f32_f16((float16x4_t)vld1_u8((const uint8_t *)from));
    if (type == EMU_bf16) return (vec)vshll_n_u16((uint16x4_t)vld1_u8((const uint8_t *)from), 16);
    uint32x2_t bytes = vdup_n_u32(read_bits(from, 4, 0));
    ivec integers = type == EMU_s8 ? (ivec)vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)bytes)))
                                   : (ivec)vmovl_u16(vget_low_u16(vmovl_u8((uint8x8_t)bytes)));
    if (as_integers) return (vec)integers;
    return vec_from_integers(integers);
}

INLINE void transpose(vec square[4]) {
    dvec pairs[4];
    UNROLL for (int l = 0; l < 4; l += 2) {
        pairs[l] = (dvec)vtrn1q_f32(square[l], square[l + 1]);
        pairs[l + 1] = (dvec)vtrn2q_f32(square[l], square[l + 1]);
    }
    UNROLL for (int l = 0; l < 2; l++) {
        square[l] = (vec)vtrn1q_f64(pairs[l], pairs[l + 2]);
        square[l + 2] = (vec)vtrn2q_f64(pairs[l], pairs[l + 2]);
    }
}

INLINE void vec_widen_square(vec square[LANES], const char *from, ptrdiff_t step, const int type,
                             const int as_integers) {
    UNROLL for (int l = 0; l < 4; l++) square[l] = vec_widen(from + l * step, type, as_integers);
    transpose(square);
}

INLINE void vec_four_words_of(vec words[4], const char *from, ptrdiff_t step, ptrdiff_t pitch,
                              const int width) {
    UNROLL for (int l = 0; l < 4; l++)
        words[l] = vec_load((const emu_word *)lane_address(from, step, pitch, width, l));
    transpose(words);
}

INLINE vec vec_quads(const char *from, ptrdiff_t pitch, const int width) {
    return vec_load((const emu_word *)from);
}

INLINE vec vec_fold(vec x, vec y, const int distance) {
    if (distance == 1) return vpaddq_f32(x, y);
    return (vec)vtrn1q_f64((dvec)x, (dvec)y) + (vec)vtrn2q_f64((dvec)x, (dvec)y);
}

INLINE uvec vec_nibbles(const char *from) {
    return (uvec)vdupq_n_u32(read_bits(from, 2, 0)) >> (uvec){0, 4, 8, 12};
}

#define OF_INTEGERS(type, name, intrinsic, raw) \
    INLINE type name(type x, type y) { return (type)intrinsic((raw)x, (raw)y); }
OF_INTEGERS(ivec, max_s8, vmaxq_s8, int8x16_t)
OF_INTEGERS(uvec, max_u8, vmaxq_u8, uint8x16_t)
OF_INTEGERS(ivec, add_saturated_s8, vqaddq_s8, int8x16_t)
OF_INTEGERS(ivec, max_s16, vmaxq_s16, int16x8_t)
OF_INTEGERS(ivec, max_s32, vmaxq_s32, int32x4_t)
OF_INTEGERS(uvec, max_u32, vmaxq_u32, uint32x4_t)
OF_INTEGERS(uvec, min_u32, vminq_u32, uint32x4_t)
OF_INTEGERS(uvec, high_halves, vtrn2q_u16, uint16x8_t)
INLINE int any(ivec mask) { return vmaxvq_u32((uint32x4_t)mask) != 0; }

INLINE dvec load_f64(const emu_word *from) {
    return vcvt_f64_f32((float32x2_t)vld1_u8((const uint8_t *)from));
}
INLINE void store_f32(emu_word *to, dvec x) { vst1_u8((uint8_t *)to, (uint8x8_t)vcvt_f32_f64(x)); }
INLINE dvec broadcast_f64(double x) { return vdupq_n_f64(x); }
INLINE dvec fma_f64(dvec a, dvec b, dvec sum) { return vfmaq_f64(sum, a, b); }
INLINE dvec max_f64(dvec x, dvec y) { return vmaxq_f64(x, y); }
INLINE dvec min_f64(dvec x, dvec y) { return vminq_f64(x, y); }
INLINE dvec truncate_f64(dvec x) { return vrndq_f64(x); }
INLINE dvec nearest_f64(dvec x) { return vrndnq_f64(x); }

INLINE uint64x2_t widen_half(ivec x, const int upper) {
    return vmovl_u32(upper ? vget_high_u32((uint32x4_t)x) : vget_low_u32((uint32x4_t)x));
}

static inline vec madd_f32(vec a, vec b, vec sum) { return vfmaq_f32(sum, a, b); }
static inline vec madd_s32(vec a, vec b, vec sum) { return (vec)((uvec)sum + (uvec)a * (uvec)b); }

/* An FMA rounded once to f16, by way of round-to-odd as in isa_avx2.c. The CPU must be rounding
 * down. Its conversion to f16 would round down too, so that conversion is done by hand. */
static inline vec madd_f16(vec a, vec b, vec sum) {
    vec negative = -sum, below = vfmaq_f32(sum, a, b);
    KEEP_IN_REGISTER(negative);
    vec odd = vbslq_f32(vtstq_u32((uint32x4_t)below, vdupq_n_u32(1)), below,
                        -vfmsq_f32(negative, a, b));
    uvec binade = max_u32((uvec)odd & 0x7F800000u, (uvec)vec_broadcast(0x1p-14f));
    uvec last_place = min_u32(binade, (uvec)vec_broadcast(0x1p16f)) - (10u << 23);
    vec rounded = vrndnq_f32(odd * (vec)((254u << 23) - last_place)) * (vec)last_place;
    return vbslq_f32(vcagtq_f32(rounded, vec_broadcast(65504.0f)), rounded * EMU_INFINITY, rounded);
}

static inline int usable(void) { return 1; }
