/* Sums products that are dealt singly to chains. Consecutive k indices then belong to consecutive
 * chains, so the vector lanes can be the chains, and a column-major b needs no transposing. */

enum { SWEEP_COLUMNS = 4 };

/* Accumulate one vector of a sweep's chains, from its chain number `first` on. */
INLINE void sweep_tile(const emu_chain_strip *strip, emu_sweep sweep, ptrdiff_t first,
                       ptrdiff_t lane, const int rows, const int columns, const int type) {
    const ptrdiff_t size = emu_itemsize(type), pitch = strip->pitch, b_pitch = strip->b.col;
    emu_word *out = strip->sums + lane * pitch + sweep.chain + first;
    const char *b = strip->b.data + lane * b_pitch;
    vec sums[EMU_SWEEP_ROWS][SWEEP_COLUMNS];
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int c = 0; c < columns; c++)
            sums[r][c] = sweep.starts ? vec_broadcast(0.0f)
                                      : vec_load(out + (r * strip->lanes + c) * pitch);
    /* Each pass over the sweep prefetches its share of the next columns, in memory order. */
    ptrdiff_t ahead = columns * b_pitch + (sweep.k + first * sweep.repeats) * size;
    ptrdiff_t k = sweep.k + first;
    for (int32_t left = sweep.repeats; left; left--, k += sweep.chains, ahead += LANES * size) {
        vec a_values[EMU_SWEEP_ROWS];
        UNROLL for (int r = 0; r < rows; r++)
            a_values[r] = vec_load(strip->a + r * strip->a_pitch + k);
        UNROLL for (int c = 0; c < columns; c++) {
            if (columns > 1) prefetch_to_l2(b, ahead + c * b_pitch);
            vec b_value = vec_widen(b + c * b_pitch + k * size, type, 0);
            UNROLL for (int r = 0; r < rows; r++)
                sums[r][c] = madd_f32(a_values[r], b_value, sums[r][c]);
        }
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int c = 0; c < columns; c++)
            vec_store(out + (r * strip->lanes + c) * pitch, sums[r][c]);
}

/* The chains after a sweep's last whole vector, one at a time. */
KERNEL void sweep_rest(const emu_chain_strip *strip, emu_sweep sweep, ptrdiff_t lane,
                       ptrdiff_t columns) {
    for (ptrdiff_t chain = sweep.chains / LANES * LANES; chain < sweep.chains; chain++)
        for (ptrdiff_t r = 0; r < strip->rows; r++)
            for (ptrdiff_t c = lane; c < lane + columns; c++) {
                emu_word *out = strip->sums + (r * strip->lanes + c) * strip->pitch + sweep.chain;
                float sum = sweep.starts ? 0.0f : out[chain];
                for (ptrdiff_t repeat = 0; repeat < sweep.repeats; repeat++) {
                    const ptrdiff_t k = sweep.k + repeat * sweep.chains + chain;
                    const char *from = strip->b.data + c * strip->b.col + k * strip->b.row;
                    const float b = widen(from, strip->b.type, 0, 0);
                    sum = emu_fma(strip->a[r * strip->a_pitch + k], b, sum);
                }
                out[chain] = sum;
            }
}

INLINE void sweep_columns(const emu_chain_strip *given, const emu_sweep *sweeps, ptrdiff_t count,
                          const int rows, const int type) {
    const emu_chain_strip strip = *given;
    for (ptrdiff_t lane = 0, columns; lane < strip.lanes; lane += columns) {
        columns = strip.lanes - lane < SWEEP_COLUMNS ? 1 : SWEEP_COLUMNS;
        for (const emu_sweep *sweep = sweeps; sweep < sweeps + count; sweep++) {
            for (ptrdiff_t first = 0; first + LANES <= sweep->chains; first += LANES)
                if (columns == 1) sweep_tile(&strip, *sweep, first, lane, rows, 1, type);
                else sweep_tile(&strip, *sweep, first, lane, rows, SWEEP_COLUMNS, type);
            if (sweep->chains % LANES) sweep_rest(given, *sweep, lane, columns);
        }
    }
}

INLINE void sweep_rows(const emu_chain_strip *strip, const emu_sweep *sweeps, ptrdiff_t count,
                       const int type) {
    if (strip->rows == 1) sweep_columns(strip, sweeps, count, 1, type);
    else if (strip->rows == 2) sweep_columns(strip, sweeps, count, 2, type);
    else sweep_columns(strip, sweeps, count, EMU_SWEEP_ROWS, type);
}

KERNEL void multiply_sweeps(const emu_chain_strip *strip, const emu_sweep *sweeps,
                            ptrdiff_t count) {
    if (strip->b.type == EMU_f32) sweep_rows(strip, sweeps, count, EMU_f32);
    else if (strip->b.type == EMU_f16) sweep_rows(strip, sweeps, count, EMU_f16);
    else sweep_rows(strip, sweeps, count, EMU_bf16);
}
