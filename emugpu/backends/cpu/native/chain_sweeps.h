/* Sums products that are dealt in turn to chains, from a column-major b. The vector lanes are
 * consecutive chains of one output, so each column is read in memory order. */

enum { SWEEP_COLUMNS = 4 };

typedef vec sweep_sums[EMU_SWEEP_ROWS][SWEEP_COLUMNS];

/* The bytes from a column's start to the share of the next columns that a tile prefetches. */
INLINE ptrdiff_t sweep_ahead(const emu_chain_strip *strip, emu_sweep sweep, ptrdiff_t first,
                             const int type) {
    const ptrdiff_t k = sweep.k + first * sweep.run * sweep.repeats;
    return SWEEP_COLUMNS * strip->b.col + k * emu_itemsize(type);
}

/* With runs of one, consecutive k indices belong to consecutive chains. */
INLINE void sweep_singly(sweep_sums sums, const emu_chain_strip *strip, emu_sweep sweep,
                         ptrdiff_t first, const char *b, const int rows, const int columns,
                         const int type) {
    const ptrdiff_t size = emu_itemsize(type), pitch = strip->b.col;
    ptrdiff_t k = sweep.k + first, ahead = sweep_ahead(strip, sweep, first, type);
    const ptrdiff_t advance = (sweep.chains < LANES ? sweep.chains : LANES) * size;
    for (int32_t left = sweep.repeats; left; left--, k += sweep.chains, ahead += advance) {
        vec a_values[EMU_SWEEP_ROWS];
        UNROLL for (int r = 0; r < rows; r++)
            a_values[r] = vec_load(strip->a + r * strip->a_pitch + k);
        UNROLL for (int c = 0; c < columns; c++) {
            if (columns > 1) prefetch_to_l2(b, ahead + c * pitch);
            vec b_value = vec_widen(b + c * pitch + k * size, type, 0);
            UNROLL for (int r = 0; r < rows; r++)
                sums[r][c] = madd_f32(a_values[r], b_value, sums[r][c]);
        }
    }
}

/* Transpose the next four words of each chain's run, and accumulate the first `count` of them. */
INLINE void sweep_four(vec *sums, const emu_word **a, const char *b, ptrdiff_t pitch, ptrdiff_t run,
                       ptrdiff_t ahead, const int columns, const int count) {
    vec b_values[4];
    UNROLL for (int c = 0; c < columns; c++) {
        const char *column = b + c * pitch;
        __asm__("" : "+r"(column)); /* or the compiler keeps an offset for each lane and column */
        UNROLL for (int byte = 0; byte < 4 * LANES * count; byte += 64)
            if (columns > 1) prefetch_to_l2(column, ahead + byte);
        vec_four_words(b_values, column, 4 * run);
        UNROLL for (int t = 0; t < count; t++)
            sums[c] = madd_f32(vec_load(*a + t * LANES), b_values[t], sums[c]);
    }
    *a += 4 * LANES;
}

INLINE void sweep_in_runs(vec *sums, const emu_chain_strip *strip, emu_sweep sweep, ptrdiff_t first,
                          const emu_word **dealt, const char *b, const int columns) {
    const ptrdiff_t pitch = strip->b.col, run = sweep.run;
    ptrdiff_t start = sweep.k + first * run, ahead = sweep_ahead(strip, sweep, first, EMU_f32);
    for (int32_t left = sweep.repeats; left; left--, start += sweep.chains * run) {
        ptrdiff_t k = start;
        for (; k + 4 <= start + run; k += 4, ahead += 16 * LANES)
            sweep_four(sums, dealt, b + 4 * k, pitch, run, ahead - 4 * k, columns, 4);
        UNROLL for (int rest = 1; rest < 4; rest++)
            if (run % 4 == rest)
                sweep_four(sums, dealt, b + 4 * k, pitch, run, ahead - 4 * k, columns, rest);
    }
}

/* Transpose a once for all the columns, in the order in which sweep_in_runs takes it. */
KERNEL void deal_runs(const emu_word *a, const emu_sweep *sweeps, ptrdiff_t count, emu_word *to) {
    for (const emu_sweep *sweep = sweeps; sweep < sweeps + count; sweep++)
        for (ptrdiff_t first = 0; sweep->run > 1 && first < sweep->chains; first += LANES)
            for (ptrdiff_t repeat = 0; repeat < sweep->repeats; repeat++)
                for (ptrdiff_t at = 0; at < sweep->run; at += 4, to += 4 * LANES) {
                    const ptrdiff_t k = sweep->k + (repeat * sweep->chains + first) * sweep->run;
                    vec words[4];
                    vec_four_words(words, (const char *)(a + k + at), 4 * sweep->run);
                    UNROLL for (int t = 0; t < 4; t++) vec_store(to + t * LANES, words[t]);
                }
}

