/* The f32 GEMV for a row-major b. It is memory-bound, so it reads b in a few long streams, which
 * the hardware prefetcher can follow. */

enum {
    LINE_VECTORS = LINE_WORDS / LANES,
    /* The rows of b and the sums may all map to one cache set. Vectors narrower than a cache line
     * visit each line several times, so they take fewer rows, to avoid evicting it. */
    STREAMED_ROWS = LINE_VECTORS > 1 ? 6 : 8,
    NEAR_WORDS = 96, /* the prefetch distance along a row */
    UNCACHED_BYTES = 16 << 20, /* For a smaller b, prefetching to L2 costs more than it saves. */
    LEAST_ALIGNED_DEPTH = 64,
    /* A stack is a tall block of b, with more rows than the hardware prefetcher can follow. */
    STACK_ROWS = 24,
    STACK_VECTORS = 8,
    MOST_STACKED_LANES = 1280,
    CONFLICT_PITCH = 512, /* At multiples of this, a stack's rows conflict in the cache. */
};

/* Accumulate `rows` rows of b into a few vectors of `out`. */
INLINE void add_to_vectors(emu_word *out, const vec *a_values, const emu_word *b, ptrdiff_t pitch,
                           const int rows, const int vectors) {
    vec sums[LINE_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) sums[v] = vec_load(out + v * LANES);
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++)
            sums[v] = madd_f32(a_values[r], vec_load(b + r * pitch + v * LANES), sums[v]);
    UNROLL for (int v = 0; v < vectors; v++) vec_store(out + v * LANES, sums[v]);
}

/* Accumulate `rows` rows of b, from row h, into `out`. If `skipped` lanes were peeled off for
 * alignment, `out` starts after them, and `ends` holds the first and last cache line of sums. */
INLINE void add_rows(const emu_strip strip, emu_word ends[2][LINE_WORDS], ptrdiff_t skipped,
                     ptrdiff_t h, const int rows, const int prefetches_to_l2) {
    vec a_values[STREAMED_ROWS];
    UNROLL for (int r = 0; r < rows; r++) a_values[r] = vec_broadcast(strip.a[h + r]);
    const ptrdiff_t pitch = strip.b_pitch, lanes = strip.lanes - (skipped ? LINE_WORDS : 0);
    const emu_word *b = strip.b + h * pitch + skipped;
    const ptrdiff_t to_next_rows = rows * pitch - strip.lanes - (skipped ? LINE_WORDS : 0);
    emu_word *out = strip.out;
    ptrdiff_t lane = 0;
    if (skipped) add_to_vectors(ends[0], a_values, b - skipped, pitch, rows, LINE_VECTORS);
    for (; lane + LINE_WORDS <= lanes; lane += LINE_WORDS) {
        const ptrdiff_t near = NEAR_WORDS + (lane + NEAR_WORDS < strip.lanes ? 0 : to_next_rows);
        UNROLL for (int r = 0; r < rows; r++)
            if (LINE_VECTORS > 1) prefetch(b + r * pitch + lane, 4 * near);
            else if (prefetches_to_l2) prefetch_to_l2(b + r * pitch + lane, 4 * rows * pitch);
        add_to_vectors(out + lane, a_values, b + lane, pitch, rows, LINE_VECTORS);
    }
    for (; lane < lanes; lane += LANES)
        add_to_vectors(out + lane, a_values, b + lane, pitch, rows, 1);
    if (skipped) add_to_vectors(ends[1], a_values, b - skipped + lanes, pitch, rows, LINE_VECTORS);
}

/* Accumulate one stack, while prefetching half a stack ahead, on into the next stack. */
INLINE void add_stack(emu_word *out, const emu_word *a, const emu_word *b, ptrdiff_t pitch,
                      ptrdiff_t to_next, const int vectors) {
    vec sums[STACK_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) sums[v] = vec_load(out + v * LANES);
    for (int r = 0; r < STACK_ROWS; r++, b += pitch) {
        const ptrdiff_t half = STACK_ROWS / 2 * pitch;
        const ptrdiff_t ahead = r < STACK_ROWS / 2 ? half : to_next - half;
        UNROLL for (int word = 0; word < vectors * LANES; word += LINE_WORDS)
            prefetch(b + word, 4 * ahead);
        UNROLL for (int v = 0; v < vectors; v++)
            sums[v] = madd_f32(vec_broadcast(a[r]), vec_load(b + v * LANES), sums[v]);
    }
    UNROLL for (int v = 0; v < vectors; v++) vec_store(out + v * LANES, sums[v]);
}

