/* A tensor core's GEMV, which reads f16 or bf16 weights once and in place. */

typedef uint16_t half __attribute__((aligned(1), may_alias));

KERNEL int scan_vector(const emu_pair_gemv *gemv, ptrdiff_t depth, emu_word *exponents) {
    const uint32_t least = gemv->type == EMU_f16 ? field_of(-14) : 0;
    const emu_word *a = gemv->a;
    uint32_t outside = 0;
#define EACH_EXPONENT(store)                                                  \
    for (ptrdiff_t h = 0; h < depth; h++) {                                   \
        uint32_t size = emu_bits(a[h]) >> 16 & 0x7FFF, field = size & 0x7F80; \
        outside |= is_out_of_range(size);                                     \
        field = field && field < least ? least : field;                       \
        store;                                                                \
    }
    /* The two halves of b's word are consecutive terms of one output, or one term of two. */
    if (gemv->b.along == 2) EACH_EXPONENT(((half *)exponents)[h] = (uint16_t)field)
    else EACH_EXPONENT(exponents[h] = emu_float(field * 0x10001u))
#undef EACH_EXPONENT
    return !outside;
}

KERNEL int all_in_range(const char *bf16s, ptrdiff_t runs, ptrdiff_t pitch, ptrdiff_t length) {
    uint16_t outside = 0;
    for (ptrdiff_t run = 0; run < runs; run++, bf16s += pitch)
        for (ptrdiff_t at = 0; at < length; at++)
            outside |= is_out_of_range(((const half *)bf16s)[at] & 0x7FFF);
    return !outside;
}

typedef struct {
    uvec most; /* of b's exponents */
    ivec least_power, overflows;
} gemv_checks;

INLINE gemv_checks no_checks(void) { return (gemv_checks){{0}, (ivec)splat(INT32_MAX), {0}}; }

/* Whether the instructions on a part of b were right. A tiny input matters only where nothing in
 * its instruction is above NO_PRODUCT, so b is searched for one only then. */
INLINE int passed(const gemv_checks *checks, const emu_lines *b, const int type) {
    if (any(checks->overflows < 0) || any_half_above(checks->most, largest_field(type))) return 0;
    if (type == EMU_f16 || !any(checks->least_power == power_of(NO_PRODUCT))) return 1;
    return b->along == 2 ? all_in_range(b->data, b->count, b->across, b->depth)
                         : all_in_range(b->data, b->depth, b->along, b->count);
}

/* The largest exponent of the products of each half of b's words. */
INLINE uvec largest_products(const uvec *b, const emu_word *a_exponents, gemv_checks *checks,
                             const int type, const int words) {
    uvec tops[2], most[2];
    UNROLL for (int word = 0; word < words; word++) {
        const uvec of_b = exponents_of(b[word], type);
        const uvec sums = of_b + (uvec)vec_broadcast(a_exponents[word]);
        most[word % 2] = word < 2 ? of_b : max_u16(most[word % 2], of_b);
        tops[word % 2] = word < 2 ? sums : max_u16(tops[word % 2], sums);
    }
    checks->most = max_u16(checks->most, max_u16(most[0], most[1]));
    return max_u16(tops[0], tops[1]);
}

INLINE aligned_sum start_instruction(uvec tops, vec sum, int fraction_bits, gemv_checks *checks) {
    const ivec power = aligning_power(tops, sum);
    checks->least_power = (ivec)min_u32((uvec)checks->least_power, (uvec)power);
    return align_to(power, fraction_bits);
}

/* One instruction for LANES outputs, whose words are consecutive terms. It prefetches one line for
 * each pair, because a burst of prefetches would stall it. */
INLINE vec along_instruction(vec sum, const emu_word *a, const emu_word *a_exponents, const uvec *b,
                             int fraction_bits, gemv_checks *checks, prefetcher *ahead,
                             const int type, const int terms) {
    const uvec tops = largest_products(b, a_exponents, checks, type, terms / 2);
    aligned_sum aligned = start_instruction(larger_half(tops), sum, fraction_bits, checks);
    UNROLL for (int pair = 0; pair < terms / 2; pair++) {
        const widened values = widen_pairs(b[pair], type);
        add_product(&aligned, 0, values.first * vec_broadcast(a[2 * pair]));
        add_product(&aligned, 1, values.second * vec_broadcast(a[2 * pair + 1]));
        prefetch_for_pair(ahead, pair, &aligned.totals[0]);
    }
    return finish_instruction(&aligned, sum, &checks->overflows);
}

