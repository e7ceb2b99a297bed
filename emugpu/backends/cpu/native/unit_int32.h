/* The fast kernel for NVIDIA's tensor cores, in f32 and int32 lanes, for values in the fast range.
 *
 * Each product is exact in f32. Let E be the largest exponent in an instruction. Scaling a product
 * by 2^(fraction_bits - E) and converting it to int32 truncates it exactly as the hardware does.
 * The CPU must be rounding towards zero, which is how the hardware rounds the final sum.
 */

enum { LEAST_OF_E4M3 = -6 };

/* Whether the unit truncates both products and sums, and keeps few enough bits for int32. */
INLINE int suits_int32(const emu_unit *unit) {
    return !unit->floors && !unit->adds_late && !unit->rounds_nearest && !unit->sums_f16 &&
           unit->fraction_bits <= 25 && unit->least_exponent <= NO_PRODUCT;
}

typedef struct {
    vec sums[EMU_STRIP_ROWS][TILE_VECTORS];
    uvec peak; /* the largest total + limit; above 2 * limit, an int32 total may have wrapped */
    uint32_t limit;
} int32_tile;

/* Run the instruction at k index h on `rows` by `vectors` of the tile. */
INLINE void int32_instruction(int32_tile *tile, const emu_strip *strip, const emu_word *b,
                              const emu_word *b_exponents, ptrdiff_t row, ptrdiff_t vector,
                              ptrdiff_t h, const int rows, const int vectors) {
    const int32_t fraction = strip->unit.fraction_bits << 23;
    ivec tops[2][TILE_VECTORS], totals[2][TILE_VECTORS];
    vec scales[2][TILE_VECTORS];
    max_exponents_s8(tops, strip, b_exponents + vector * LANES, row, h, rows, vectors);
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) {
            vec sum = tile->sums[row + r][vector + v];
            ivec of_products = (tops[r][v] >> 1) + ((127 - 2 * BYTE_BIAS) << 23);
            ivec top = max_s32(of_products, (ivec)sum & 0x7FFFFFFF) & 0x7F800000;
            scales[r][v] = (vec)((254u << 23) + (uint32_t)fraction - (uvec)top);
            totals[r][v] = vec_truncate(sum * scales[r][v]);
        }
    const emu_word *a = strip->a + row * strip->a_pitch + h;
    b += h * strip->b_pitch + vector * LANES;
    _Pragma("GCC unroll 1") for (const emu_word *end = a + strip->unit.terms; a < end; a += 4)
        UNROLL for (int t = 0; t < 4; t++, b += strip->b_pitch)
            UNROLL for (int r = 0; r < rows; r++) {
                vec a_value = vec_broadcast(a[r * strip->a_pitch + t]);
                UNROLL for (int v = 0; v < vectors; v++) {
                    ivec aligned = vec_truncate(a_value * vec_load(b + v * LANES) * scales[r][v]);
                    totals[r][v] = (ivec)((uvec)totals[r][v] + (uvec)aligned);
                    KEEP_IN_REGISTER(totals[r][v]);
                }
            }
    const uint32_t kept = ~0u << (23 - strip->unit.result_bits);
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) {
            vec ulp = (vec)((254u << 23) - (uvec)scales[r][v]);
            tile->peak = max_u32(tile->peak, (uvec)totals[r][v] + tile->limit);
            tile->sums[row + r][vector + v] =
                (vec)((uvec)(vec_from_integers(totals[r][v]) * ulp) & kept);
        }
}

/* Run all of k on `vectors` of the tile, two rows at a time. A non-zero `terms` fixes the
 * instruction's length and f32 results at compile time. */
INLINE void int32_columns(int32_tile *tile, emu_strip strip, const emu_word *b,
                          const emu_word *exponents, ptrdiff_t vector, const int vectors,
                          const int terms) {
    const ptrdiff_t paired = strip.rows & ~1;
    if (terms) strip.unit.terms = terms, strip.unit.result_bits = 23;
    for (ptrdiff_t h = 0; paired && h < strip.depth; h += strip.unit.terms)
        for (ptrdiff_t r = 0; r < paired; r += 2)
            int32_instruction(tile, &strip, b, exponents, r, vector, h, 2, vectors);
    for (ptrdiff_t h = 0; paired < strip.rows && h < strip.depth; h += strip.unit.terms)
        int32_instruction(tile, &strip, b, exponents, paired, vector, h, 1, vectors);
}

/* A bound that detects int32 overflow: a total that has wrapped always exceeds it in magnitude.
 * Returns 0 if there is no such bound. */
INLINE uint32_t safe_total(const emu_unit *unit) {
    /* The largest product of significands, in sixteenths. e4m3 is only ever multiplied by fp8,
     * whose significands are short. */
    const int has_e4m3 = unit->least_a == LEAST_OF_E4M3 || unit->least_b == LEAST_OF_E4M3;
    const int64_t largest = has_e4m3 ? 57 : 64;
    const int64_t most = (unit->terms * largest + 32) << unit->fraction_bits >> 4;
    const int64_t room = (INT64_C(1) << 32) - most;
    if (room <= 0) return 0;
    return room < INT32_MAX ? (uint32_t)room - 1u : INT32_MAX;
}

/* Returns 0, and writes nothing, if the initial sums are out of range or a total may overflow. */
KERNEL int multiply_int32(const emu_strip *given, ptrdiff_t lane, ptrdiff_t vectors) {
    if (!safe_total(&given->unit) || !sums_in_range(given, lane, vectors)) return 0;
    const emu_strip strip = *given;
    const emu_word *b = strip.b + lane / TILE_LANES * strip.b_panel;
    const emu_word *exponents = strip.b_exponents + lane / TILE_LANES * strip.exponents_panel;
    int32_tile tile;
    tile.peak = (uvec){0};
    tile.limit = safe_total(&strip.unit);
    for (ptrdiff_t r = 0; r < strip.rows; r++)
        for (ptrdiff_t v = 0; v < vectors; v++) {
            vec sums = strip.in ? vec_load(strip.in + r * strip.in_pitch + lane + v * LANES)
                                : vec_broadcast(0.0f);
            KEEP_IN_REGISTER(sums); /* or GCC copies with `rep movs`, which is slow to start */
            tile.sums[r][v] = sums;
        }

    /* The commonest units get loops of constant length, with no truncation below f32's 23 bits. */
    const int usual = strip.unit.result_bits == 23 ? strip.unit.terms : 0;
    if (vectors < TILE_VECTORS)
        for (ptrdiff_t v = 0; v < vectors; v++)
            if (usual == 16) int32_columns(&tile, strip, b, exponents, v, 1, 16);
            else int32_columns(&tile, strip, b, exponents, v, 1, 0);
    else if (usual == 16) int32_columns(&tile, strip, b, exponents, 0, TILE_VECTORS, 16);
    else if (usual == 8) int32_columns(&tile, strip, b, exponents, 0, TILE_VECTORS, 8);
    else int32_columns(&tile, strip, b, exponents, 0, TILE_VECTORS, 0);
    if (any(tile.peak > 2 * tile.limit)) return 0;
    for (ptrdiff_t r = 0; r < strip.rows; r++)
        for (ptrdiff_t v = 0; v < vectors; v++) {
            vec sums = tile.sums[r][v];
            KEEP_IN_REGISTER(sums);
            vec_store(strip.out + r * strip.out_pitch + lane + v * LANES, sums);
        }
    return 1;
}
