/* The f32 micro-kernel for one row of a, and a b whose k is contiguous, with narrow vectors.
 * multiply_transposed.h includes it. */

enum {
    LAG_FOURS = 128, /* of terms: further than any prefetch looks ahead */
    RUN_AHEAD_WORDS = 64,
};

/* A vector of one row's chains, and the factors of their next term. */
typedef struct {
    vec sums;
    const emu_word *a, *b, *a_end;
    emu_word *out;
    ptrdiff_t gap; /* in b, between these chains and the next */
} chains;

/* Each lane has `run` neighbouring columns, from `first` on, and takes their chains in turn. */
INLINE chains open_chains(const emu_strip *strip, ptrdiff_t first, ptrdiff_t run, ptrdiff_t turn) {
    const ptrdiff_t lane = first + turn / strip->chains, chain = turn % strip->chains;
    const int is_last = chain + 1 == strip->chains;
    const ptrdiff_t begin = chain * strip->depth;
    const ptrdiff_t end = begin + strip->depth - (is_last ? strip->lacking : 0);
    chains opened = {
        .sums = vec_broadcast(0.0f),
        .a = strip->a + begin,
        .b = strip->b + lane * strip->b_pitch + begin,
        .a_end = strip->a + end,
        .out = strip->out + chain * strip->out_pitch + lane,
        .gap = is_last ? strip->b_pitch - end : 0,
    };
    if (strip->in)
        UNROLL for (int l = 0; l < LANES; l++) opened.sums[l] = strip->in[lane + l * run];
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
INLINE void close_chains(chains from, ptrdiff_t run, ptrdiff_t pitch) {
    while (from.a_end - from.a >= 4) add_four_terms(&from, pitch);
    for (; from.a < from.a_end; from.a++, from.b++) {
        vec term;
        UNROLL for (int l = 0; l < LANES; l++) term[l] = from.b[l * pitch];
        from.sums = term_f32(vec_broadcast(*from.a), term, from.sums);
    }
    UNROLL for (int l = 0; l < LANES; l++) from.out[l * run] = from.sums[l];
}

/* Asks for a later line of each chain, or for an early line of the next. */
INLINE void fetch_lines(const chains *of, ptrdiff_t pitch) {
    const ptrdiff_t ahead = RUN_AHEAD_WORDS + (of->a_end - of->a > RUN_AHEAD_WORDS ? 0 : of->gap);
    uintptr_t first = (uintptr_t)of->b + (uintptr_t)(4 * ahead);
    __asm__("" : "+r"(first)); /* Else the compiler keeps another offset for each lane. */
    UNROLL for (int l = 0; l < LANES; l++) prefetch((const void *)first, 4 * l * pitch);
}

/* Each of the two hides the other's latency. */
INLINE void add_to_both(chains *one, chains *other, ptrdiff_t pitch, ptrdiff_t fours) {
    for (; fours >= LINE_WORDS / 4; fours -= LINE_WORDS / 4)
        UNROLL for (int four = 0; four < LINE_WORDS / 4; four++) {
            if (four % 2 == 0) fetch_lines(four ? other : one, pitch);
            add_four_terms(one, pitch);
            add_four_terms(other, pitch);
        }
    for (; fours > 0; fours--) {
        add_four_terms(one, pitch);
        add_four_terms(other, pitch);
    }
}

/* Each lane of two vectors reads one long stream, which the CPU's prefetcher can follow. The second
 * vector lags, or all could meet in one set of the cache. */
INLINE void multiply_runs(const emu_strip strip, ptrdiff_t first, ptrdiff_t run) {
    const ptrdiff_t pitch = run * strip.b_pitch, fours = (strip.depth - strip.lacking) / 4;
    const ptrdiff_t lag = fours / 2 < LAG_FOURS ? fours / 2 : LAG_FOURS;
    const ptrdiff_t turns = run * strip.chains;
    chains ahead = open_chains(&strip, first, run, 0);
    for (ptrdiff_t f = 0; f < lag; f++) add_four_terms(&ahead, pitch);
    for (ptrdiff_t turn = 0; turn < turns; turn++) {
        chains behind = open_chains(&strip, first + LANES * run, run, turn);
        add_to_both(&ahead, &behind, pitch, (ahead.a_end - ahead.a) / 4);
        close_chains(ahead, run, pitch);
        if (turn + 1 < turns) {
            ahead = open_chains(&strip, first, run, turn + 1);
            add_to_both(&ahead, &behind, pitch, lag);
        }
        close_chains(behind, run, pitch);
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
