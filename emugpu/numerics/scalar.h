/* Bit casts and conversions, in the subset common to C and OpenCL C.
 *
 * Nothing here branches on data other than by selection, so loops over these
 * functions vectorise. Every operation rounds to nearest even and keeps subnormals.
 */
#ifndef EMU_SCALAR_H
#define EMU_SCALAR_H

#ifdef __OPENCL_VERSION__
#pragma OPENCL FP_CONTRACT OFF
#define EMU_INLINE static inline __attribute__((always_inline))
typedef uint emu_u32;
typedef int emu_s32;
EMU_INLINE emu_u32 emu_bits(float x) { return as_uint(x); }
EMU_INLINE float emu_float(emu_u32 bits) { return as_float(bits); }
EMU_INLINE float emu_fma(float a, float b, float c) { return fma(a, b, c); }
EMU_INLINE float emu_sqrt(float x) { return sqrt(x); }
EMU_INLINE emu_u32 emu_mul_hi(emu_u32 a, emu_u32 b) { return mul_hi(a, b); }
#else
#include <stdint.h>
#define EMU_INLINE static inline __attribute__((always_inline))
typedef uint32_t emu_u32;
typedef int32_t emu_s32;
typedef union { float value; emu_u32 bits; } emu_pun;
EMU_INLINE emu_u32 emu_bits(float x) { return (emu_pun){.value = x}.bits; }
EMU_INLINE float emu_float(emu_u32 bits) { return (emu_pun){.bits = bits}.value; }
EMU_INLINE float emu_fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
EMU_INLINE float emu_sqrt(float x) { return __builtin_sqrtf(x); }
EMU_INLINE emu_u32 emu_mul_hi(emu_u32 a, emu_u32 b) { return (emu_u32)(((uint64_t)a * b) >> 32); }
#endif

#define EMU_SIGN 0x80000000u
#define EMU_INFINITY emu_float(0x7F800000u)
#define EMU_NAN emu_float(0x7FC00000u)

EMU_INLINE float emu_abs(float x) { return emu_float(emu_bits(x) & ~EMU_SIGN); }

EMU_INLINE float emu_copysign(float magnitude, float sign) {
    return emu_float((emu_bits(magnitude) & ~EMU_SIGN) | (emu_bits(sign) & EMU_SIGN));
}

/* The nearest integer. Adding 2^23 pushes the fraction out of the significand. */
EMU_INLINE float emu_rint(float x) {
    float size = emu_abs(x);
    return size < 0x1p23f ? emu_copysign((size + 0x1p23f) - 0x1p23f, x) : x;
}

/* The nearest f16 value, still held as f32. */
EMU_INLINE float emu_round_f16(float x) {
    float size = emu_abs(x);
    float binade = emu_float(emu_bits(size) & 0x7F800000u);
    float shifter = (binade > 0x1p-14f ? binade : 0x1p-14f) * 0x1p13f;
    float rounded = (size + shifter) - shifter;
    return emu_copysign(size >= 65520.0f ? EMU_INFINITY : rounded, x);
}

/* a * b + c on f16 values, rounded once. The product is exact in f32, and the sum is
 * rounded to odd, which a later rounding to fewer bits cannot tell from the exact sum. */
EMU_INLINE float emu_fma_f16(float a, float b, float c) {
    float product = a * b;
    float sum = product + c;
    float from_c = sum - product;
    float lost = (product - (sum - from_c)) + (c - from_c);
    emu_u32 bits = emu_bits(sum);
    emu_u32 odd = (bits - ((bits ^ emu_bits(lost)) >> 31)) | 1u;
    return emu_round_f16(emu_float(emu_abs(lost) > 0.0f ? odd : bits));
}

EMU_INLINE float emu_from_f16(emu_u32 half_bits) {
    emu_u32 size = half_bits & 0x7FFFu;
    emu_u32 normal = (size << 13) + (size >= 0x7C00u ? 0x70000000u : 0x38000000u);
    emu_u32 subnormal = emu_bits((float)(emu_s32)size * 0x1p-24f);
    return emu_float((size < 0x400u ? subnormal : normal) | (half_bits & 0x8000u) << 16);
}

EMU_INLINE emu_u32 emu_to_f16(float x) {
    float size = emu_abs(emu_round_f16(x));
    emu_u32 normal = (emu_bits(size) - 0x38000000u) >> 13;
    emu_u32 subnormal = emu_bits(size + 0.5f) & 0x3FFu;
    emu_u32 finite = size < 0x1p-14f ? subnormal : normal;
    emu_u32 special = size == size ? 0x7C00u : 0x7E00u;
    return (size < EMU_INFINITY ? finite : special) | (emu_bits(x) >> 16 & 0x8000u);
}

EMU_INLINE float emu_from_bf16(emu_u32 half_bits) { return emu_float(half_bits << 16); }

EMU_INLINE emu_u32 emu_to_bf16(float x) {
    emu_u32 bits = emu_bits(x);
    return (x == x ? bits + 0x7FFFu + (bits >> 16 & 1u) : bits | 0x400000u) >> 16;
}

/* The nearest integer within [low, high]; NaN gives 0. */
EMU_INLINE emu_s32 emu_saturate(float x, float low, float high) {
    float number = x == x ? x : 0.0f;
    float raised = number > low ? number : low;
    return (emu_s32)emu_rint(raised < high ? raised : high);
}

EMU_INLINE emu_s32 emu_to_s8(float x) { return emu_saturate(x, -128.0f, 127.0f); }
EMU_INLINE emu_s32 emu_to_u8(float x) { return emu_saturate(x, 0.0f, 255.0f); }

EMU_INLINE emu_s32 emu_to_s32(float x) {
    emu_s32 below_top = emu_saturate(x, -0x1p31f, 0x1.fffffep30f);
    return x >= 0x1p31f ? 0x7FFFFFFF : below_top;
}

#endif
