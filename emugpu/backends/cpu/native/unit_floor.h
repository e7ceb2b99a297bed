/* Intel's DPAS on tame values, in f64 lanes: unit_wide.h's method, without its rare cases.
 * An isa_*.c file includes it. */

INLINE int is_floored(const emu_unit *unit) {
    return unit->floors && unit->adds_late && unit->rounds_nearest && unit->result_bits == 23 &&
           !unit->sums_f16 && (unit->terms == 8 || unit->terms == 16) &&
           unit->least_exponent <= NO_PRODUCT;
}

typedef struct {
    dvec sums[EMU_STRIP_ROWS][TILE_HALVES];
    dvec b[EMU_MAX_UNIT_TERMS][TILE_HALVES];
    double a[EMU_STRIP_ROWS][EMU_MAX_UNIT_TERMS];
    dvec offsets[EMU_STRIP_ROWS][TILE_HALVES];
} floor_tile;

/* sum + total - offset, rounded once to f32's precision. Tame sums stay in its normal range. */
INLINE dvec late_sum(dvec sum, dvec total, dvec offset) {
    dvec negative = offset - total;
    lvec below = (lvec)(sum - negative), above = (lvec)(negative - sum);
    /* The sum of the two neighbours' bits is odd if they differ, and so is never a false tie. */
    lvec doubled = (below & ~F64_SIGN) + (above & ~F64_SIGN);
    lvec rounded = (doubled + ((UINT64_C(1) << 29) - 1) + (doubled >> 30 & 1)) >> 30 << 29;
    return (dvec)(rounded | (below & F64_SIGN));
}

INLINE void find_offsets(floor_tile *tile, const emu_strip *strip, const emu_word *b_exponents,
                         ptrdiff_t row, ptrdiff_t h, const int rows, const int vectors) {
    /* An offset is 1.5 * 2^52 last places: these are its exponent and first fraction bit. */
    const int32_t bias = 2 * (1023 + 52 - 2 * BYTE_BIAS - strip->unit.fraction_bits) + 1;
    ivec tops[2][TILE_VECTORS];
    top_bytes(tops, strip, b_exponents, row, h, rows, vectors);
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int half = 0; half < 2 * vectors; half++) {
            ivec top = (tops[r][half / 2] >> 24) * 2 + bias;
            tile->offsets[row + r][half] = (dvec)((lvec)widen_half(top, half % 2) << 51);
        }
}

/* One instruction for `rows` by `halves` of the tile. With `has_b` there is only one row, which
 * would use the tile's widened b only once, and so widens its own. */
INLINE void floor_block(floor_tile *tile, const emu_strip *strip, const emu_word *b, ptrdiff_t row,
                        ptrdiff_t half, const int rows, const int halves, const int has_b) {
    dvec totals[EMU_STRIP_ROWS][TILE_HALVES];
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < halves; v++) totals[r][v] = tile->offsets[row + r][half + v];
    _Pragma("GCC unroll 2") for (ptrdiff_t t = 0; t < strip->unit.terms; t++) {
        dvec terms[TILE_HALVES];
        UNROLL for (int v = 0; v < halves; v++)
            if (has_b) terms[v] = load_f64(b + t * strip->b_pitch + v * LANES / 2);
            else terms[v] = tile->b[t][half + v];
        UNROLL for (int r = 0; r < rows; r++) {
            dvec factor = broadcast_f64(tile->a[row + r][t]);
            UNROLL for (int v = 0; v < halves; v++)
                totals[r][v] = fma_f64(factor, terms[v], totals[r][v]);
        }
    }
    __asm__("" : "+r"(tile)); /* or the offsets would be kept, and crowd out the totals */
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < halves; v++) {
            dvec *sum = &tile->sums[row + r][half + v];
            *sum = late_sum(*sum, totals[r][v], tile->offsets[row + r][half + v]);
        }
}

INLINE void floor_lanes(emu_strip strip, ptrdiff_t lane, const int vectors, const int terms) {
    const ptrdiff_t panel = lane / TILE_LANES, within = lane % TILE_LANES;
    const emu_word *b = strip.b + panel * strip.b_panel + within;
    const emu_word *exponents = strip.b_exponents + panel * strip.exponents_panel + within;
    floor_tile tile;
    strip.unit.terms = terms;
    load_sums(tile.sums, &strip, lane, vectors);
    for (ptrdiff_t h = 0; h < strip.depth; h += terms) {
        widen_rows(tile.a, &strip, h);
        if (strip.rows > 1) widen_terms(tile.b, &strip, b, h, vectors);
        if (strip.rows == EMU_STRIP_ROWS && vectors == TILE_VECTORS) {
            UNROLL for (int r = 0; r < EMU_STRIP_ROWS; r += 2)
                find_offsets(&tile, &strip, exponents, r, h, 2, vectors);
            for (ptrdiff_t half = 0; half < TILE_HALVES; half += TILE_VECTORS)
                floor_block(&tile, &strip, b, 0, half, EMU_STRIP_ROWS, TILE_VECTORS, 0);
        } else for (ptrdiff_t r = 0; r < strip.rows; r++) {
            find_offsets(&tile, &strip, exponents, r, h, 1, vectors);
            if (strip.rows > 1) floor_block(&tile, &strip, b, r, 0, 1, 2 * vectors, 0);
            else floor_block(&tile, &strip, b + h * strip.b_pitch, 0, 0, 1, 2 * vectors, 1);
        }
    }
    store_sums(tile.sums, &strip, lane, vectors);
}

/* Returns 0, and writes nothing, if the tile is beyond this kernel. */
KERNEL int multiply_floored(const emu_strip *strip, ptrdiff_t lane, ptrdiff_t vectors) {
    if (!starts_tame(strip, lane, vectors)) return 0;
    if (vectors < TILE_VECTORS)
        for (ptrdiff_t v = 0; v < vectors; v++)
            floor_lanes(*strip, lane + v * LANES, 1, strip->unit.terms);
    else if (strip->unit.terms == 16) floor_lanes(*strip, lane, TILE_VECTORS, 16);
    else floor_lanes(*strip, lane, TILE_VECTORS, 8);
    return 1;
}
