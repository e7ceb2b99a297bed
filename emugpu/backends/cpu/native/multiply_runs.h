/* The f32 micro-kernel for one row of a, and a b whose k is contiguous, with narrow vectors.
 * multiply_transposed.h includes it. */

enum {
    LAG_FOURS = 128, /* of terms: further than any prefetch looks ahead */
    RUN_AHEAD_WORDS = 64,
};

/* A vector of one row's chains, and the factors of their next term. */
typedef struct { vec sums; const emu_word *a, *b; } chains;

/* The columns of the chains are `apart`, from `lane` on. */
INLINE chains open_chains(const emu_strip *strip, ptrdiff_t lane, ptrdiff_t apart) {
    chains opened = {vec_broadcast(0.0f), strip->a, strip->b + lane * strip->b_pitch};
    if (strip->in)
        UNROLL for (int l = 0; l < LANES; l++) opened.sums[l] = strip->in[lane + l * apart];
    return opened;
}

INLINE void add_four_terms(chains *to, ptrdiff_t pitch) {
    vec terms[4];
    vec_four_words(terms, (const char *)to->b, 4 * pitch);
    UNROLL for (int t = 0; t < 4; t++)
        to->sums = term_f32(vec_broadcast(to->a[t]), terms[t], to->sums);
    to->a += 4, to->b += 4;
}

/* Adds the terms that are left, and stores the sums. */
INLINE void close_chains(const emu_strip *strip, chains from, ptrdiff_t lane, ptrdiff_t apart) {
    const ptrdiff_t pitch = apart * strip->b_pitch;
    const emu_word *end = strip->a + strip->depth;
    while (end - from.a >= 4) add_four_terms(&from, pitch);
    for (; from.a < end; from.a++, from.b++) {
        vec term;
        UNROLL for (int l = 0; l < LANES; l++) term[l] = from.b[l * pitch];
        from.sums = term_f32(vec_broadcast(*from.a), term, from.sums);
    }
    UNROLL for (int l = 0; l < LANES; l++) strip->out[lane + l * apart] = from.sums[l];
}

/* Asks for a later line of each chain. Past a column's last term, that is in the next column. */
INLINE void fetch_lines(const emu_strip *strip, const chains *of, ptrdiff_t pitch) {
    const int wraps = strip->a + strip->depth - of->a <= RUN_AHEAD_WORDS;
    const ptrdiff_t ahead = RUN_AHEAD_WORDS + (wraps ? strip->b_pitch - strip->depth : 0);
    uintptr_t first = (uintptr_t)of->b + (uintptr_t)(4 * ahead);
    __asm__("" : "+r"(first)); /* Else the compiler keeps another offset for each lane. */
    UNROLL for (int l = 0; l < LANES; l++) prefetch((const void *)first, 4 * l * pitch);
}

/* Each of the two hides the other's latency. */
INLINE void add_to_both(const emu_strip *strip, chains *one, chains *other, ptrdiff_t pitch,
                        ptrdiff_t fours) {
    for (; fours >= LINE_WORDS / 4; fours -= LINE_WORDS / 4)
        UNROLL for (int four = 0; four < LINE_WORDS / 4; four++) {
            if (four % 2 == 0) fetch_lines(strip, four ? other : one, pitch);
            add_four_terms(one, pitch);
            add_four_terms(other, pitch);
        }
    for (; fours > 0; fours--) {
        add_four_terms(one, pitch);
        add_four_terms(other, pitch);
    }
}

/* Each lane of two vectors takes `run` neighbouring columns in turn, which makes one long stream
 * for the CPU's prefetcher. The second vector lags, or all could meet in one set of the cache. */
INLINE void multiply_runs(const emu_strip strip, ptrdiff_t first, ptrdiff_t run) {
    const ptrdiff_t pitch = run * strip.b_pitch, fours = strip.depth / 4;
    const ptrdiff_t lag = fours / 2 < LAG_FOURS ? fours / 2 : LAG_FOURS;
    chains ahead = open_chains(&strip, first, run);
    for (ptrdiff_t f = 0; f < lag; f++) add_four_terms(&ahead, pitch);
    for (ptrdiff_t lane = first; lane < first + run; lane++) {
        chains behind = open_chains(&strip, lane + LANES * run, run);
        add_to_both(&strip, &ahead, &behind, pitch, fours - lag);
        close_chains(&strip, ahead, lane, run);
        if (lane + 1 < first + run) {
            ahead = open_chains(&strip, lane + 1, run);
            add_to_both(&strip, &ahead, &behind, pitch, lag);
        }
        close_chains(&strip, behind, lane + LANES * run, run);
    }
}

/* Returns how many of the lanes it has done. */
KERNEL ptrdiff_t multiply_pairs_of_vectors(const emu_strip *strip) {
    ptrdiff_t done = 0;
    for (ptrdiff_t pairs; (pairs = (strip->lanes - done) / (2 * LANES));) {
        /* Runs of an odd length start in as many sets of the cache as the columns do. */
        const ptrdiff_t run = (pairs - 1) | 1;
        multiply_runs(*strip, done, run);
        done += 2 * LANES * run;
    }
    return done;
}