INLINE int gemv_along(const emu_pair_gemv gemv, const int type, const int terms) {
    const int fraction_bits = gemv.unit->fraction_bits;
    for (ptrdiff_t line = 0; line < gemv.b.count; line += LANES) {
        emu_lines group = lines_from(gemv.b, 0, line);
        gemv_checks checks = no_checks();
        vec sum = vec_load(gemv.sums + line);
        for (ptrdiff_t h = 0; h < gemv.b.depth; h += EMU_CHUNK_TERMS) {
            uvec pairs[CHUNK_PAIRS];
            prefetcher ahead = ahead_of_group(&group, h);
            transpose_chunk(pairs, lines_from(group, h, 0));
            /* Past b's end, the products are zero, and such an instruction changes nothing. */
            UNROLL for (int t = 0; t < EMU_CHUNK_TERMS; t += terms)
                sum = along_instruction(sum, gemv.a + h + t, gemv.a_exponents + (h + t) / 2,
                                        pairs + t / 2, fraction_bits, &checks, &ahead, type, terms);
        }
        vec_store(gemv.sums + line, sum);
        group.count = at_most(group.count, LANES);
        if (!passed(&checks, &group, type)) return 0;
    }
    return 1;
}

/* One instruction for 2 * LANES outputs, whose words are one term of an even and an odd output. */
INLINE void across_instruction(emu_word *sums, const emu_word *a, const emu_word *a_exponents,
                               const uvec *b, int fraction_bits, gemv_checks *checks,
                               const int type, const int terms) {
    const uvec tops = largest_products(b, a_exponents, checks, type, terms);
    const vec old[2] = {vec_load(sums), vec_load(sums + LANES)};
    aligned_sum even = start_instruction(tops << 16, old[0], fraction_bits, checks);
    aligned_sum odd = start_instruction(tops, old[1], fraction_bits, checks);
    UNROLL for (int t = 0; t < terms; t++) {
        const widened values = widen_pairs(b[t], type);
        add_product(&even, 0, values.first * vec_broadcast(a[t]));
        add_product(&odd, 0, values.second * vec_broadcast(a[t]));
    }
    vec_store(sums, finish_instruction(&even, old[0], &checks->overflows));
    vec_store(sums + LANES, finish_instruction(&odd, old[1], &checks->overflows));
}

INLINE int gemv_across(const emu_pair_gemv gemv, const int type, const int terms) {
    const int fraction_bits = gemv.unit->fraction_bits;
    for (ptrdiff_t h = 0; h < gemv.b.depth; h += terms) {
        emu_lines rows = lines_from(gemv.b, h, 0);
        gemv_checks checks = no_checks();
        rows.depth = at_most(rows.depth, terms);
        for (ptrdiff_t line = 0; line < rows.count; line += PANEL) {
            const char *from = rows.data + 2 * line;
            ptrdiff_t pitch = rows.along;
            uvec padded[16];
            if (rows.depth < terms || rows.count - line < PANEL) {
                const ptrdiff_t count = at_most(rows.count - line, PANEL);
                for (int t = 0; t < terms; t++)
                    padded[t] = t < rows.depth ? load_first(from + t * pitch, count) : (uvec){0};
                from = (const char *)padded, pitch = sizeof padded[0];
            }
            const ptrdiff_t ahead = bytes_ahead(line, rows.count, terms * rows.along);
            uvec words[16];
            UNROLL for (int t = 0; t < terms; t++) {
                prefetch_to_l2(from, ahead);
                words[t] = (uvec)vec_load((const emu_word *)from);
                from = next_row(from, pitch);
            }
            across_instruction(gemv.sums + line, gemv.a + h, gemv.a_exponents + h, words,
                               fraction_bits, &checks, type, terms);
        }
        if (!passed(&checks, &rows, type)) return 0;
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
