/* Continues chains at listed k indices, with the outputs in the vector lanes. */

enum { PIECE_ROWS = 3, PIECE_VECTORS = LANES < 16 ? 4 : 2 };
enum { PIECE_SUMS = PIECE_ROWS * PIECE_VECTORS };

/* Accumulate a piece into the tile at (row, lane). With `streams`, b is read in place. */
INLINE void piece_tile(const emu_chain_strip *strip, emu_piece piece, ptrdiff_t row, ptrdiff_t lane,
                       const int rows, const int vectors, const int type, const int streams) {
    const ptrdiff_t size = emu_itemsize(type), pitch = strip->pitch, b_pitch = strip->b.row;
    emu_word *out = strip->sums + (piece.chain * strip->rows + row) * pitch + lane;
    const emu_word *a = strip->a + row * strip->a_pitch;
    const char *b = strip->b.data + lane * size;
    const int prefetched = streams ? vectors * LANES * (int)size : 0;
    /* Prefetch along a long row, and near its end the start of a later one. */
    const int is_long = strip->lanes > 2 * NEAR_WORDS;
    const int stays = is_long && (strip->lanes - lane) * size > 4 * NEAR_WORDS;
    const ptrdiff_t back = is_long ? strip->lanes * size - 4 * NEAR_WORDS : 0;
    vec sums[PIECE_SUMS];
    UNROLL for (int e = 0; e < rows * vectors; e++)
        sums[e] = piece.starts ? vec_broadcast(0.0f)
                               : vec_load(out + e / vectors * pitch + e % vectors * LANES);
    for (ptrdiff_t at = piece.begin; at < piece.end; at++) {
        const ptrdiff_t k = strip->k_indices[at];
        const char *from = b + (k - strip->first_k) * b_pitch;
        const ptrdiff_t next = stays ? k * b_pitch + 4 * NEAR_WORDS
                                     : strip->k_indices[at + EMU_READ_AHEAD] * b_pitch - back;
        UNROLL for (int byte = 0; byte < prefetched; byte += 64) prefetch(b, next + byte);
        vec a_values[PIECE_ROWS];
        UNROLL for (int r = 0; r < rows; r++)
            a_values[r] = vec_broadcast(a[r * strip->a_pitch + k]);
        UNROLL for (int v = 0; v < vectors; v++) {
            vec b_value = vec_widen(from + v * LANES * size, type, 0);
            UNROLL for (int r = 0; r < rows; r++)
                sums[r * vectors + v] = madd_f32(a_values[r], b_value, sums[r * vectors + v]);
        }
    }
    UNROLL for (int e = 0; e < rows * vectors; e++)
        vec_store(out + e / vectors * pitch + e % vectors * LANES, sums[e]);
}

/* All the rows for some vectors of lanes. Only the first tile prefetches. */
INLINE void piece_rows(const emu_chain_strip *strip, emu_piece piece, ptrdiff_t lane,
                       const int vectors, const int type, const int streams) {
    const ptrdiff_t first = (strip->rows - 1) % PIECE_ROWS + 1;
    if (first == 1) piece_tile(strip, piece, 0, lane, 1, vectors, type, streams);
    else if (first == 2) piece_tile(strip, piece, 0, lane, 2, vectors, type, streams);
    else piece_tile(strip, piece, 0, lane, PIECE_ROWS, vectors, type, streams);
    for (ptrdiff_t row = first; row < strip->rows; row += PIECE_ROWS)
        piece_tile(strip, piece, row, lane, PIECE_ROWS, vectors, type, 0);
}

INLINE void piece_lanes(const emu_chain_strip *strip, emu_piece piece, const int type,
                        const int streams) {
    const ptrdiff_t wide = PIECE_VECTORS * LANES;
    ptrdiff_t lane = 0;
    for (; streams && strip->rows == 1 && lane + 2 * wide <= strip->lanes; lane += 2 * wide)
        piece_tile(strip, piece, 0, lane, 1, 2 * PIECE_VECTORS, type, streams);
    for (; lane + wide <= strip->lanes; lane += wide)
        piece_rows(strip, piece, lane, PIECE_VECTORS, type, streams);
    for (; lane < strip->lanes; lane += LANES) piece_rows(strip, piece, lane, 1, type, streams);
}

