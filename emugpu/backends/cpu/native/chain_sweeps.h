/* Sums products that are dealt in turn to chains, from a column-major b. The vector lanes are
 * consecutive chains of one output, so each column is read in memory order. Where an output's
 * chains fill only a fraction of a vector, those of the next columns fill the rest. */

/* Short columns are taken several tiles at a time, so that the tiles share their set-up. */
enum { SWEEP_GROUPS = 4, SWEEP_BATCH_WORDS = 2048 };

/* The constant shape of a tile. A vector holds `width` chains of each of a group of columns. */
typedef struct { int rows, groups, vectors, width, type; } sweep_shape;
typedef vec sweep_sums[EMU_SWEEP_ROWS][SWEEP_GROUPS];

/* `width` words from each of the columns that share a vector. */
INLINE vec load_group(const char *from, ptrdiff_t pitch, const int width, const int type) {
    if (width == LANES) return vec_widen(from, type, 0);
    if (width >= 4) return vec_quads(from, pitch, width);
    typedef double pair __attribute__((aligned(1), may_alias));
    double __attribute__((vector_size(4 * LANES))) pairs = {0};
    UNROLL for (int l = 0; l < LANES; l += 2)
        pairs[l / 2] = *(const pair *)lane_address(from, 4, pitch, width, l);
    return (vec)pairs;
}

/* With runs of one, consecutive k indices belong to consecutive chains. */
INLINE void sweep_singly(sweep_sums sums, const emu_chain_strip *strip, emu_sweep sweep,
                         ptrdiff_t first, const char *b, ptrdiff_t ahead, const sweep_shape tile) {
    const ptrdiff_t size = emu_itemsize(tile.type), columns = LANES / tile.width;
    const ptrdiff_t pitch = strip->b.col, lanes = tile.vectors * tile.width;
    const ptrdiff_t advance = tile.vectors == 1 && sweep.chains < lanes ? sweep.chains : lanes;
    const int count = tile.rows * tile.vectors;
    ptrdiff_t k = sweep.k + first;
    /* A narrow tile reads little of each column at a time, so it prefetches them as one stream. */
    if (columns > 1) ahead += sweep.k * size * columns * (tile.groups - 1);
    for (int32_t left = sweep.repeats; left; left--, k += sweep.chains) {
        vec a_values[EMU_SWEEP_ROWS];
        UNROLL for (int e = 0; e < count; e++) {
            const emu_word *a = strip->a + e / tile.vectors * strip->a_pitch + k;
            a += e % tile.vectors * LANES;
            a_values[e] = load_group((const char *)a, 0, tile.width, EMU_f32);
        }
        UNROLL for (int g = 0; g < tile.groups; g++)
            UNROLL for (int v = 0; v < tile.vectors; v++) {
                const ptrdiff_t byte = v * LANES * size;
                const char *group = b + g * columns * pitch;
                if (tile.groups > 1 && columns == 1 && byte % 64 == 0)
                    prefetch_to_l2(group, ahead + byte);
                vec b_value = load_group(group + k * size + byte, pitch, tile.width, tile.type);
                UNROLL for (int e = v; e < count; e += tile.vectors)
                    sums[e][g] = madd_f32(a_values[e], b_value, sums[e][g]);
            }
        UNROLL for (int byte = 0; byte < 4 * LANES * tile.groups; byte += 64)
            if (columns > 1) prefetch_to_l2(b, ahead + byte);
        ahead += advance * size * (columns > 1 ? columns * tile.groups : 1);
    }
}

/* Transpose the next four words of each chain's run, and accumulate the first `count` of them. */
INLINE void sweep_four(vec *sums, const emu_word **a, const char *b, ptrdiff_t pitch, ptrdiff_t run,
                       ptrdiff_t ahead, const sweep_shape tile, const int count) {
    vec b_values[4];
    UNROLL for (int g = 0; g < tile.groups; g++) {
        const char *group = b + g * (LANES / tile.width) * pitch;
        __asm__("" : "+r"(group)); /* or the compiler keeps an offset for each lane and column */
        UNROLL for (int byte = 0; byte < 4 * LANES * count; byte += 64)
            if (tile.groups > 1) prefetch_to_l2(group, ahead + byte);
        vec_four_words_of(b_values, group, 4 * run, pitch, tile.width);
        UNROLL for (int t = 0; t < count; t++)
            sums[g] = madd_f32(vec_load(*a + t * LANES), b_values[t], sums[g]);
    }
    *a += 4 * LANES;
}

