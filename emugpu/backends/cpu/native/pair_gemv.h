/* A tensor core's GEMV, which reads f16 or bf16 weights once and in place. */

KERNEL int scan_vector(const emu_pair_gemv *gemv, ptrdiff_t depth, emu_word *exponents) {
    const uint32_t least = gemv->type == EMU_f16 ? field_of(-14) : 0;
    const emu_word *a = gemv->a;
    uint32_t most = 0;
    typedef uint16_t half __attribute__((may_alias));
#define EACH_EXPONENT(store)                                                 \
    for (ptrdiff_t h = 0; h < depth; h++) {                                  \
        uint32_t field = emu_bits(a[h]) >> 16 & 0x7F80;                      \
        field = field && field < least ? least : field;                      \
        most = field > most ? field : most;                                  \
        store;                                                               \
    }
    /* The two halves of b's word are consecutive terms of one output, or one term of two. */
    if (gemv->b.along == 2) EACH_EXPONENT(((half *)exponents)[h] = (uint16_t)field)
    else EACH_EXPONENT(exponents[h] = emu_float(field * 0x10001u))
#undef EACH_EXPONENT
    return most <= largest_field(gemv->type);
}

typedef struct {
    uvec most; /* of b's exponents */
    ivec declined; /* in the sign bit */
} gemv_checks;

/* A zero or a subnormal has a false exponent, which matters only if nothing else in the instruction
 * is above NO_PRODUCT. Such an instruction is right if it has nothing but zeros. */
INLINE ivec has_only_tiny_terms(ivec power) { return power == (int32_t)field_of(NO_PRODUCT) << 16; }

INLINE int passed(const gemv_checks *checks, const int type) {
    return !any(checks->declined < 0) && !any_half_above(checks->most, largest_field(type));
}

/* One instruction for LANES outputs, whose words are consecutive terms. */
INLINE vec along_instruction(vec sum, const emu_word *a, const emu_word *a_exponents, const uvec *b,
                             int fraction_bits, gemv_checks *checks, const int type,
                             const int terms) {
    uvec tops = {0}, most = {0};
    UNROLL for (int pair = 0; pair < terms / 2; pair++) {
        uvec exponents = exponents_of(b[pair], type);
        most = max_u16(most, exponents);
        tops = max_u16(tops, exponents + (uvec)vec_broadcast(a_exponents[pair]));
    }
    checks->most = max_u16(checks->most, most);
    const ivec power = aligning_power(larger_half(tops), sum);
    if (__builtin_expect(any(has_only_tiny_terms(power)), 0)) {
        ivec is_nonzero = sum != 0;
        UNROLL for (int t = 0; t < terms; t++)
            if (a[t] != 0) is_nonzero |= (b[t / 2] & 0x7FFFu << t % 2 * 16) != 0;
        checks->declined |= is_nonzero & has_only_tiny_terms(power);
    }
    aligned_sum aligned = align_to(power, fraction_bits);
    UNROLL for (int pair = 0; pair < terms / 2; pair++) {
        const widened values = widen_pairs(b[pair], type);
        add_product(&aligned, 0, values.first * vec_broadcast(a[2 * pair]));
        add_product(&aligned, 1, values.second * vec_broadcast(a[2 * pair + 1]));
    }
    return finish_instruction(&aligned, sum, &checks->declined);
}

INLINE int gemv_along(const emu_pair_gemv gemv, const int type, const int terms) {
    const int fraction_bits = gemv.unit->fraction_bits;
    gemv_checks checks = {{0}, {0}};
    for (ptrdiff_t line = 0; line < gemv.b.count; line += LANES) {
        vec sum = vec_load(gemv.sums + line);
        for (ptrdiff_t h = 0; h < gemv.b.depth; h += EMU_CHUNK_TERMS) {
            const emu_lines rest = lines_from(gemv.b, h, line);
            uvec pairs[CHUNK_PAIRS];
            prefetch_next_lines(&gemv.b, h, line);
            transpose_chunk(pairs, rest);
            UNROLL for (int t = 0; t < EMU_CHUNK_TERMS; t += terms)
                if (t < rest.depth)
                    sum = along_instruction(sum, gemv.a + h + t, gemv.a_exponents + (h + t) / 2,
                                            pairs + t / 2, fraction_bits, &checks, type, terms);
        }
        vec_store(gemv.sums + line, sum);
        if (!passed(&checks, type)) return 0;
    }
    return 1;
}

