/* The f32 GEMV for a column-major b, on vectors of fewer than 16 lanes. Each vector lane takes a
 * "run" of adjacent columns one after another, and so reads one long stream of memory.
 * micro_kernel_transposed.h includes it. */

enum {
    MAX_LAG = 128, /* in steps of four k elements; more than any prefetch distance */
    RUN_AHEAD_WORDS = 64,
};

/* LANES dot products in progress: their sums, and their next elements of a and b. */
typedef struct {
    vec sums;
    const emu_word *a, *b, *a_end;
    emu_word *out;
    ptrdiff_t gap; /* words of b between the end of these dot products and the start of the next */
} dot_cursor;

/* Start the next dot product of every lane. Lane l owns the `run` columns from `first + l * run`,
 * and `turn` counts through those columns and the k blocks of each. */
INLINE dot_cursor start_dots(const emu_strip *strip, ptrdiff_t first, ptrdiff_t run,
                             ptrdiff_t turn) {
    const ptrdiff_t lane = first + turn / strip->k_blocks, block = turn % strip->k_blocks;
    const int is_last = block + 1 == strip->k_blocks;
    const ptrdiff_t begin = block * strip->depth;
    const ptrdiff_t end = begin + strip->depth - (is_last ? strip->shortfall : 0);
    dot_cursor cursor = {
        .sums = vec_broadcast(0.0f),
        .a = strip->a + begin,
        .b = strip->b + lane * strip->b_pitch + begin,
        .a_end = strip->a + end,
        .out = strip->out + block * strip->out_pitch + lane,
        .gap = is_last ? strip->b_pitch - end : 0,
    };
    if (strip->in)
        UNROLL for (int l = 0; l < LANES; l++) cursor.sums[l] = strip->in[lane + l * run];
    return cursor;
}

INLINE void add_four_products(dot_cursor *to, ptrdiff_t pitch) {
    vec b_values[4];
    vec_four_words(b_values, (const char *)to->b, 4 * pitch);
    UNROLL for (int t = 0; t < 4; t++)
        to->sums = madd_f32(vec_broadcast(to->a[t]), b_values[t], to->sums);
    to->a += 4, to->b += 4;
}

/* Accumulate the remaining k elements, and store the sums. */
INLINE void finish_dots(dot_cursor from, ptrdiff_t run, ptrdiff_t pitch) {
    while (from.a_end - from.a >= 4) add_four_products(&from, pitch);
    for (; from.a < from.a_end; from.a++, from.b++) {
        vec b_value;
        UNROLL for (int l = 0; l < LANES; l++) b_value[l] = from.b[l * pitch];
        from.sums = madd_f32(vec_broadcast(*from.a), b_value, from.sums);
    }
    UNROLL for (int l = 0; l < LANES; l++) from.out[l * run] = from.sums[l];
}

/* Prefetch ahead in each lane's stream, skipping the gap before its next dot product. */
INLINE void prefetch_streams(const dot_cursor *of, ptrdiff_t pitch) {
    const ptrdiff_t ahead = RUN_AHEAD_WORDS + (of->a_end - of->a > RUN_AHEAD_WORDS ? 0 : of->gap);
    uintptr_t first = (uintptr_t)of->b + (uintptr_t)(4 * ahead);
    __asm__("" : "+r"(first)); /* or the compiler keeps an extra offset for each lane */
    UNROLL for (int l = 0; l < LANES; l++) prefetch((const void *)first, 4 * l * pitch);
}

/* Advance two cursors together, so that each hides the other's FMA latency. */
INLINE void add_to_both(dot_cursor *one, dot_cursor *other, ptrdiff_t pitch, ptrdiff_t steps) {
    for (; steps >= LINE_WORDS / 4; steps -= LINE_WORDS / 4)
        UNROLL for (int four = 0; four < LINE_WORDS / 4; four++) {
            if (four % 2 == 0) prefetch_streams(four ? other : one, pitch);
            add_four_products(one, pitch);
            add_four_products(other, pitch);
        }
    for (; steps > 0; steps--) {
        add_four_products(one, pitch);
        add_four_products(other, pitch);
    }
}

/* Compute 2 * LANES * run columns with two cursors. The second lags behind the first, or all their
 * streams could map to one cache set. */
INLINE void gemv_runs(const emu_strip strip, ptrdiff_t first, ptrdiff_t run) {
    const ptrdiff_t pitch = run * strip.b_pitch, steps = (strip.depth - strip.shortfall) / 4;
    const ptrdiff_t lag = steps / 2 < MAX_LAG ? steps / 2 : MAX_LAG;
    const ptrdiff_t turns = run * strip.k_blocks;
    dot_cursor ahead = start_dots(&strip, first, run, 0);
    for (ptrdiff_t f = 0; f < lag; f++) add_four_products(&ahead, pitch);
    for (ptrdiff_t turn = 0; turn < turns; turn++) {
        dot_cursor behind = start_dots(&strip, first + LANES * run, run, turn);
        add_to_both(&ahead, &behind, pitch, (ahead.a_end - ahead.a) / 4);
        finish_dots(ahead, run, pitch);
        if (turn + 1 < turns) {
            ahead = start_dots(&strip, first, run, turn + 1);
            add_to_both(&ahead, &behind, pitch, lag);
        }
        finish_dots(behind, run, pitch);
    }
}

/* Returns how many leading lanes it has computed, a multiple of 2 * LANES. */
KERNEL ptrdiff_t gemv_column_major(const emu_strip *strip) {
    ptrdiff_t done = 0;
    for (ptrdiff_t pairs; (pairs = (strip->lanes - done) / (2 * LANES));) {
        /* With an odd run length, the streams spread over as many cache sets as the columns do. */
        const ptrdiff_t run = (pairs - 1) | 1;
        gemv_runs(*strip, done, run);
        done += 2 * LANES * run;
    }
    return done;
}