INLINE void sweep_in_runs(vec *sums, const emu_chain_strip *strip, emu_sweep sweep, ptrdiff_t first,
                          const char *b, ptrdiff_t ahead, const sweep_shape tile) {
    const emu_word *dealt = strip->dealt_a;
    const ptrdiff_t pitch = strip->b.col, run = sweep.run;
    ptrdiff_t start = sweep.k + first * run;
    for (int32_t left = sweep.repeats; left; left--, start += sweep.chains * run) {
        ptrdiff_t k = start;
        for (; k + 4 <= start + run; k += 4, ahead += 16 * LANES)
            sweep_four(sums, &dealt, b + 4 * k, pitch, run, ahead - 4 * k, tile, 4);
        UNROLL for (int rest = 1; rest < 4; rest++)
            if (run % 4 == rest)
                sweep_four(sums, &dealt, b + 4 * k, pitch, run, ahead - 4 * k, tile, rest);
        ahead += run % 4 * 4 * LANES;
    }
}

/* Transpose a once for all the columns, in the order in which sweep_in_runs takes it. */
KERNEL void deal_runs(const emu_chain_strip *strip, const emu_sweep *sweeps, ptrdiff_t count,
                      emu_word *to) {
    for (const emu_sweep *sweep = sweeps; sweep < sweeps + count; sweep++)
        for (ptrdiff_t first = 0; sweep->run > 1 && first < sweep->chains; first += LANES)
            for (ptrdiff_t repeat = 0; repeat < sweep->repeats; repeat++)
                for (ptrdiff_t at = 0; at < sweep->run; at += 4, to += 4 * LANES) {
                    const ptrdiff_t k = sweep->k + (repeat * sweep->chains + first) * sweep->run;
                    const char *from = (const char *)(strip->a + k + at);
                    vec words[4];
                    vec_four_words(words, from, 4 * sweep->run);
                    UNROLL for (int width = 2; width < LANES; width *= 2)
                        if (width == strip->width)
                            vec_four_words_of(words, from, 4 * sweep->run, 0, width);
                    UNROLL for (int t = 0; t < 4; t++) vec_store(to + t * LANES, words[t]);
                }
}

/* Accumulate some vectors of a sweep's chains, from its chain number `first` on. A single vector
 * may pass its last chain. Those lanes sum whatever follows in memory, and are not stored. */
