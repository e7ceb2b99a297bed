/* The f32 micro-kernel for one row of a, and a b whose lanes are contiguous. It waits for memory,
 * so it reads b in few, long streams, which the CPU's prefetcher can follow. An isa_*.c file
 * includes it. */

enum {
    LINE_VECTORS = LINE_WORDS / LANES,
    /* The streams and the sums may all meet in one set of the cache. Vectors narrower than a line
     * come back to it, and so must leave it room to stay. */
    STREAMED_ROWS = LINE_VECTORS > 1 ? 6 : 8,
    NEAR_WORDS = 96,
    UNCACHED_BYTES = 16 << 20, /* For a smaller b, asking far ahead costs more than it saves. */
    LEAST_ALIGNED_DEPTH = 64,
    /* A stack has more rows than the CPU's prefetcher can follow. */
    STACK_ROWS = 24,
    STACK_VECTORS = 8,
    MOST_STACKED_LANES = 1280,
    CROWDED_PITCH = 512, /* At its multiples, a stack's rows meet in a few sets of the cache. */
};

INLINE void add_to_vectors(emu_word *out, const vec *factors, const emu_word *b, ptrdiff_t pitch,
                           const int rows, const int vectors) {
    vec sums[LINE_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) sums[v] = vec_load(out + v * LANES);
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++)
            sums[v] = term_f32(factors[r], vec_load(b + r * pitch + v * LANES), sums[v]);
    UNROLL for (int v = 0; v < vectors; v++) vec_store(out + v * LANES, sums[v]);
}

/* Adds terms from h on to the sums in `out`. If lanes are `skipped`, `out` starts after those, and
 * `ends` has a line's worth of the first sums and of the last. */
INLINE void add_rows(const emu_strip strip, emu_word ends[2][LINE_WORDS], ptrdiff_t skipped,
                     ptrdiff_t h, const int rows, const int asks_far_ahead) {
    vec factors[STREAMED_ROWS];
    UNROLL for (int r = 0; r < rows; r++) factors[r] = vec_broadcast(strip.a[h + r]);
    const ptrdiff_t pitch = strip.b_pitch, lanes = strip.lanes - (skipped ? LINE_WORDS : 0);
    const emu_word *b = strip.b + h * pitch + skipped;
    const ptrdiff_t to_next_rows = rows * pitch - strip.lanes - (skipped ? LINE_WORDS : 0);
    emu_word *out = strip.out;
    ptrdiff_t lane = 0;
    if (skipped) add_to_vectors(ends[0], factors, b - skipped, pitch, rows, LINE_VECTORS);
    for (; lane + LINE_WORDS <= lanes; lane += LINE_WORDS) {
        const ptrdiff_t near = NEAR_WORDS + (lane + NEAR_WORDS < strip.lanes ? 0 : to_next_rows);
        UNROLL for (int r = 0; r < rows; r++)
            if (LINE_VECTORS > 1) prefetch(b + r * pitch + lane, 4 * near);
            else if (asks_far_ahead) prefetch_to_l2(b + r * pitch + lane, 4 * rows * pitch);
        add_to_vectors(out + lane, factors, b + lane, pitch, rows, LINE_VECTORS);
    }
    for (; lane < lanes; lane += LANES)
        add_to_vectors(out + lane, factors, b + lane, pitch, rows, 1);
    if (skipped) add_to_vectors(ends[1], factors, b - skipped + lanes, pitch, rows, LINE_VECTORS);
}

/* Goes down a stack of b, and meanwhile asks for its lower half and the next stack's upper. */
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
            sums[v] = term_f32(vec_broadcast(a[r]), vec_load(b + v * LANES), sums[v]);
    }
    UNROLL for (int v = 0; v < vectors; v++) vec_store(out + v * LANES, sums[v]);
}

/* Like add_rows, for short runs with gaps between them. The CPU's prefetcher would run on into
 * each gap, and fetch other threads' lanes. */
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

/* They have been timed with eight lanes only. */
INLINE int suits_stacks(const emu_strip *strip) {
    const int has_gaps = strip->b_pitch >= strip->lanes + NEAR_WORDS;
    return LANES == 8 && has_gaps && strip->lanes <= MOST_STACKED_LANES &&
           strip->b_pitch % CROWDED_PITCH != 0;
}

/* A load that straddles two cache lines is slow. So where b's rows allow it, the lanes at both
 * ends are summed apart, and those between them are aligned. */
KERNEL void multiply_row(const emu_strip *given) {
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
