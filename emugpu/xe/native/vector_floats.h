/* Operations on vectors of f32 that the micro-ops need beside the engine's. */
#ifndef XE_VECTOR_FLOATS_H
#define XE_VECTOR_FLOATS_H

INLINE vec blend_floats(ivec mask, vec yes, vec no) {
    return (vec)(((ivec)yes & mask) | ((ivec)no & ~mask));
}

/* CPUs differ in the NaNs that they make. */
INLINE vec quiet(vec x) { return blend_floats(x != x, vec_broadcast(EMU_NAN), x); }

#ifndef fma_f16
INLINE vec fma_f16(vec a, vec b, vec c) {
    /* The product is exact. The sum is rounded to odd, so that rounding it to f16 is right. */
    const vec product = a * b, sum = product + c, from_c = sum - product;
    const vec lost = (product - (sum - from_c)) + (c - from_c);
    const uvec odd = ((uvec)sum - (((uvec)sum ^ (uvec)lost) >> 31)) | 1u;
    return blend_floats((lost > 0) | (lost < 0), (vec)odd, sum);
}
#endif

/* The bits of the lesser or the greater value. Two zeros compare equal, whatever their signs. */
INLINE uvec extreme(const int is_least, vec a, vec b, vec a_bits, vec b_bits) {
    const uvec zeros = is_least ? (uvec)a_bits | (uvec)b_bits : (uvec)a_bits & (uvec)b_bits;
    const ivec is_first = (is_least ? a < b : a > b) | (b != b);
    return (uvec)blend_floats(a == b, (vec)zeros, blend_floats(is_first, a_bits, b_bits));
}

INLINE uvec bf16_bits(vec x) { return ((uvec)x + 0x7FFFu + ((uvec)x >> 16 & 1u)) >> 16; }

#endif
