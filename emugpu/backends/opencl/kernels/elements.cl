/* Elements of the six types: their bits in memory, and their values as f32.
 *
 * Sizes and sides are constants at every call, so each choice on them folds away.
 */

#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

/* A GPU keeps an array in registers only if every index is a constant. A CPU compiles
 * the same loops much sooner if they are left alone. */
#if UNROLL_TILES
#define TILE_LOOP UNROLLED
#else
#define TILE_LOOP
#endif

#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))

#if NATIVE_HALF
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif

EMU_INLINE uint load_bits(__global const uchar *at, int size) {
    if (size == 4) return *(__global const uint *)at;
    if (size == 2) return *(__global const ushort *)at;
    return *at;
}

EMU_INLINE void store_bits(__global uchar *at, int size, uint bits) {
    if (size == 4) *(__global uint *)at = bits;
    if (size == 2) *(__global ushort *)at = bits;
    if (size == 1) *at = bits;
}

/* A quad is four neighbouring elements, aligned as a whole. It fills the first `size` words. */
EMU_INLINE uint4 load_quad(__global const uchar *at, int size) {
    if (size == 4) return *(__global const uint4 *)at;
    if (size == 1) return (uint4)(*(__global const uint *)at, 0, 0, 0);
    uint2 words = *(__global const uint2 *)at;
    return (uint4)(words.x, words.y, 0, 0);
}

EMU_INLINE uint quad_element(uint4 quad, int index, int size) {
    if (size == 1) return quad.x >> 8 * index & 0xFFu;
    if (size == 2) return (index < 2 ? quad.x : quad.y) >> 16 * (index & 1) & 0xFFFFu;
    return index == 0 ? quad.x : index == 1 ? quad.y : index == 2 ? quad.z : quad.w;
}

EMU_INLINE void store_quad(__global uchar *at, int size, uint4 q) {
    if (size == 4) *(__global uint4 *)at = q;
    if (size == 2) *(__global uint2 *)at = (uint2)(q.x | q.y << 16, q.z | q.w << 16);
    if (size == 1) *(__global uint *)at = q.x | q.y << 8 | q.z << 16 | q.w << 24;
}

EMU_INLINE int integer_s32(uint bits) { return (int)bits; }
EMU_INLINE int integer_s8(uint bits) { return (int)(bits << 24) >> 24; }
EMU_INLINE int integer_u8(uint bits) { return (int)bits; }

/* An integer that a step wants unconverted. */
EMU_INLINE float carry_s32(uint bits) { return emu_float(bits); }
EMU_INLINE float carry_s8(uint bits) { return emu_float(integer_s8(bits)); }
EMU_INLINE float carry_u8(uint bits) { return emu_float(bits); }

EMU_INLINE float widen_f32(uint bits) { return emu_float(bits); }
EMU_INLINE float widen_bf16(uint bits) { return emu_from_bf16(bits); }
EMU_INLINE float widen_s32(uint bits) { return (float)integer_s32(bits); }
EMU_INLINE float widen_s8(uint bits) { return (float)integer_s8(bits); }
EMU_INLINE float widen_u8(uint bits) { return (float)integer_u8(bits); }

EMU_INLINE uint narrow_f32(float x) { return emu_bits(x); }
EMU_INLINE uint narrow_bf16(float x) { return emu_to_bf16(x); }
EMU_INLINE uint narrow_s32(float x) { return emu_to_s32(x); }
EMU_INLINE uint narrow_s8(float x) { return emu_to_s8(x) & 0xFF; }
EMU_INLINE uint narrow_u8(float x) { return emu_to_u8(x); }

#if PTX
EMU_INLINE float widen_f16(uint bits) {
    float x;
    asm("{.reg .f16 low, high; mov.b32 {low, high}, %1; cvt.f32.f16 %0, low;}"
        : "=f"(x) : "r"(bits));
    return x;
}

EMU_INLINE uint narrow_f16(float x) {
    ushort bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
#elif NATIVE_HALF
EMU_INLINE float widen_f16(uint bits) { return (float)as_half((ushort)bits); }
EMU_INLINE uint narrow_f16(float x) { return as_ushort(convert_half_rte(x)); }
#else
EMU_INLINE float widen_f16(uint bits) { return emu_from_f16(bits); }
EMU_INLINE uint narrow_f16(float x) { return emu_to_f16(x); }
#endif