INLINE void sweep_tile(const emu_chain_strip *strip, emu_sweep sweep, ptrdiff_t first,
                       ptrdiff_t lane, ptrdiff_t ahead, const sweep_shape tile) {
    emu_word *out = strip->sums + lane * strip->pitch + sweep.chain + first;
    const char *b = strip->b.data + lane * strip->b.col;
    const ptrdiff_t pitch = tile.width == LANES ? strip->pitch : LANES;
    /* Places overlap if the pitch is less than a vector, so the stores must ascend. */
#define EACH_SUM(statement)                                                        \
    UNROLL for (int e = 0; e < tile.rows * tile.vectors; e++)                      \
        UNROLL for (int g = 0; g < tile.groups; g++) {                             \
            emu_word *place = out + (e / tile.vectors * strip->lanes + g) * pitch; \
            place += e % tile.vectors * LANES;                                     \
            statement;                                                             \
        }
    sweep_sums sums;
    EACH_SUM(sums[e][g] = sweep.starts ? vec_broadcast(0.0f) : vec_load(place))
    if (tile.rows * tile.vectors == 1 && tile.type == EMU_f32 && sweep.run > 1)
        sweep_in_runs(sums[0], strip, sweep, first, b, ahead, tile);
    else
        sweep_singly(sums, strip, sweep, first, b, ahead, tile);
    if (tile.vectors == 1 && first + tile.width > sweep.chains) {
        ivec used;
        UNROLL for (int l = 0; l < LANES; l++) used[l] = l % tile.width;
        used = used < (int32_t)(sweep.chains - first);
        EACH_SUM(sums[e][g] = (vec)(((ivec)sums[e][g] & used) | ((ivec)vec_load(place) & ~used)))
    }
    EACH_SUM(vec_store(place, sums[e][g]))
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

/* One such tile for each of `count` columns from `lane` on. The tiles prefetch shares of the
 * `count` columns that follow, so that those are fetched in memory order. */
INLINE void sweep_tiles(const emu_chain_strip *strip, emu_sweep sweep, ptrdiff_t first,
                        ptrdiff_t lane, ptrdiff_t count, const sweep_shape tile) {
    const ptrdiff_t columns = LANES / tile.width;
    const ptrdiff_t share = (sweep.k + first * sweep.run * sweep.repeats) * columns;
    const ptrdiff_t ahead = count * strip->b.col + share * emu_itemsize(tile.type);
    for (const ptrdiff_t end = lane + count; lane < end; lane += tile.groups * columns)
        sweep_tile(strip, sweep, first, lane, ahead, tile);
}

/* Run all the sweeps on `count` columns from `lane` on. Several groups must all be padded. */
INLINE void sweep_batch(const emu_chain_strip *given, const emu_sweep *sweeps, const emu_sweep *end,
                        ptrdiff_t lane, ptrdiff_t count, const sweep_shape tile) {
    const sweep_shape wide = {1, tile.groups, 2, LANES, tile.type};
    const int has_runs = tile.rows == 1 && tile.type == EMU_f32;
    emu_chain_strip strip = *given;
    for (; sweeps < end; sweeps++) {
        const emu_sweep sweep = *sweeps;
        emu_sweep in_fours = sweep;
        in_fours.run = 4; /* As a constant, it spares the shortest whole run a loop. */
        ptrdiff_t first = 0;
        if (tile.rows == 1 && tile.width == LANES && sweep.run == 1)
            for (; first + 2 * LANES <= sweep.chains; first += 2 * LANES)
                sweep_tiles(&strip, sweep, first, lane, count, wide);
        for (; first < sweep.chains; first += LANES) {
            const int fits = lane + count <= strip.padded_lanes ||
                             emu_reach(&sweep, first + tile.width) <= strip.depth;
            if (tile.groups == 1 && (!fits || count < LANES / tile.width))
                for (ptrdiff_t at = 0; at < count; at++)
                    sweep_scalars(given, sweep, first, lane + at);
            else if (has_runs && tile.groups > 1 && tile.width == LANES && sweep.run == 4)
                sweep_tiles(&strip, in_fours, first, lane, count, tile);
            else
                sweep_tiles(&strip, sweep, first, lane, count, tile);
            if (sweep.run > 1) strip.dealt_a += sweep.repeats * emu_words_read(&sweep) * LANES;
        }
    }
}

INLINE void sweep_columns(const emu_chain_strip *strip, const emu_sweep *sweeps, ptrdiff_t count,
                          const int rows, const int width, const int type) {
    /* More than eight columns at a time may not fit into one set of the cache. */
    const int groups = LANES / width > 2 ? SWEEP_GROUPS / 2 : SWEEP_GROUPS;
    const sweep_shape several = {rows, groups, 1, width, type};
    const sweep_shape one = {rows, 1, 1, width, type};
    const ptrdiff_t group = LANES / width, unit = groups * group;
    const ptrdiff_t whole = strip->padded_lanes / unit * unit;
    const ptrdiff_t most = (SWEEP_BATCH_WORDS / (strip->depth * unit + 1) + 1) * unit;
    ptrdiff_t lane = 0, size;
    for (; lane < whole; lane += size) {
        size = whole - lane < most ? whole - lane : most;
        sweep_batch(strip, sweeps, sweeps + count, lane, size, several);
    }
    for (; lane < strip->lanes; lane += size) {
        size = strip->lanes - lane < group ? strip->lanes - lane : group;
        sweep_batch(strip, sweeps, sweeps + count, lane, size, one);
    }
}

/* This tile needs every register, and keeps them only in a function of its own. */
KERNEL void sweep_most_rows(const emu_chain_strip *strip, const emu_sweep *sweeps,
                            ptrdiff_t count) {
    sweep_columns(strip, sweeps, count, EMU_SWEEP_ROWS, LANES, EMU_f32);
}

INLINE void sweep_rows(const emu_chain_strip *strip, const emu_sweep *sweeps, ptrdiff_t count,
                       const int type) {
    if (strip->rows == 1) sweep_columns(strip, sweeps, count, 1, LANES, type);
    else if (strip->rows == 2) sweep_columns(strip, sweeps, count, 2, LANES, type);
    else if (type == EMU_f32) sweep_most_rows(strip, sweeps, count);
    else sweep_columns(strip, sweeps, count, EMU_SWEEP_ROWS, LANES, type);
}

KERNEL void multiply_sweeps(const emu_chain_strip *strip, const emu_sweep *sweeps,
                            ptrdiff_t count) {
    if (strip->width == 2) sweep_columns(strip, sweeps, count, 1, 2, EMU_f32);
    else if (LANES > 4 && strip->width == 4) sweep_columns(strip, sweeps, count, 1, 4, EMU_f32);
    else if (LANES > 8 && strip->width == 8)
        sweep_columns(strip, sweeps, count, 1, LANES / 2, EMU_f32);
    else if (strip->b.type == EMU_f32) sweep_rows(strip, sweeps, count, EMU_f32);
    else if (strip->b.type == EMU_f16) sweep_rows(strip, sweeps, count, EMU_f16);
    else sweep_rows(strip, sweeps, count, EMU_bf16);
}
