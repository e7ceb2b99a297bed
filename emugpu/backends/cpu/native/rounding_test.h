/* The kernels of the rounding test, for one block of PANEL by PANEL outputs.
 * docs/internals/rounding-test.md proves the bound, with the same names. */

enum { TILE_ROWS = 4, CACHED_TERMS = 128 };

/* For each output: the first pass's sum, and the total of `nearby_power` after each instruction. */
typedef struct { vec sum, powers; } estimate;

/* The largest power of two that is at most |x|, or the next one if |x| is within 1/64 of it. */
INLINE vec nearby_power(vec x) { return (vec)(((uvec)x + (1u << 18)) & 0x7F800000u); }

/* Continue the estimates of TILE_ROWS rows. A word of a and b holds `per_word` terms. Each
 * instruction's products are added up alone, so that the large running sum is rounded only once. */
INLINE void estimate_tile(estimate saved[TILE_ROWS][2], const emu_word *a, const emu_word *b,
                          ptrdiff_t depth, int starts, vec (*const madd)(vec, vec, vec),
                          const int per_word, const int terms) {
    estimate tile[TILE_ROWS][2];
    UNROLL for (int r = 0; r < TILE_ROWS; r++)
        UNROLL for (int v = 0; v < 2; v++) tile[r][v] = starts ? (estimate){{0}, {0}} : saved[r][v];
    for (ptrdiff_t h = 0; h < depth; h += terms) {
        vec parts[TILE_ROWS][2] = {{{0}}};
        UNROLL for (int word = 0; word < terms / per_word; word++, a += PANEL, b += PANEL) {
            vec b_words[2] = {vec_load(b), vec_load(b + LANES)};
            UNROLL for (int v = 0; v < 2; v++) KEEP_IN_REGISTER(b_words[v]);
            UNROLL for (int r = 0; r < TILE_ROWS; r++) {
                const vec a_word = vec_broadcast(a[r]);
                UNROLL for (int v = 0; v < 2; v++)
                    parts[r][v] = madd(a_word, b_words[v], parts[r][v]);
            }
        }
        UNROLL for (int r = 0; r < TILE_ROWS; r++)
            UNROLL for (int v = 0; v < 2; v++) {
                tile[r][v].sum += parts[r][v];
                tile[r][v].powers += nearby_power(tile[r][v].sum);
            }
    }
    UNROLL for (int r = 0; r < TILE_ROWS; r++)
        UNROLL for (int v = 0; v < 2; v++) saved[r][v] = tile[r][v];
}

INLINE void widen_panel(emu_word *to, const emu_word *pairs, ptrdiff_t depth, ptrdiff_t lines) {
    for (ptrdiff_t h = 0; h < depth; h += 2)
        UNROLL for (int line = 0; line < PANEL; line += LANES)
            if (line < lines) {
                const uvec words = (uvec)vec_load(pairs + h / 2 * PANEL + line);
                vec_store(to + h * PANEL + line, widen_pairs(words, EMU_bf16).first);
                vec_store(to + (h + 1) * PANEL + line, widen_pairs(words, EMU_bf16).second);
            }
}

INLINE void write_ends(const emu_pair_block *block, estimate estimates[PANEL][2], emu_word *ends) {
    const float u = 0x1p-24f, terms = (float)block->unit->terms;
    const float quantum = emu_float((uint32_t)(127 - block->unit->fraction_bits) << 23);
    const float lambda = terms * quantum + 2 * u, instructions = (float)block->depth / terms;
    const float margin = (1 + 0x1p-8f) / (1 - 65 * instructions * lambda);
    const vec per_power = vec_broadcast(margin * (lambda + u));
    const float per_norm[2] = {margin * u, margin * (terms + 1) * quantum};
    float of_a[2][PANEL];
    vec of_b[2][2];
    UNROLL for (int norm = 0; norm < 2; norm++)
        UNROLL for (int v = 0; v < 2; v++) {
            const ptrdiff_t at = norm * PANEL + v * LANES;
            vec_store(&of_a[norm][v * LANES], MM(sqrt_ps)(vec_load(block->a.norms + at)));
            of_b[norm][v] = MM(sqrt_ps)(vec_load(block->b.norms + at)) * per_norm[norm];
        }
    for (ptrdiff_t r = 0, rows = block->rows; r < rows; r++)
        UNROLL for (int v = 0; v < 2; v++) {
            vec bound = estimates[r][v].powers * per_power;
            UNROLL for (int norm = 0; norm < 2; norm++)
                bound = madd_f32(vec_broadcast(of_a[norm][r]), of_b[norm][v], bound);
            vec_store(ends + r * PANEL + v * LANES, estimates[r][v].sum - bound);
            vec_store(ends + (rows + r) * PANEL + v * LANES, estimates[r][v].sum + bound);
        }
}

INLINE void enclose_with(const emu_pair_block *block, emu_word *ends,
                         vec (*const madd)(vec, vec, vec), const int per_word, const int terms) {
    estimate estimates[PANEL][2];
    vec wide[2][CACHED_TERMS * 2];
    ptrdiff_t h = 0;
    do {
        const ptrdiff_t depth = at_most(block->depth - h, CACHED_TERMS);
        const emu_word *a = block->a.words + h / 2 * PANEL, *b = block->b.words + h / 2 * PANEL;
        const emu_word *next_a = a + CACHED_TERMS / 2 * PANEL;
        if (per_word == 1) {
            widen_panel((emu_word *)wide[0], a, depth, block->rows);
            widen_panel((emu_word *)wide[1], b, depth, PANEL);
            a = (const emu_word *)wide[0], b = (const emu_word *)wide[1];
        }
        for (ptrdiff_t r = 0; r < block->rows; r += TILE_ROWS) {
            /* The panels of a may be out of the L2 cache. Each tile fetches its share. */
            UNROLL for (int word = 0; word < CACHED_TERMS / 2 * TILE_ROWS; word += LINE_WORDS)
                prefetch_to_l2(next_a, 4 * (r * CACHED_TERMS / 2 + word));
            estimate_tile(estimates + r, a + r, b, depth, h == 0, madd, per_word, terms);
        }
    } while ((h += CACHED_TERMS) < block->depth);
    write_ends(block, estimates, ends);
}

