/* What the integer instructions compute. Sources are widened by their own types. */
#include "operands.h"

/* No instruction of a real GPU overflows this. Others wrap. */
static xe_wide product(xe_wide a, xe_wide b) { return (xe_wide)((unsigned __int128)a * b); }
static xe_wide sum(xe_wide a, xe_wide b) { return (xe_wide)((unsigned __int128)a + b); }

static xe_wide rotated_left(uint64_t x, unsigned count, unsigned bits) {
    x &= ~0ull >> (64 - bits);
    count %= bits;
    return (count ? x << count | x >> (bits - count) : x) & ~0ull >> (64 - bits);
}

static uint32_t reversed(uint32_t x) {
    uint32_t result = 0;
    for (int bit = 0; bit < 32; bit++) result |= (x >> bit & 1) << (31 - bit);
    return result;
}

static xe_wide truth_table(unsigned table, xe_wide a, xe_wide b, xe_wide c) {
    xe_wide result = 0;
    for (int row = 0; row < 8; row++)
        if (table >> row & 1)
            result |= (row & 1 ? a : ~a) & (row & 2 ? b : ~b) & (row & 4 ? c : ~c);
    return result;
}

static xe_wide bit_field(xe_wide x, unsigned width, unsigned offset, int is_signed) {
    if (width + offset >= 32) return x >> offset;
    if (width == 0) return 0;
    return is_signed ? xe_signed_bits((uint32_t)x, offset, width)
                     : (xe_wide)xe_bits(x, offset, width);
}

static xe_wide dot_of_bytes(const xe_instruction *in, uint32_t a, uint32_t b) {
    xe_wide total = 0;
    for (int at = 0; at < 32; at += 8)
        total += xe_integer_value(a >> at, xe_is_signed(in->src[1].type) ? XE_B : XE_UB) *
                 xe_integer_value(b >> at, xe_is_signed(in->src[2].type) ? XE_B : XE_UB);
    return total;
}

xe_wide xe_integer_result(const xe_instruction *in, const xe_wide sources[3],
                          int64_t *accumulator) {
    const xe_wide a = sources[0], b = sources[1], c = sources[2];
    const unsigned size = xe_size(in->src[0].type);
    const int is_64_bit = size == 8 || xe_size(in->dst.type) == 8;
    const unsigned count = (unsigned)b & (is_64_bit ? 63 : 31);
    const uint32_t dword = (uint32_t)a;
    switch (in->opcode) {
    case XE_ADD: return a + b;
    case XE_ADD3: return a + b + c;
    case XE_AVG: return (a + b + 1) >> 1;
    case XE_MUL: return product(a, b);
    case XE_MAD: return sum(a, product(b, c));
    case XE_MAC: return sum(*accumulator, product(a, b));
    case XE_DP4A: return a + dot_of_bytes(in, (uint32_t)b, (uint32_t)c);
    case XE_ADDC: *accumulator = (int64_t)(((uint64_t)dword + (uint32_t)b) >> 32); return a + b;
    case XE_SUBB: *accumulator = dword < (uint32_t)b; return a - b;
    /* A `mul` has left a times the low half of b in the accumulator. */
    case XE_MACH:
    case XE_MACL:
        *accumulator = (int64_t)sum(*accumulator, product(a, (b >> 16) * 65536));
        return xe_integer_value((uint64_t)*accumulator >> (in->opcode == XE_MACH ? 32 : 0),
                                in->dst.type);
    case XE_MATH:
        if (b == 0) return 0xFFFFFFFF;
        return in->function == XE_IQOT ? a / b : a % b;

    case XE_NOT: return ~a;
    case XE_AND: return a & b;
    case XE_OR: return a | b;
    case XE_XOR: return a ^ b;
    case XE_BFN: return truth_table(in->function, a, b, c);
    case XE_SHL: return product(a, (xe_wide)1 << count);
    case XE_SHR: return (size == 8 ? (uint64_t)a : dword) >> count;
    case XE_ASR: return a >> count;
    case XE_ROL: return rotated_left((uint64_t)a, (unsigned)b, 8 * size);
    case XE_ROR: return rotated_left((uint64_t)a, -(unsigned)b, 8 * size);

    case XE_LZD: return dword ? __builtin_clz(dword) : 32;
    case XE_FBL: return dword ? (uint32_t)__builtin_ctz(dword) : 0xFFFFFFFF;
    case XE_FBH: {
        const uint32_t differing = a < 0 ? ~dword : dword;
        return differing ? (uint32_t)__builtin_clz(differing) : 0xFFFFFFFF;
    }
    case XE_CBIT: return __builtin_popcountll((uint64_t)a & ~0ull >> (64 - 8 * size));
    case XE_BFREV: return reversed(dword);
    case XE_BFE: return bit_field(c, dword & 31, (unsigned)b & 31, xe_is_signed(in->src[2].type));
    case XE_BFI1: return (uint32_t)(xe_all_lanes(dword & 31) << ((unsigned)b & 31));
    case XE_BFI2:
        return ((uint32_t)b << (dword ? __builtin_ctz(dword) : 0) & dword) | ((uint32_t)c & ~dword);
    default: return a;
    }
}
