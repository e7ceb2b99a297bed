/* Continues chains at listed k indices, with the outputs in the vector lanes. */

enum { PIECE_ROWS = 3, PIECE_VECTORS = 4, PIECE_SUMS = PIECE_ROWS * PIECE_VECTORS };

/* Accumulate one piece into a register tile at (row, lane). */
INLINE void piece_tile(const emu_chain_strip *strip, emu_piece piece, ptrdiff_t row, ptrdiff_t lane,
                       const int rows, const int vectors, const int type, const int streams) {
    const ptrdiff_t size = emu_itemsize(type), pitch = strip->pitch, b_pitch = strip->b.row;
    emu_word *out = strip->sums + (piece.chain * strip->rows + row) * pitch + lane;
    const emu_word *a = strip->a + row * strip->a_pitch;
    const char *b = strip->b.data + lane * size;
    const int prefetched = streams ? vectors * LANES * (int)size : 0;
    vec sums[PIECE_SUMS];
    UNROLL for (int e = 0; e < rows * vectors; e++)
        sums[e] = piece.starts ? vec_broadcast(0.0f)
                               : vec_load(out + e / vectors * pitch + e % vectors * LANES);
    for (ptrdiff_t at = piece.begin; at < piece.end; at++) {
        const ptrdiff_t k = strip->k_indices[at];
        const char *from = b + (k - strip->first_k) * b_pitch;
        /* No hardware prefetcher could guess the next rows. */
        UNROLL for (int byte = 0; byte < prefetched; byte += 64)
            prefetch_to_l2(b, strip->k_indices[at + EMU_READ_AHEAD] * b_pitch + byte);
        vec a_values[PIECE_ROWS];
        UNROLL for (int r = 0; r < rows; r++) a_values[r] = vec_broadcast(a[r * strip->a_pitch + k]);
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

INLINE void stream_pieces(const emu_chain_strip strip, const emu_piece *pieces, ptrdiff_t count,
                          const int type) {
    for (const emu_piece *whole = pieces; whole < pieces + count; whole++)
        for (emu_piece piece = *whole; piece.starts || piece.begin < whole->end; piece.starts = 0) {
            piece.end = whole->end - piece.begin > strip.depth ? piece.begin + strip.depth
                                                               : whole->end;
            piece_lanes(&strip, piece, type, 1);
            piece.begin = piece.end;
        }
}

KERNEL void cached_pieces(const emu_chain_strip *given, const emu_piece *pieces, ptrdiff_t count) {
    emu_chain_strip strip = *given;
    if (strip.rows == 1 && strip.lanes == PIECE_VECTORS * LANES)
        for (ptrdiff_t index = 0; index < count; index++)
            piece_tile(&strip, pieces[index], 0, 0, 1, PIECE_VECTORS, EMU_f32, 0);
    else
        for (ptrdiff_t index = 0; index < count; index++)
            piece_lanes(&strip, pieces[index], EMU_f32, 0);
}

KERNEL void multiply_pieces(const emu_chain_strip *strip, const emu_piece *pieces,
                            ptrdiff_t count) {
    if (!strip->depth) cached_pieces(strip, pieces, count);
    else if (strip->b.type == EMU_f32) stream_pieces(*strip, pieces, count, EMU_f32);
    else if (strip->b.type == EMU_f16) stream_pieces(*strip, pieces, count, EMU_f16);
    else stream_pieces(*strip, pieces, count, EMU_bf16);
}
