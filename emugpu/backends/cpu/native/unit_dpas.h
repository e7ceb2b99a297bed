/* The fast kernel for Intel's DPAS, in f64 lanes, for values in the fast range. It uses the method
 * of unit_general.h, without the special cases. */

/* Whether the unit behaves as DPAS does, which is what this kernel assumes. */
INLINE int is_dpas(const emu_unit *unit) {
    return emu_unit_adds_as_dpas(*unit) && (unit->terms == 8 || unit->terms == 16) &&
           unit->least_exponent <= NO_PRODUCT;
}

typedef struct {
    dvec sums[EMU_STRIP_ROWS][TILE_HALVES];
    dvec b[EMU_MAX_UNIT_TERMS][TILE_HALVES];
    double a[EMU_STRIP_ROWS][EMU_MAX_UNIT_TERMS];
    dvec offsets[EMU_STRIP_ROWS][TILE_HALVES];
} dpas_tile;

/* sum + total - offset, rounded once to f32's precision. The result is never subnormal in f32, nor
 * does it overflow, since the inputs are in the fast range. */
INLINE dvec add_and_round(dvec sum, dvec total, dvec offset) {
    dvec negative = offset - total;
    lvec below = (lvec)(sum - negative), above = (lvec)(negative - sum);
    /* The sum of the two neighbours' bits is odd if they differ, and so is never a false tie. */
    lvec doubled = (below & ~F64_SIGN) + (above & ~F64_SIGN);
    lvec rounded = (doubled + ((UINT64_C(1) << 29) - 1) + (doubled >> 30 & 1)) >> 30 << 29;
    return (dvec)(rounded | (~above & F64_SIGN)); /* `above` is -0 for a zero sum, so it is +0. */
}

/* Find each output's offset: a constant whose ulp is the lowest bit that the unit keeps. */
INLINE void find_offsets(dpas_tile *tile, const emu_strip *strip, const emu_word *b_exponents,
                         ptrdiff_t row, ptrdiff_t h, const int rows, const int vectors) {
    /* An offset is 1.5 * 2^52 ulps. This gives its exponent field and first fraction bit. */
    const int32_t bias = 2 * (1023 + 52 - 2 * BYTE_BIAS - strip->unit.fraction_bits) + 1;
    ivec tops[2][TILE_VECTORS];
    max_exponents_s8(tops, strip, b_exponents, row, h, rows, vectors);
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int half = 0; half < 2 * vectors; half++) {
            ivec top = (tops[r][half / 2] >> 24) * 2 + bias;
            tile->offsets[row + r][half] = (dvec)((lvec)widen_half(top, half % 2) << 51);
        }
}

/* Run one instruction on `rows` by `halves` f64 vectors of the tile. A GEMV sets `reads_b`, and
 * converts b as it reads it, since a copy in the tile would be used only once. */
INLINE void dpas_instruction(dpas_tile *tile, const emu_strip *strip, const emu_word *b,
                             ptrdiff_t row, ptrdiff_t half, const int rows, const int halves,
                             const int reads_b) {
    dvec totals[EMU_STRIP_ROWS][TILE_HALVES];
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < halves; v++) totals[r][v] = tile->offsets[row + r][half + v];
    _Pragma("GCC unroll 2") for (ptrdiff_t t = 0; t < strip->unit.terms; t++) {
        dvec b_values[TILE_HALVES];
        UNROLL for (int v = 0; v < halves; v++)
            if (reads_b) b_values[v] = load_f64(b + t * strip->b_pitch + v * LANES / 2);
            else b_values[v] = tile->b[t][half + v];
        UNROLL for (int r = 0; r < rows; r++) {
            dvec a_value = broadcast_f64(tile->a[row + r][t]);
            UNROLL for (int v = 0; v < halves; v++)
                totals[r][v] = fma_f64(a_value, b_values[v], totals[r][v]);
        }
    }
    __asm__("" : "+r"(tile)); /* or the offsets stay in registers, and the totals spill */
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < halves; v++) {
            dvec *sum = &tile->sums[row + r][half + v];
            *sum = add_and_round(*sum, totals[r][v], tile->offsets[row + r][half + v]);
        }
}

INLINE void dpas_lanes(emu_strip strip, ptrdiff_t lane, const int vectors, const int terms) {
    const ptrdiff_t panel = lane / TILE_LANES, within = lane % TILE_LANES;
    const emu_word *b = strip.b + panel * strip.b_panel + within;
    const emu_word *exponents = strip.b_exponents + panel * strip.exponents_panel + within;
    dpas_tile tile;
    strip.unit.terms = terms;
    load_sums(tile.sums, &strip, lane, vectors);
    for (ptrdiff_t h = 0; h < strip.depth; h += terms) {
        widen_a(tile.a, &strip, h);
        if (strip.rows > 1) widen_b(tile.b, &strip, b, h, vectors);
        if (strip.rows == EMU_STRIP_ROWS && vectors == TILE_VECTORS) {
            UNROLL for (int r = 0; r < EMU_STRIP_ROWS; r += 2)
                find_offsets(&tile, &strip, exponents, r, h, 2, vectors);
            for (ptrdiff_t half = 0; half < TILE_HALVES; half += TILE_VECTORS)
                dpas_instruction(&tile, &strip, b, 0, half, EMU_STRIP_ROWS, TILE_VECTORS, 0);
        } else for (ptrdiff_t r = 0; r < strip.rows; r++) {
            find_offsets(&tile, &strip, exponents, r, h, 1, vectors);
            if (strip.rows > 1) dpas_instruction(&tile, &strip, b, r, 0, 1, 2 * vectors, 0);
            else dpas_instruction(&tile, &strip, b + h * strip.b_pitch, 0, 0, 1, 2 * vectors, 1);
        }
    }
    store_sums(tile.sums, &strip, lane, vectors);
}

/* Returns 0, and writes nothing, if the tile's initial sums are out of range. */
KERNEL int multiply_dpas(const emu_strip *strip, ptrdiff_t lane, ptrdiff_t vectors) {
    if (!sums_in_range(strip, lane, vectors)) return 0;
    if (vectors < TILE_VECTORS)
        for (ptrdiff_t v = 0; v < vectors; v++)
            dpas_lanes(*strip, lane + v * LANES, 1, strip->unit.terms);
    else if (strip->unit.terms == 16) dpas_lanes(*strip, lane, TILE_VECTORS, 16);
    else dpas_lanes(*strip, lane, TILE_VECTORS, 8);
    return 1;
}
