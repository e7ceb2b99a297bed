/* Packs bf16 lines into panels of pairs, and measures what the rounding test's bound needs. */

/* The least nonzero magnitude, less one, and the largest magnitude, in each half of a word. */
typedef struct { uvec least, most; } extremes;

/* Store a chunk of LANES lines, and add to their two squared norms. The first weights each term by
 * the roundings that it goes through in its instruction's first pass. The second has one term for
 * each instruction: the largest power of two in it. */
INLINE void store_chunk(const uvec pairs[CHUNK_PAIRS], emu_word *words, emu_word *norms,
                        extremes *seen, prefetcher ahead, const int terms) {
    vec weighted = vec_load(norms), powers = vec_load(norms + PANEL);
    UNROLL for (int first = 0; first < CHUNK_PAIRS; first += terms / 2) {
        vec so_far = {0}, prefixes = {0};
        uvec most = {0};
        UNROLL for (int pair = first; pair < first + terms / 2; pair++) {
            const uvec sizes = pairs[pair] & in_both_halves(0x7FFF);
            /* Unmasked, a zero beside a nonzero would be a subnormal, which some CPUs stall on. */
            const widened values = widen_pairs(sizes, EMU_bf16);
            vec_store(words + pair * PANEL, (vec)pairs[pair]);
            so_far += madd_f32(values.first, values.first, values.second * values.second);
            prefixes += so_far;
            most = max_u16(most, sizes);
            seen->least = min_u16(seen->least, (uvec)((halves)sizes - 1));
            prefetch_for_pair(&ahead, pair, &most);
        }
        const vec power = (vec)(larger_half(most) & 0x7F800000u);
        weighted = madd_f32(prefixes, vec_broadcast(2), weighted);
        powers = madd_f32(power, power, powers);
        seen->most = max_u16(seen->most, most);
    }
    vec_store(norms, weighted);
    vec_store(norms + PANEL, powers);
}

INLINE void pack_chunk(const emu_lines *lines, const emu_pair_panels *to, ptrdiff_t h,
                       ptrdiff_t line, extremes *seen, const int terms) {
    const ptrdiff_t offset = line / PANEL * to->stride + line % PANEL;
    emu_word *words = to->words + offset + h / 2 * PANEL;
    if (line >= lines->count) {
        for (int pair = 0; pair < CHUNK_PAIRS; pair++) vec_store(words + pair * PANEL, (vec){0});
        return;
    }
    const emu_lines rest = lines_from(*lines, h, line);
    uvec pairs[CHUNK_PAIRS];
    prefetcher ahead;
    if (rest.across == 2 && rest.depth >= EMU_CHUNK_TERMS && rest.count >= LANES) {
        const char *row = rest.data;
        UNROLL for (int pair = 0; pair < CHUNK_PAIRS; pair++) {
            pairs[pair] = (uvec)vec_widen(row, EMU_bf16, 0) >> 16;
            row = next_row(row, rest.along);
            pairs[pair] |= (uvec)vec_widen(row, EMU_bf16, 0);
            row = next_row(row, rest.along);
        }
        /* The groups that share a cache line share out its rows in the next chunk. */
        const ptrdiff_t first = line % EMU_CHUNK_TERMS;
        ahead = (prefetcher){next_row(row, first * rest.along + 2 * (EMU_CHUNK_TERMS - 1 - first)),
                             rest.along};
    } else {
        const emu_lines group = lines_from(*lines, 0, line);
        ahead = ahead_of_group(&group, h);
        transpose_chunk(pairs, rest);
    }
    store_chunk(pairs, words, to->norms + offset, seen, ahead, terms);
}

INLINE int pack_lines(const emu_lines lines, const emu_pair_panels to, const int terms) {
    const ptrdiff_t padded = (lines.count + PANEL - 1) / PANEL * PANEL;
    /* Go through the source in the order of its memory. */
    const ptrdiff_t width = lines.across == 2 ? padded : LANES;
    extremes seen = {splat(~0u), {0}};
    for (ptrdiff_t first = 0; first < padded; first += width)
        for (ptrdiff_t h = 0; h < lines.depth; h += EMU_CHUNK_TERMS)
            for (ptrdiff_t line = first; line < first + width; line += LANES)
                pack_chunk(&lines, &to, h, line, &seen, terms);
    return !any_half_above(~seen.least, 0xFFFFu - (field_of(SMALLEST) - 1)) &&
           !any_half_above(seen.most, field_of(PAST_LARGEST) - 1);
}

KERNEL int pack(const emu_lines *lines, const emu_pair_panels *to, int terms) {
    return terms == 16 ? pack_lines(*lines, *to, 16) : pack_lines(*lines, *to, 8);
}
