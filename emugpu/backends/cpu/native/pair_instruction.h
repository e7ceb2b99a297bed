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
    SMALLEST = -40, /* the least exponent of an input to the rounding test */
    NO_PRODUCT = PAST_LARGEST - 1 - 127,
};

typedef uint16_t halves __attribute__((vector_size(4 * LANES)));

INLINE uvec splat(uint32_t value) { return (uvec){0} + value; }
INLINE uvec in_both_halves(uint32_t value) { return splat(value * 0x10001u); }
INLINE uint32_t field_of(int exponent) { return (uint32_t)(exponent + 127) << 7; }
INLINE uvec max_u16(uvec x, uvec y) { return (uvec)MM(max_epu16)((raw_ivec)x, (raw_ivec)y); }
INLINE uvec min_u16(uvec x, uvec y) { return (uvec)MM(min_epu16)((raw_ivec)x, (raw_ivec)y); }
INLINE uvec larger_half(uvec pairs) { return max_u16(pairs, pairs << 16); }
INLINE int any_half_above(uvec pairs, uint32_t limit) {
    return any(max_u16(pairs, in_both_halves(limit)) != in_both_halves(limit));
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
    ivec of_products = max_s32((ivec)(products - (127u << 23)), (ivec)splat(field_of(NO_PRODUCT) << 16));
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

/* Copy the first terms of the first lines into a zeroed buffer, whose strides are in elements. */
KERNEL void copy_padded(const emu_lines *lines, ptrdiff_t depth, ptrdiff_t count, uint16_t *to,
                        ptrdiff_t along, ptrdiff_t across) {
    if (along == 1 && lines->along == 2)
        for (ptrdiff_t l = 0; l < count; l++)
            if (depth == EMU_CHUNK_TERMS)
                memcpy(to + l * across, lines->data + l * lines->across, 2 * EMU_CHUNK_TERMS);
            else memcpy(to + l * across, lines->data + l * lines->across, 2 * (size_t)depth);
    else
        for (ptrdiff_t h = 0; h < depth; h++)
            for (ptrdiff_t l = 0; l < count; l++)
                memcpy(to + h * along + l * across,
                       lines->data + h * lines->along + l * lines->across, 2);
}

INLINE ptrdiff_t at_most(ptrdiff_t value, ptrdiff_t limit) { return value < limit ? value : limit; }

/* What is left of the lines from k index h, and from one line on. */
INLINE emu_lines lines_from(emu_lines lines, ptrdiff_t h, ptrdiff_t line) {
    lines.data += h * lines.along + line * lines.across;
    lines.depth -= h, lines.count -= line;
    return lines;
}

/* Read the first chunk of the first LANES lines, so that each lane has one line's pairs. */
INLINE void transpose_chunk(uvec pairs[CHUNK_PAIRS], emu_lines lines) {
    uint16_t padded[LANES][EMU_CHUNK_TERMS];
    if (lines.along != 2 || lines.depth < EMU_CHUNK_TERMS || lines.count < LANES) {
        const emu_lines part = lines;
        memset(padded, 0, sizeof padded);
        copy_padded(&part, at_most(lines.depth, EMU_CHUNK_TERMS), at_most(lines.count, LANES),
                    padded[0], 1, EMU_CHUNK_TERMS);
        lines.data = (const char *)padded, lines.across = sizeof padded[0];
    }
    UNROLL for (int first = 0; first < CHUNK_PAIRS; first += LANES)
        vec_widen_square((vec *)pairs + first, lines.data + 4 * first, lines.across, EMU_f32, 0);
}

/* While a group of lines that are contiguous along k is read, fetch the next group. */
INLINE void prefetch_next_lines(const emu_lines *lines, ptrdiff_t h, ptrdiff_t line) {
    const ptrdiff_t next = (line + LANES) * lines->across + 2 * h;
    UNROLL for (int l = 0; l < LANES; l++) prefetch_to_l2(lines->data, next + l * lines->across);
}
