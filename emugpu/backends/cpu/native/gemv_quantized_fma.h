/* A faster quantized GEMV, at four instructions per product, for weights that are not rounded to
 * f16 or bf16. dequantize.h includes it.
 *
 * If zero_point * scale is exact, as it is with 16-bit scales, (q - zero_point) * scale is a single
 * FMA. And q can be masked in place, with no shift, if its scale is divided by that power of two.
 */

enum { FUSED_VECTORS = 4, FUSED_ROWS = 16, MOST_FUSED_LANES = 3072 };

/* Whether zero_point * scale is exact in every lane, and the zero points are small integers. Scales
 * must be positive, or a zero weight would get the wrong sign. */
INLINE int can_fuse(const emu_quantized *b) {
    ivec fits = (ivec){0} - 1;
    for (ptrdiff_t lane = 0; lane < b->lanes; lane += LANES) {
        vec zero_point = vec_load(b->zero_points + lane), scale = vec_load(b->scales + lane);
        fits &= (madd_f32(zero_point, scale, -(zero_point * scale)) == 0.0f) &
                (scale > 0x1p-64f) & (scale < 0x1p64f);
    }
    return b->has_small_zero_points && !any(~fits);
}

/* The scale for a field that is masked in place. The top field is shifted down instead, since its
 * high bit would be converted as a sign. */
INLINE vec shifted_scale(vec scale, const int field, const int bits) {
    return scale * (field == 32 / bits - 1 ? 1.0f : 1.0f / (float)(1 << field * bits));
}

/* Dequantize one field of each word. `offset` is -zero_point * scale. */
INLINE vec dequantize_field(uvec word, uint32_t mask, vec scale, vec offset, const int field,
                            const int bits) {
    uvec q = field < 32 / bits - 1 ? word & mask << field * bits
             : bits == 4           ? word >> 28
                                   : word >> 24 & mask;
    return madd_f32(vec_from_integers((ivec)q), scale, offset);
}

/* For a column-major b, where a word holds consecutive k elements of one lane. */
INLINE void gemv_fma_columns(const emu_quantized b, const emu_word *a, emu_word *to, ptrdiff_t lane,
                             const int bits) {
    const int fields = 32 / bits;
    const ptrdiff_t step = b.view.col * bits / 8, count = b.depth / fields;
    const char *from = b.view.data + lane * step;
    vec sums[FUSED_VECTORS], offsets[FUSED_VECTORS], scales[FUSED_VECTORS][8];
    UNROLL for (int v = 0; v < FUSED_VECTORS; v++) {
        vec scale = vec_load(b.scales + lane + v * LANES);
        sums[v] = vec_load(to + lane + v * LANES);
        offsets[v] = -(vec_load(b.zero_points + lane + v * LANES) * scale);
        UNROLL for (int f = 0; f < fields; f++) scales[v][f] = shifted_scale(scale, f, bits);
    }
    for (ptrdiff_t first = 0; first < count; first += LINE_WORDS, from += 4 * LINE_WORDS) {
        uvec words[FUSED_VECTORS][LINE_WORDS];
        ptrdiff_t taken = 0;
        _Pragma("GCC unroll 1") for (int v = 0; v < FUSED_VECTORS; v++)
            taken = load_columns(words[v], from + v * LANES * step, step, count - first);
        for (ptrdiff_t w = 0; w < taken; w++, a += fields) {
            uvec word[FUSED_VECTORS];
            UNROLL for (int v = 0; v < FUSED_VECTORS; v++) {
                prefetch_column(from + v * LANES * step, step, w);
                word[v] = words[v][w] ^ in_each_field(b.flip, bits);
            }
            UNROLL for (int f = 0; f < fields; f++)
                UNROLL for (int v = 0; v < FUSED_VECTORS; v++) {
                    vec weight = dequantize_field(word[v], bits == 4 ? 15 : b.mask, scales[v][f],
                                                  offsets[v], f, bits);
                    sums[v] = madd_f32(vec_broadcast(a[f]), weight, sums[v]);
                    KEEP_IN_REGISTER(sums[v]);
                }
        }
    }
    UNROLL for (int v = 0; v < FUSED_VECTORS; v++) vec_store(to + lane + v * LANES, sums[v]);
}

