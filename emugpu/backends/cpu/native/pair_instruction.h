/* A tensor core's instruction, by the method of unit_int32.h, with exponents taken from pairs.
 *
 * An exponent is kept where bf16 has it, in each half of a word, and two of them add to that of a
 * product. A zero's is -127, so its products' stay at or below NO_PRODUCT, since every input is
 * below 2^PAST_LARGEST. The CPU must be rounding towards zero.
 */

enum {
    PANEL = 2 * LANES,
    CHUNK_PAIRS = EMU_CHUNK_TERMS / 2,
    PAST_LARGEST = 32,
    SMALLEST = -40, /* the least exponent of an input in range */
    NO_PRODUCT = PAST_LARGEST - 1 - 127,
};

typedef uint16_t halves __attribute__((vector_size(4 * LANES)));

INLINE uvec splat(uint32_t value) { return (uvec){0} + value; }
INLINE uvec in_both_halves(uint32_t value) { return splat(value * 0x10001u); }
INLINE uint32_t field_of(int exponent) { return (uint32_t)(exponent + 127) << 7; }
INLINE ivec power_of(int exponent) { return (ivec)splat(field_of(exponent) << 16); }
INLINE uvec larger_half(uvec pairs) { return max_u16(pairs, pairs << 16); }
INLINE int any_half_above(uvec pairs, uint32_t limit) {
    return any(max_u16(pairs, in_both_halves(limit)) != in_both_halves(limit));
}

/* Whether a bf16 magnitude is outside the range in which only zeros have false exponents. */
INLINE uint16_t is_out_of_range(uint16_t size) {
    const uint16_t is_tiny = (uint16_t)(size - 1) < field_of(SMALLEST) - 1;
    return is_tiny | (size >= field_of(PAST_LARGEST));
}

typedef struct { vec first, second; } widened;

INLINE widened widen_pairs(uvec pairs, const int type) {
    if (type == EMU_bf16) return (widened){(vec)(pairs << 16), (vec)(pairs & 0xFFFF0000u)};
    widened both;
    widen_f16_pairs(pairs, &both.first, &both.second);
    return both;
}

INLINE uvec exponents_of(uvec pairs, const int type) {
    if (type == EMU_bf16) return pairs & in_both_halves(0x7F80);
    /* A subnormal counts as having the least normal exponent. */
    uvec raised = max_u16(pairs >> 3 & in_both_halves(0x0F80), in_both_halves(0x80));
    uvec is_zero = (uvec)((halves)(pairs & in_both_halves(0x7FFF)) == 0);
    return (raised + in_both_halves(field_of(-15))) & ~is_zero;
}

/* `exponents_of` the largest value that the kernels take. */
INLINE uint32_t largest_field(const int type) {
    return field_of(type == EMU_bf16 ? PAST_LARGEST - 1 : 15);
}

/* The exponent to which an instruction aligns its terms, as the bits of a power of two. The high
 * half of `products` has the largest of the products' exponents. */
INLINE ivec aligning_power(uvec products, vec sum) {
    const ivec of_products = max_s32((ivec)(products - (127u << 23)), power_of(NO_PRODUCT));
    return max_s32(of_products, (ivec)sum & 0x7FFFFFFF) & 0x7F800000;
}

/* The products' total, in units of 1 / scale. Two totals halve the additions' latency. */
typedef struct {
    vec scale;
    uvec totals[2];
} aligned_sum;

INLINE aligned_sum align_to(ivec power, int fraction_bits) {
    return (aligned_sum){(vec)(((254u + (uint32_t)fraction_bits) << 23) - (uvec)power), {{0}, {0}}};
}

INLINE void add_product(aligned_sum *aligned, int term, vec product) {
    aligned->totals[term % 2] += (uvec)vec_truncate(product * aligned->scale);
}

/* The new sum. The products' total fits int32, but adding the old sum may overflow it, which sets
 * the sign bit of `overflows`. */
INLINE vec finish_instruction(const aligned_sum *aligned, vec sum, ivec *overflows) {
    uvec products = aligned->totals[0] + aligned->totals[1];
    uvec old = (uvec)vec_truncate(sum * aligned->scale), total = products + old;
    *overflows |= (ivec)((products ^ total) & (old ^ total));
    return vec_from_integers((ivec)total) * (vec)((254u << 23) - (uvec)aligned->scale);
}