/* Accumulate one vector of a sweep's chains, from its chain number `first` on. Lanes beyond its
 * last chain sum whatever follows in memory, and are not stored. */
INLINE void sweep_tile(const emu_chain_strip *strip, emu_sweep sweep, ptrdiff_t first,
                       ptrdiff_t lane, const emu_word **dealt, const int rows, const int columns,
                       const int type) {
    emu_word *out = strip->sums + lane * strip->pitch + sweep.chain + first;
    const char *b = strip->b.data + lane * strip->b.col;
#define EACH_SUM(statement)                                                \
    UNROLL for (int r = 0; r < rows; r++)                                  \
        UNROLL for (int c = 0; c < columns; c++) {                         \
            emu_word *place = out + (r * strip->lanes + c) * strip->pitch; \
            statement;                                                     \
        }
    sweep_sums sums;
    EACH_SUM(sums[r][c] = sweep.starts ? vec_broadcast(0.0f) : vec_load(place))
    if (rows == 1 && type == EMU_f32 && sweep.run > 1)
        sweep_in_runs(sums[0], strip, sweep, first, dealt, b, columns);
    else
        sweep_singly(sums, strip, sweep, first, b, rows, columns, type);
    if (first + LANES > sweep.chains) {
        ivec used;
        UNROLL for (int l = 0; l < LANES; l++) used[l] = l;
        used = used < (int32_t)(sweep.chains - first);
        EACH_SUM(sums[r][c] = (vec)(((ivec)sums[r][c] & used) | ((ivec)vec_load(place) & ~used)))
    }
    EACH_SUM(vec_store(place, sums[r][c]))
#undef EACH_SUM
}

/* The same one chain at a time, where a vector would read past the end of an array. */
KERNEL void sweep_scalars(const emu_chain_strip *strip, emu_sweep sweep, ptrdiff_t first,
                          ptrdiff_t lane) {
    const char *b = strip->b.data + lane * strip->b.col;
    for (ptrdiff_t r = 0; r < strip->rows; r++)
        for (ptrdiff_t chain = first; chain < first + LANES && chain < sweep.chains; chain++) {
            emu_word *out = strip->sums + (r * strip->lanes + lane) * strip->pitch + sweep.chain;
            float sum = sweep.starts ? 0.0f : out[chain];
            for (ptrdiff_t repeat = 0; repeat < sweep.repeats; repeat++) {
                const ptrdiff_t start = sweep.k + (repeat * sweep.chains + chain) * sweep.run;
                for (ptrdiff_t k = start; k < start + sweep.run; k++) {
                    const float b_value = widen(b + k * strip->b.row, strip->b.type, 0, 0);
                    sum = emu_fma(strip->a[r * strip->a_pitch + k], b_value, sum);
                }
            }
            out[chain] = sum;
        }
}

INLINE void sweep_columns(const emu_chain_strip *given, const emu_sweep *sweeps, ptrdiff_t count,
                          const int rows, const int type) {
    const emu_chain_strip strip = *given;
    ptrdiff_t lane = 0;
    for (; lane + SWEEP_COLUMNS <= strip.padded_lanes; lane += SWEEP_COLUMNS) {
        const emu_word *dealt = strip.dealt_a;
        for (const emu_sweep *sweep = sweeps; sweep < sweeps + count; sweep++)
            for (ptrdiff_t first = 0; first < sweep->chains; first += LANES)
                sweep_tile(&strip, *sweep, first, lane, &dealt, rows, SWEEP_COLUMNS, type);
    }
    for (; lane < strip.lanes; lane++) {
        const emu_word *dealt = strip.dealt_a;
        for (const emu_sweep *sweep = sweeps; sweep < sweeps + count; sweep++)
            for (ptrdiff_t first = 0; first < sweep->chains; first += LANES)
                if (lane < strip.padded_lanes || emu_reach(sweep, first + LANES) <= strip.depth) {
                    sweep_tile(&strip, *sweep, first, lane, &dealt, rows, 1, type);
                } else {
                    sweep_scalars(given, *sweep, first, lane);
                    if (sweep->run > 1) dealt += sweep->repeats * emu_words_read(sweep) * LANES;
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
