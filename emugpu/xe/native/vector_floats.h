/* Operations on vectors of f32 that the micro-ops need beside the engine's. */
#ifndef XE_VECTOR_FLOATS_H
#define XE_VECTOR_FLOATS_H

INLINE vec blend_floats(ivec mask, vec yes, vec no) {
    return (vec)(((ivec)yes & mask) | ((ivec)no & ~mask));
}

/* CPUs differ in the NaNs that they make. */
INLINE vec quiet(vec x) { return blend_floats(x != x, vec_broadcast(EMU_NAN), x); }

INLINE vec fma_f16(vec a, vec b, vec c) {
    /* The product is exact. The sum is rounded to odd, so that rounding it to f16 is right. */
    const vec product = a * b, sum = product + c, from_c = sum - product;
    const vec lost = (product - (sum - from_c)) + (c - from_c);
    const uvec odd = ((uvec)sum - (((uvec)sum ^ (uvec)lost) >> 31)) | 1u;
    return blend_floats((lost > 0) | (lost < 0), (vec)odd, sum);
}

/* `zeros` is the result for two zeros, which compare equal whatever their signs. */
INLINE vec extreme(ivec is_first, vec zeros, vec a, vec b) {
    return blend_floats(a == b, zeros, blend_floats(is_first | (b != b), a, b));
}

INLINE uvec bf16_bits(vec x) { return ((uvec)x + 0x7FFFu + ((uvec)x >> 16 & 1u)) >> 16; }

#endif