/* A few rows of b at a time go across all the lanes, so that they are read as long streams. */
INLINE void stream_pieces(const emu_chain_strip strip, const emu_piece *pieces, ptrdiff_t count,
                          const int type) {
    for (const emu_piece *whole = pieces; whole < pieces + count; whole++)
        for (emu_piece piece = *whole; piece.starts || piece.begin < whole->end; piece.starts = 0) {
            piece.end = piece.begin + EMU_READ_AHEAD;
            if (piece.end > whole->end) piece.end = whole->end;
            piece_lanes(&strip, piece, type, 1);
            piece.begin = piece.end;
        }
}

KERNEL void multiply_pieces(const emu_chain_strip *strip, const emu_piece *pieces,
                            ptrdiff_t count) {
    if (strip->b.type == EMU_f32) stream_pieces(*strip, pieces, count, EMU_f32);
    else if (strip->b.type == EMU_f16) stream_pieces(*strip, pieces, count, EMU_f16);
    else stream_pieces(*strip, pieces, count, EMU_bf16);
}

/* Transpose a whole panel of f32, and prefetch the next, which is `ahead` bytes further on. */
INLINE void transpose_panel(emu_word *panel, const char *b, ptrdiff_t pitch, ptrdiff_t ahead) {
    for (ptrdiff_t lane = 0; lane < EMU_PANEL_LANES; lane += LANES)
        for (ptrdiff_t k = 0; k < EMU_PANEL_DEPTH; k += LINE_WORDS) {
            const char *from = b + lane * pitch + 4 * k;
            __asm__("" : "+r"(from)); /* or the compiler keeps an offset for each load */
            UNROLL for (int four = 0; four < LINE_WORDS / 4; four++) {
                vec words[4];
                vec_four_words(words, from + 16 * four, pitch);
                UNROLL for (int t = 0; t < 4; t++)
                    vec_store(panel + (k + 4 * four + t) * EMU_PANEL_LANES + lane, words[t]);
                UNROLL for (int l = 0; l < LANES / 4; l++)
                    prefetch_to_l2(from, ahead + (four * LANES / 4 + l) * pitch);
            }
        }
}

KERNEL void multiply_panels(const emu_chain_strip *given, const emu_piece *pieces,
                            const int32_t *starts) {
    emu_word panel[EMU_PANEL_DEPTH * EMU_PANEL_LANES] __attribute__((aligned(64)));
    emu_chain_strip strip = *given;
    emu_view b = strip.b;
    const int is_whole = strip.lanes == EMU_PANEL_LANES;
    const int transposes = is_whole && b.type == EMU_f32 && b.row == 4 && !b.byteswapped;
    if (!is_whole) memset(panel, 0, sizeof panel);
    strip.lanes = (strip.lanes + LANES - 1) / LANES * LANES;
    strip.b.data = (char *)panel, strip.b.row = 4 * EMU_PANEL_LANES;
    for (strip.first_k = 0; strip.first_k < strip.depth; strip.first_k += EMU_PANEL_DEPTH) {
        const ptrdiff_t left = strip.depth - strip.first_k;
        const ptrdiff_t to_next_lanes = EMU_PANEL_LANES * b.col - 4 * strip.first_k;
        const ptrdiff_t rows = left < EMU_PANEL_DEPTH ? left : EMU_PANEL_DEPTH;
        const emu_block to = {panel, EMU_PANEL_LANES, rows, given->lanes};
        b.data = given->b.data + strip.first_k * b.row;
        if (!transposes || left < EMU_PANEL_DEPTH) load(&b, &to, 0);
        else transpose_panel(panel, b.data, b.col, left > rows ? 4 * rows : to_next_lanes);
        const emu_piece *piece = pieces + starts[0], *end = pieces + starts[1];
        starts++;
        if (strip.rows == 1 && strip.lanes == PIECE_VECTORS * LANES)
            for (; piece < end; piece++)
                piece_tile(&strip, *piece, 0, 0, 1, PIECE_VECTORS, EMU_f32, 0);
        for (; piece < end; piece++) piece_lanes(&strip, *piece, EMU_f32, 0);
    }
}