KERNEL void enclose(const emu_pair_block *block, emu_word *ends) {
    if (block->unit->terms == 16) enclose_with(block, ends, madd_f32, 1, 16);
    else enclose_with(block, ends, madd_f32, 1, 8);
}

/* The high half is x rounded to bf16, unless x is NaN. */
INLINE uvec rounded_high_half(vec x) { return (uvec)x + 0x7FFFu + ((uvec)x >> 16 & 1u); }

KERNEL ptrdiff_t list_open(const emu_word *ends, ptrdiff_t rows, ptrdiff_t lines, int32_t *open) {
    const uint64_t used = (UINT64_C(1) << lines) - 1;
    ptrdiff_t count = 0;
    /* Several rows share a mask, which is listed four bits at a time, to spare mispredictions. */
    for (ptrdiff_t first = 0; first < rows; first += 64 / PANEL) {
        uint64_t mask = 0;
        for (ptrdiff_t r = first; r < at_most(first + 64 / PANEL, rows); r++) {
            uint64_t of_row = 0;
            UNROLL for (int line = 0; line < PANEL; line += LANES) {
                const vec low = vec_load(ends + r * PANEL + line);
                const vec high = vec_load(ends + (rows + r) * PANEL + line);
                of_row |= differ_or_nan(rounded_high_half(low) ^ rounded_high_half(high), low, high)
                          << line;
            }
            mask |= (of_row & used) << (r - first) * PANEL;
        }
        int32_t *next = open + count;
        count += __builtin_popcountll(mask);
        do /* Entries past the last are overwritten. */
            UNROLL for (int at = 0; at < 4; at++, mask &= mask - 1)
                *next++ = (int32_t)first * PANEL + __builtin_ctzll(mask | UINT64_C(1) << 63);
        while (mask);
    }
    memset(open + count, 0, PANEL * sizeof *open);
    return count;
}

/* One instruction for LANES outputs from anywhere in the block. */
INLINE vec listed_instruction(vec sum, const emu_word *a, const emu_word *b, uvec outputs,
                              int fraction_bits, ivec *overflows, const int terms) {
    const uvec rows = outputs / PANEL, lines = outputs % PANEL;
    vec products[16];
    uvec tops = {0};
    UNROLL for (int pair = 0; pair < terms / 2; pair++) {
        const uvec of_a = select_lines(a + pair * PANEL, rows);
        const uvec of_b = select_lines(b + pair * PANEL, lines);
        const widened x = widen_pairs(of_a, EMU_bf16), y = widen_pairs(of_b, EMU_bf16);
        tops = max_u16(tops, exponents_of(of_a, EMU_bf16) + exponents_of(of_b, EMU_bf16));
        products[2 * pair] = x.first * y.first;
        products[2 * pair + 1] = x.second * y.second;
    }
    aligned_sum aligned = align_to(aligning_power(larger_half(tops), sum), fraction_bits);
    UNROLL for (int t = 0; t < terms; t++) add_product(&aligned, t, products[t]);
    return finish_instruction(&aligned, sum, overflows);
}

INLINE int recompute_with(const emu_pair_block block, const int32_t *open, ptrdiff_t count,
                          emu_word *sums, const int terms) {
    const int fraction_bits = block.unit->fraction_bits;
    ivec overflows = {0};
    for (ptrdiff_t at = 0; at < count; at += LANES) vec_store(sums + at, (vec){0});
    for (ptrdiff_t h = 0; h < block.depth; h += terms) {
        const emu_word *a = block.a.words + h / 2 * PANEL, *b = block.b.words + h / 2 * PANEL;
        for (ptrdiff_t at = 0; at < count; at += LANES) {
            __asm__("" : "+r"(a), "+r"(b)); /* or GCC copies the inputs to the stack */
            const uvec outputs = (uvec)vec_load((const emu_word *)open + at);
            vec_store(sums + at, listed_instruction(vec_load(sums + at), a, b, outputs,
                                                    fraction_bits, &overflows, terms));
        }
    }
    return !any(overflows < 0);
}

KERNEL int recompute_truncating(const emu_pair_block *block, const int32_t *open, ptrdiff_t count,
                                emu_word *sums) {
    return block->unit->terms == 16 ? recompute_with(*block, open, count, sums, 16)
                                    : recompute_with(*block, open, count, sums, 8);
}

KERNEL int recompute(const emu_pair_block *block, const int32_t *open, ptrdiff_t count,
                     emu_word *sums) {
    emu_round_towards(EMU_ZERO);
    const int fits = recompute_truncating(block, open, count, sums);
    emu_round_towards(EMU_NEAREST);
    return fits;
}

#define SHARED_PAIR_KERNELS                                                                   \
    .panel_lines = PANEL, .scan_vector = scan_vector, .gemv = gemv, .interleave = interleave, \
    .pack = pack, .list_open = list_open, .recompute = recompute
