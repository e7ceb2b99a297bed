/* The micro-kernel, for any vector width and any kind of term. An isa_*.c file includes it.
 *
 * Lanes hold different outputs, never different k, so each output has one chain in ascending k.
 */

typedef vec (*term_function)(vec a, vec b, vec sum);

INLINE void multiply_tile(const emu_strip *strip, const emu_word *b, ptrdiff_t lane,
                          const int rows, const int vectors, const term_function term) {
    vec sums[EMU_STRIP_ROWS][TILE_VECTORS];
    const emu_word *a[EMU_STRIP_ROWS];
    const emu_word *in = strip->in;
    emu_word *out = strip->out + lane;
    const ptrdiff_t b_pitch = strip->b_pitch, b_ahead = strip->b_ahead, depth = strip->depth;
    const ptrdiff_t in_pitch = strip->in_pitch, out_pitch = strip->out_pitch;
    /* With very few rows the loads alone keep the load units busy. */
    const int prefetched_lanes = rows > 2 ? vectors * LANES : 0;

    UNROLL for (int r = 0; r < rows; r++) {
        a[r] = strip->a + r * strip->a_pitch;
        UNROLL for (int v = 0; v < vectors; v++)
            sums[r][v] = in ? vec_load(in + r * in_pitch + lane + v * LANES) : vec_broadcast(0.0f);
        UNROLL for (int l = 0; l < prefetched_lanes; l += LINE_WORDS)
            __builtin_prefetch(out + r * out_pitch + l, 1);
    }
    ptrdiff_t first = 0;
#ifdef HAS_ADD_FOURS
    if (term == term_f32 && rows == EMU_STRIP_ROWS && vectors == TILE_VECTORS)
        first = add_fours(sums, a, b, b_pitch, depth);
#endif
    _Pragma("GCC unroll 2") for (ptrdiff_t h = first; h < depth; h++) {
        const emu_word *b_row = b + h * b_pitch;
        vec terms[TILE_VECTORS];
        UNROLL for (int l = 0; l < prefetched_lanes; l += LINE_WORDS)
            prefetch(b_row + l, b_ahead);
        UNROLL for (int v = 0; v < vectors; v++) terms[v] = vec_load(b_row + v * LANES);
        UNROLL for (int r = 0; r < rows; r++) {
            vec factor = vec_broadcast(a[r][h]);
            UNROLL for (int v = 0; v < vectors; v++)
                sums[r][v] = term(factor, terms[v], sums[r][v]);
        }
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++)
            vec_store(out + r * out_pitch + v * LANES, sums[r][v]);
}

/* The switches turn the tile's shape into constants, so that its sums live in registers. */
INLINE void multiply_rows(const emu_strip *strip, const int rows, const term_function term) {
    for (ptrdiff_t lane = 0; lane < strip->lanes; lane += TILE_LANES) {
        const emu_word *b = strip->b + lane / TILE_LANES * strip->b_panel;
        switch ((strip->lanes - lane) / LANES) {
        case 1: multiply_tile(strip, b, lane, rows, 1, term); break;
#if TILE_VECTORS == 4
        case 2: multiply_tile(strip, b, lane, rows, 2, term); break;
        case 3: multiply_tile(strip, b, lane, rows, 3, term); break;
#endif
        default: multiply_tile(strip, b, lane, rows, TILE_VECTORS, term);
        }
    }
}

INLINE void multiply_strip(const emu_strip *strip, const term_function term) {
    /* Give the CPU's own prefetcher a start on the next strip's rows. */
    for (ptrdiff_t r = EMU_STRIP_ROWS; r < 2 * EMU_STRIP_ROWS && strip->rows == EMU_STRIP_ROWS; r++)
        UNROLL for (int line = 0; line < 4; line++)
            prefetch(strip->a, 4 * r * strip->a_pitch + 64 * line);
    switch (strip->rows) {
    case 1: multiply_rows(strip, 1, term); break;
    case 2: multiply_rows(strip, 2, term); break;
    case 3: multiply_rows(strip, 3, term); break;
    case 4: multiply_rows(strip, 4, term); break;
    case 5: multiply_rows(strip, 5, term); break;
    default: multiply_rows(strip, EMU_STRIP_ROWS, term);
    }
}

KERNEL void multiply_f32(const emu_strip *strip) {
    const int is_wide = strip->b_panel == TILE_LANES && strip->lanes > TILE_LANES;
    if (strip->rows == 1 && is_wide) multiply_row(strip);
    else multiply_strip(strip, term_f32);
}

KERNEL void multiply_f16(const emu_strip *strip) { multiply_strip(strip, term_f16); }
KERNEL void multiply_s32(const emu_strip *strip) { multiply_strip(strip, term_s32); }
