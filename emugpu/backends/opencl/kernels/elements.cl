/* Loading, storing and converting single elements, with the conversions of numerics/types.h.
 *
 * When a size or a type is a compile-time constant, the branches on it are optimized away. */

#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

/* A GPU keeps an array in registers only if every index is a constant. A CPU compiles
 * the same loops much sooner if they are left alone. */
#if UNROLL_TILES
#define TILE_LOOP UNROLLED
#else
#define TILE_LOOP
#endif

#define MIN_OF(a, b) ((a) < (b) ? (a) : (b))
#define MAX_OF(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))

#define NOINLINE __attribute__((noinline))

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

/* A vec4 is four adjacent elements, aligned as a whole. It fills the uint4's first `size` words. */
EMU_INLINE uint4 load_vec4(__global const uchar *at, int size) {
    if (size == 4) return *(__global const uint4 *)at;
    if (size == 1) return (uint4)(*(__global const uint *)at, 0, 0, 0);
    uint2 words = *(__global const uint2 *)at;
    return (uint4)(words.x, words.y, 0, 0);
}

EMU_INLINE uint vec4_element(uint4 vec, int index, int size) {
    if (size == 1) return vec.x >> 8 * index & 0xFFu;
    if (size == 2) return (index < 2 ? vec.x : vec.y) >> 16 * (index & 1) & 0xFFFFu;
    return index == 0 ? vec.x : index == 1 ? vec.y : index == 2 ? vec.z : vec.w;
}

EMU_INLINE void store_vec4(__global uchar *at, int size, uint4 q) {
    if (size == 4) *(__global uint4 *)at = q;
    if (size == 2) *(__global uint2 *)at = (uint2)(q.x | q.y << 16, q.z | q.w << 16);
    if (size == 1) *(__global uint *)at = q.x | q.y << 8 | q.z << 16 | q.w << 24;
}

#if MATRIX_UNITS
EMU_INLINE uint local_address(__local const uint4 *at) { return (uint)(size_t)at; }

/* Loads four 8 x 8 matrices. Each lane gives one row's address, and gets a word of each matrix. */
#define READ_MATRICES(kind, words, vec) \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" kind ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"((words)[0]), "=r"((words)[1]), "=r"((words)[2]), "=r"((words)[3]) \
                 : "r"(local_address(vec)) : "memory")
#endif

EMU_INLINE int size_of(int type) {
#define SIZE_CASE(name, bits) case TYPE_##name: return CEIL_DIV(bits, 8);
    switch (type) { EMU_EACH_TYPE(SIZE_CASE) }
    return 0;
}

EMU_INLINE int integer(int type, uint raw) {
#define INTEGER_CASE(name, bits) case TYPE_##name: return emu_int_##name(raw);
    switch (type) { EMU_EACH_INTEGER_TYPE(INTEGER_CASE) }
    return 0;
}

EMU_INLINE float widen(int type, uint raw) {
#if NATIVE_FP8
    if (type == TYPE_f8_e4m3) {
        asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(raw) : "h"((ushort)raw));
        type = TYPE_f16;
    }
#endif
#if PTX
    if (type == TYPE_f8_e5m2) raw <<= 8, type = TYPE_f16;
    if (type == TYPE_f16) {
        float x;
        asm("{.reg .f16 low, high; mov.b32 {low, high}, %1; cvt.f32.f16 %0, low;}"
            : "=f"(x) : "r"(raw));
        return x;
    }
#elif NATIVE_HALF
    if (type == TYPE_f16) return (float)as_half((ushort)raw);
#endif
#define WIDEN_CASE(name, bits) case TYPE_##name: return emu_from_##name(raw);
    switch (type) { EMU_EACH_TYPE(WIDEN_CASE) }
    return 0.0f;
}

/* Rounds x to `type`, and returns the bit pattern with zeros above it. */
EMU_INLINE uint narrow(int type, float x) {
#if PTX
    ushort raw;
    if (type == TYPE_f16) {
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(raw) : "f"(x));
        return raw;
    }
#if MATRIX_UNITS
    if (type == TYPE_bf16) {
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(raw) : "f"(x));
        return raw;
    }
#endif
#elif NATIVE_HALF
    if (type == TYPE_f16) return as_ushort(convert_half_rte(x));
#endif
#define NARROW_CASE(name, bits) case TYPE_##name: return emu_to_##name(x) & ~0u >> (32 - bits);
    switch (type) { EMU_EACH_TYPE(NARROW_CASE) }
    return 0;
}

/* An integer's bits in a float, for an epilogue step that takes the integer unconverted. */
EMU_INLINE float int_bits(int type, uint raw) { return emu_float(integer(type, raw)); }
