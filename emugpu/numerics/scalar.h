/* Bit casts and roundings, in the subset common to C and OpenCL C.
 *
 * Nothing here branches on data other than by selection, so loops over these
 * functions vectorise. Every operation rounds to nearest even and keeps subnormals.
 */
#ifndef EMU_SCALAR_H
#define EMU_SCALAR_H

#ifdef __OPENCL_VERSION__
#pragma OPENCL FP_CONTRACT OFF
#define EMU_INLINE static inline __attribute__((always_inline))
#define EMU_TABLE __constant
typedef uint emu_u32;
typedef int emu_s32;
typedef ulong emu_u64;
typedef long emu_s64;
EMU_INLINE emu_s32 emu_leading_zeros(emu_u64 x) { return (emu_s32)clz(x); }
EMU_INLINE emu_u32 emu_bits(float x) { return as_uint(x); }
EMU_INLINE float emu_float(emu_u32 bits) { return as_float(bits); }
EMU_INLINE float emu_fma(float a, float b, float c) { return fma(a, b, c); }
EMU_INLINE float emu_sqrt(float x) { return sqrt(x); }
EMU_INLINE emu_u32 emu_mul_hi(emu_u32 a, emu_u32 b) { return mul_hi(a, b); }
EMU_INLINE emu_u64 emu_mul_hi64(emu_u64 a, emu_u64 b) { return mul_hi(a, b); }
#else
#include <stdint.h>
#define EMU_INLINE static inline __attribute__((always_inline))
#define EMU_TABLE static const
typedef uint32_t emu_u32;
typedef int32_t emu_s32;
typedef uint64_t emu_u64;
typedef int64_t emu_s64;
EMU_INLINE emu_s32 emu_leading_zeros(emu_u64 x) { return __builtin_clzll(x); }
typedef union { float value; emu_u32 bits; } emu_pun;
EMU_INLINE emu_u32 emu_bits(float x) { return (emu_pun){.value = x}.bits; }
EMU_INLINE float emu_float(emu_u32 bits) { return (emu_pun){.bits = bits}.value; }
EMU_INLINE float emu_fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
EMU_INLINE float emu_sqrt(float x) { return __builtin_sqrtf(x); }
EMU_INLINE emu_u32 emu_mul_hi(emu_u32 a, emu_u32 b) { return (emu_u32)(((uint64_t)a * b) >> 32); }
EMU_INLINE emu_u64 emu_mul_hi64(emu_u64 a, emu_u64 b) { return (unsigned __int128)a * b >> 64; }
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

/* a * b + c on f16 values, rounded once. The product is exact in f32. The sum is rounded to odd, so
 * rounding it again to f16 gives the same as rounding the exact sum. */
EMU_INLINE float emu_fma_f16(float a, float b, float c) {
    float product = a * b;
    float sum = product + c;
    float from_c = sum - product;
    float lost = (product - (sum - from_c)) + (c - from_c);
    emu_u32 bits = emu_bits(sum);
    emu_u32 odd = (bits - ((bits ^ emu_bits(lost)) >> 31)) | 1u;
    return emu_round_f16(emu_float(emu_abs(lost) > 0.0f ? odd : bits));
}

/* The nearest value with `dropped` fewer fraction bits than f32, and f32's range. */
EMU_INLINE float emu_round_low_bits(float x, emu_u32 dropped) {
    emu_u32 bits = emu_bits(x), mask = (1u << dropped) - 1u;
    emu_u32 raised = bits + (mask >> 1) + (bits >> dropped & 1u);
    return emu_float((x == x ? raised : bits | 0x400000u) & ~mask);
}

EMU_INLINE float emu_round_f32(float x) { return x; }
EMU_INLINE float emu_round_tf32(float x) { return emu_round_low_bits(x, 13u); }
EMU_INLINE float emu_truncate_tf32(float x) { return emu_float(emu_bits(x) & ~0x1FFFu); }
EMU_INLINE float emu_round_tf32_away(float x) {
    return emu_truncate_tf32(emu_float(x == x ? emu_bits(x) + 0x1000u : emu_bits(x) | 0x400000u));
}
EMU_INLINE float emu_round_bf16(float x) { return emu_round_low_bits(x, 16u); }

/* floor(log2 |x|), or -126 for zero and subnormals. */
EMU_INLINE emu_s32 emu_exponent(float x) {
    emu_s32 field = (emu_s32)(emu_bits(x) >> 23 & 0xFFu);
    return (field > 1 ? field : 1) - 127;
}

#endif
