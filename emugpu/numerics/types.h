/* Conversions of the element types. emu_from_<name> widens an element's bit pattern to f32, and
 * emu_to_<name> returns the bit pattern of the nearest element in its low bits. Integer types also
 * have emu_int_<name>, which widens to s32. A 4-bit element is the low nibble of the argument. */
#ifndef EMU_TYPES_H
#define EMU_TYPES_H

/* X(name, bits) */
#define EMU_EACH_FLOAT_TYPE(X) \
    X(f32, 32) X(f16, 16) X(bf16, 16) X(f8_e4m3, 8) X(f8_e5m2, 8) X(f4_e2m1, 4) X(e8m0, 8)
#define EMU_EACH_INTEGER_TYPE(X) X(s32, 32) X(s8, 8) X(u8, 8) X(s4, 4) X(u4, 4)
#define EMU_EACH_TYPE(X) EMU_EACH_FLOAT_TYPE(X) EMU_EACH_INTEGER_TYPE(X)

EMU_INLINE float emu_from_f32(emu_u32 raw) { return emu_float(raw); }
EMU_INLINE emu_u32 emu_to_f32(float x) { return emu_bits(x); }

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

EMU_INLINE emu_u32 emu_to_bf16(float x) { return emu_bits(emu_round_bf16(x)) >> 16; }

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

EMU_INLINE emu_s32 emu_to_s4(float x) { return emu_saturate(x, -8.0f, 7.0f) & 15; }
EMU_INLINE emu_s32 emu_to_u4(float x) { return emu_saturate(x, 0.0f, 15.0f); }

EMU_INLINE emu_s32 emu_int_s32(emu_u32 raw) { return (emu_s32)raw; }
EMU_INLINE emu_s32 emu_int_s8(emu_u32 raw) { return (emu_s32)(raw << 24) >> 24; }
EMU_INLINE emu_s32 emu_int_u8(emu_u32 raw) { return (emu_s32)(raw & 255u); }
EMU_INLINE emu_s32 emu_int_s4(emu_u32 raw) { return (emu_s32)(raw << 28) >> 28; }
EMU_INLINE emu_s32 emu_int_u4(emu_u32 raw) { return (emu_s32)(raw & 15u); }

#define EMU_FROM_INTEGER(name, bits) \
    EMU_INLINE float emu_from_##name(emu_u32 raw) { return (float)emu_int_##name(raw); }
EMU_EACH_INTEGER_TYPE(EMU_FROM_INTEGER)

/* Decode and encode the magnitude of an fp8 or fp4 value, ignoring overflow, infinity and NaN.
 * `least` is the exponent of the least normal value. */
EMU_INLINE float emu_from_small(emu_u32 raw, emu_u32 fraction_bits, emu_s32 least) {
    emu_u32 normal = (raw << (23u - fraction_bits)) + ((emu_u32)(least + 126) << 23);
    float ulp = emu_float(((emu_u32)(least + 127) - fraction_bits) << 23);
    return raw >> fraction_bits ? emu_float(normal) : (float)(emu_s32)raw * ulp;
}

EMU_INLINE emu_u32 emu_to_small(float size, emu_u32 fraction_bits, emu_s32 least) {
    emu_u32 dropped = 23u - fraction_bits, least_normal = (emu_u32)(least + 127) << 23;
    emu_u32 normal = emu_bits(emu_round_low_bits(size, dropped)) - least_normal + (1u << 23);
    /* Adding a number with the ulp of the format's subnormals leaves their bits at the bottom. */
    emu_u32 shifter = least_normal + (dropped << 23);
    emu_u32 subnormal = emu_bits(size + emu_float(shifter)) - shifter;
    return emu_bits(size) < least_normal ? subnormal : normal >> dropped;
}

EMU_INLINE float emu_from_f8_e4m3(emu_u32 raw) {
    float size = (raw & 0x7Fu) == 0x7Fu ? EMU_NAN : emu_from_small(raw & 0x7Fu, 3u, -6);
    return emu_float(emu_bits(size) | (raw & 0x80u) << 24);
}

EMU_INLINE emu_u32 emu_to_f8_e4m3(float x) {
    emu_u32 raw = emu_to_small(emu_abs(x), 3u, -6);
    return (raw < 0x7Fu ? raw : 0x7Fu) | (emu_bits(x) >> 24 & 0x80u);
}

EMU_INLINE float emu_from_f8_e5m2(emu_u32 raw) { return emu_from_f16((raw & 0xFFu) << 8); }

EMU_INLINE emu_u32 emu_to_f8_e5m2(float x) {
    emu_u32 raw = emu_to_small(emu_abs(x), 2u, -14);
    return (x == x ? (raw < 0x7Cu ? raw : 0x7Cu) : 0x7Eu) | (emu_bits(x) >> 24 & 0x80u);
}

EMU_INLINE float emu_from_f4_e2m1(emu_u32 raw) {
    return emu_float(emu_bits(emu_from_small(raw & 7u, 1u, 0)) | (raw & 8u) << 28);
}

/* The type has no NaN, which becomes 0, as it does in an integer. */
EMU_INLINE emu_u32 emu_to_f4_e2m1(float x) {
    emu_u32 raw = emu_to_small(emu_abs(x), 1u, 0);
    return x == x ? (raw < 7u ? raw : 7u) | (emu_bits(x) >> 28 & 8u) : 0u;
}

EMU_INLINE float emu_from_e8m0(emu_u32 raw) {
    return raw == 255u ? EMU_NAN : emu_float(raw ? raw << 23 : 0x400000u);
}

/* The power of two at or below |x|, which is how scales are chosen. */
EMU_INLINE emu_u32 emu_to_e8m0(float x) { return emu_bits(x) >> 23 & 255u; }

#endif