/* Like add_rows, for a thread that has only a short stretch of each row. The hardware prefetcher
 * would run past the end of each stretch, and fetch other threads' lanes. */
KERNEL void add_stacks(const emu_strip strip, emu_word ends[2][LINE_WORDS], ptrdiff_t skipped,
                       ptrdiff_t h) {
    const ptrdiff_t pitch = strip.b_pitch, lanes = strip.lanes - (skipped ? LINE_WORDS : 0);
    const ptrdiff_t wide = STACK_VECTORS * LANES, down = STACK_ROWS * pitch;
    const emu_word *a = strip.a + h, *b = strip.b + h * pitch + skipped;
    ptrdiff_t lane = 0;
    if (skipped) add_stack(ends[0], a, b - skipped, pitch, down, LINE_VECTORS);
    for (; lane + wide <= lanes; lane += wide)
        add_stack(strip.out + lane, a, b + lane, pitch, lane + wide < lanes ? wide : down - lane,
                  STACK_VECTORS);
    UNROLL for (int vectors = STACK_VECTORS / 2; vectors; vectors /= 2)
        if (lane + vectors * LANES <= lanes) {
            add_stack(strip.out + lane, a, b + lane, pitch, down - lanes / wide * wide, vectors);
            lane += vectors * LANES;
        }
    if (skipped) add_stack(ends[1], a, b - skipped + lanes, pitch, down, LINE_VECTORS);
}

/* Whether to use add_stacks. It has been benchmarked only with 8-lane vectors. */
INLINE int suits_stacks(const emu_strip *strip) {
    const int has_gaps = strip->b_pitch >= strip->lanes + NEAR_WORDS;
    return LANES == 8 && has_gaps && strip->lanes <= MOST_STACKED_LANES &&
           strip->b_pitch % CONFLICT_PITCH != 0;
}

/* A load that straddles two cache lines is slow. So if b's pitch allows it, the lanes at both ends
 * are peeled off and summed separately, and the loads between them are aligned. */
KERNEL void gemv_row_major(const emu_strip *given) {
    const emu_strip strip = *given;
    const int is_uncached = LINE_VECTORS == 1 && 4 * strip.depth * strip.b_pitch > UNCACHED_BYTES;
    const int aligns = strip.b_pitch % LANES == 0 && strip.depth >= LEAST_ALIGNED_DEPTH &&
                       strip.lanes > NEAR_WORDS;
    const ptrdiff_t skipped = aligns ? (ptrdiff_t)(-(uintptr_t)strip.b / 4 % LINE_WORDS) : 0;
    const ptrdiff_t between = strip.lanes - LINE_WORDS;
    emu_word ends[2][LINE_WORDS] = {{0}};
    if (!strip.in) memset(strip.out, 0, 4 * (size_t)strip.lanes);
    else if (strip.in != strip.out) memcpy(strip.out, strip.in, 4 * (size_t)strip.lanes);
    if (skipped) {
        for (int e = 0; e < 2; e++) memcpy(ends[e], strip.out + e * between, sizeof *ends);
        memmove(strip.out, strip.out + skipped, 4 * (size_t)between);
    }
    ptrdiff_t h = 0;
    if (suits_stacks(&strip))
        for (; h + STACK_ROWS <= strip.depth; h += STACK_ROWS) add_stacks(strip, ends, skipped, h);
    for (; h + STREAMED_ROWS <= strip.depth; h += STREAMED_ROWS)
        if (is_uncached) add_rows(strip, ends, skipped, h, STREAMED_ROWS, 1);
        else add_rows(strip, ends, skipped, h, STREAMED_ROWS, 0);
    for (; h < strip.depth; h++) add_rows(strip, ends, skipped, h, 1, 0);
    if (skipped) {
        memmove(strip.out + skipped, strip.out, 4 * (size_t)between);
        for (int e = 0; e < 2; e++) memcpy(strip.out + e * between, ends[e], sizeof *ends);
    }
}