/* Deinterleave: vector f gets the lanes f, f + fields, ..., whose weights are field f of a word. */
INLINE void deinterleave(vec *to, const emu_word *from, const int fields) {
    UNROLL for (int f = 0; f < fields; f += 4)
        vec_four_words(to + f, (const char *)(from + f), 4 * fields);
}

/* For a row-major b, where a word holds one k element of consecutive lanes. */
INLINE void gemv_fma_rows(const emu_quantized b, const emu_word *a, emu_word *to, const int bits) {
    enum { MOST = MOST_FUSED_LANES / LANES };
    const int fields = 32 / bits;
    const ptrdiff_t step = b.view.row * bits / 8, vectors = b.lanes / LANES;
    vec sums[MOST], offsets[MOST], scales[MOST];
    for (ptrdiff_t v = 0; v < vectors; v += fields) {
        deinterleave(sums + v, to + v * LANES, fields);
        deinterleave(offsets + v, b.zero_points + v * LANES, fields);
        deinterleave(scales + v, b.scales + v * LANES, fields);
        UNROLL for (int f = 0; f < fields; f++) {
            offsets[v + f] = -(offsets[v + f] * scales[v + f]);
            scales[v + f] = shifted_scale(scales[v + f], f, bits);
        }
    }
    for (ptrdiff_t first = 0; first < b.depth; first += FUSED_ROWS)
        for (ptrdiff_t v = 0; v < vectors; v += fields) {
            const char *from = b.view.data + first * step + v / fields * 4 * LANES;
            vec own[8];
            UNROLL for (int f = 0; f < fields; f++) own[f] = sums[v + f];
            for (ptrdiff_t h = first; h < first + FUSED_ROWS && h < b.depth; h++, from += step) {
                uvec word = (uvec)vec_load((const emu_word *)from) ^ in_each_field(b.flip, bits);
                prefetch(from, FUSED_ROWS * step);
                UNROLL for (int f = 0; f < fields; f++) {
                    vec weight = dequantize_field(word, bits == 4 ? 15 : b.mask, scales[v + f],
                                                  offsets[v + f], f, bits);
                    own[f] = madd_f32(vec_broadcast(a[h]), weight, own[f]);
                }
            }
            UNROLL for (int f = 0; f < fields; f++) sums[v + f] = own[f];
        }
    for (ptrdiff_t v = 0; v < vectors; v += fields)
        for (int l = 0; l < LANES; l++)
            UNROLL for (int f = 0; f < fields; f++) to[v * LANES + l * fields + f] = sums[v + f][l];
}

/* Returns how many leading lanes it has computed, which is 0 if the method does not apply. */
KERNEL ptrdiff_t gemv_quantized_fma(const emu_quantized *given, const emu_word *a, emu_word *sums) {
    emu_quantized b = *given;
    const int by_rows = b.view.col == 1;
    b.lanes = b.lanes < MOST_FUSED_LANES ? b.lanes : MOST_FUSED_LANES;
    b.lanes -= b.lanes % (LANES * (by_rows && b.view.nibbles ? 8 : 4));
    if (!can_fuse(&b)) return 0;
    if (by_rows && b.view.nibbles) gemv_fma_rows(b, a, sums, 4);
    else if (by_rows) gemv_fma_rows(b, a, sums, 8);
    else for (ptrdiff_t lane = 0; lane < b.lanes; lane += FUSED_VECTORS * LANES)
        if (b.view.nibbles) gemv_fma_columns(b, a, sums, lane, 4);
        else gemv_fma_columns(b, a, sums, lane, 8);
    return b.lanes;
}