/* One instruction for 2 * LANES outputs, whose words are one term of an even and an odd output. */
INLINE void across_instruction(emu_word *sums, const emu_word *a, const emu_word *a_exponents,
                               const uvec *b, int fraction_bits, gemv_checks *checks,
                               const int type, const int terms) {
    uvec tops = {0}, most = {0};
    UNROLL for (int t = 0; t < terms; t++) {
        uvec exponents = exponents_of(b[t], type);
        most = max_u16(most, exponents);
        tops = max_u16(tops, exponents + (uvec)vec_broadcast(a_exponents[t]));
    }
    checks->most = max_u16(checks->most, most);
    UNROLL for (int odd = 0; odd < 2; odd++) {
        const vec sum = vec_load(sums + odd * LANES);
        const ivec power = aligning_power(odd ? tops : tops << 16, sum);
        if (__builtin_expect(any(has_only_tiny_terms(power)), 0)) {
            ivec is_nonzero = sum != 0;
            UNROLL for (int t = 0; t < terms; t++)
                if (a[t] != 0) is_nonzero |= (b[t] & 0x7FFFu << odd * 16) != 0;
            checks->declined |= is_nonzero & has_only_tiny_terms(power);
        }
        aligned_sum aligned = align_to(power, fraction_bits);
        UNROLL for (int t = 0; t < terms; t++) {
            const widened values = widen_pairs(b[t], type);
            add_product(&aligned, t, (odd ? values.second : values.first) * vec_broadcast(a[t]));
        }
        vec_store(sums + odd * LANES, finish_instruction(&aligned, sum, &checks->declined));
    }
}

INLINE int gemv_across(const emu_pair_gemv gemv, const int type, const int terms) {
    const int fraction_bits = gemv.unit->fraction_bits;
    gemv_checks checks = {{0}, {0}};
    for (ptrdiff_t h = 0; h < gemv.b.depth; h += terms) {
        for (ptrdiff_t line = 0; line < gemv.b.count; line += PANEL) {
            emu_lines rest = lines_from(gemv.b, h, line);
            uint16_t padded[16][PANEL];
            if (rest.depth < terms || rest.count < PANEL) {
                const emu_lines part = rest;
                memset(padded, 0, sizeof padded);
                copy_padded(&part, at_most(rest.depth, terms), at_most(rest.count, PANEL),
                            padded[0], PANEL, 1);
                rest.data = (const char *)padded, rest.along = sizeof padded[0];
            }
            uvec words[16];
            UNROLL for (int t = 0; t < terms; t++) {
                prefetch_to_l2(rest.data, (t + terms) * rest.along);
                words[t] = (uvec)vec_load((const emu_word *)(rest.data + t * rest.along));
            }
            across_instruction(gemv.sums + line, gemv.a + h, gemv.a_exponents + h, words,
                               fraction_bits, &checks, type, terms);
        }
        if (!passed(&checks, type)) return 0;
    }
    return 1;
}

INLINE int gemv_of(const emu_pair_gemv *gemv, const int type, const int terms) {
    return gemv->b.along == 2 ? gemv_along(*gemv, type, terms) : gemv_across(*gemv, type, terms);
}

KERNEL int gemv_truncating(const emu_pair_gemv *gemv) {
    if (gemv->type == EMU_bf16)
        return gemv->unit->terms == 16 ? gemv_of(gemv, EMU_bf16, 16) : gemv_of(gemv, EMU_bf16, 8);
    return gemv->unit->terms == 16 ? gemv_of(gemv, EMU_f16, 16) : gemv_of(gemv, EMU_f16, 8);
}

KERNEL int gemv(const emu_pair_gemv *given) {
    emu_round_towards(EMU_ZERO);
    const int is_in_range = gemv_truncating(given);
    emu_round_towards(EMU_NEAREST);
    return is_in_range;
}

KERNEL void interleave(emu_word *sums, ptrdiff_t count) {
    uvec lines;
    UNROLL for (int l = 0; l < LANES; l++) lines[l] = (uint32_t)(l / 2 + l % 2 * LANES);
    for (ptrdiff_t first = 0; first < count; first += PANEL) {
        const uvec low = select_lines(sums + first, lines);
        vec_store(sums + first + LANES, (vec)select_lines(sums + first, lines + LANES / 2));
        vec_store(sums + first, (vec)low);
    }
}
