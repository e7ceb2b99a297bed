/* The f32 micro-kernels for one row of a. They wait for memory, so they read b in few, long
 * streams, which the CPU's prefetcher can follow. An isa_*.c file includes it. */

enum {
    STREAMED_ROWS = 8,
    LONG_COLUMN = 256, /* terms, beside which scattering a sum costs nothing */
    CACHE_WAY_BYTES = 4096,
    LAG = 80, /* terms */
};

INLINE void add_rows(const emu_strip strip, const emu_word *in, ptrdiff_t h, const int rows) {
    vec factors[STREAMED_ROWS];
    UNROLL for (int r = 0; r < rows; r++) factors[r] = vec_broadcast(strip.a[h + r]);
    const emu_word *b = strip.b + h * strip.b_pitch;
    _Pragma("GCC unroll 2") for (ptrdiff_t lane = 0; lane < strip.lanes; lane += LANES) {
        vec sum = in ? vec_load(in + lane) : vec_broadcast(0.0f);
        UNROLL for (int r = 0; r < rows; r++)
            sum = term_f32(factors[r], vec_load(b + r * strip.b_pitch + lane), sum);
        vec_store(strip.out + lane, sum);
    }
}

/* b's lanes are contiguous, and there is at least one term. */
KERNEL void multiply_row(const emu_strip *given) {
    const emu_strip strip = *given;
    ptrdiff_t h = 1;
    add_rows(strip, strip.in, 0, 1);
    for (; h + STREAMED_ROWS <= strip.depth; h += STREAMED_ROWS)
        add_rows(strip, strip.out, h, STREAMED_ROWS);
    for (; h < strip.depth; h++) add_rows(strip, strip.out, h, 1);
}

INLINE vec add_four_terms(vec sum, const emu_word *a, const emu_word *b, ptrdiff_t pitch) {
    vec terms[4];
    vec_four_words(terms, (const char *)b, 4 * pitch);
    UNROLL for (int t = 0; t < 4; t++) sum = term_f32(vec_broadcast(a[t]), terms[t], sum);
    return sum;
}

INLINE vec add_terms(vec sum, const emu_word *a, const emu_word *b, ptrdiff_t pitch, ptrdiff_t h,
                     ptrdiff_t end) {
    for (; h + 4 <= end; h += 4) sum = add_four_terms(sum, a + h, b + h, pitch);
    for (; h < end; h++) {
        vec term;
        UNROLL for (int l = 0; l < LANES; l++) term[l] = b[l * pitch + h];
        sum = term_f32(vec_broadcast(a[h]), term, sum);
    }
    return sum;
}

/* Two vectors of chains, which hide each other's latency. Their columns lie `spread` apart.
 * If all of those would meet in one set of the cache, the second vector `lag`s behind. */
INLINE void add_columns(const emu_strip strip, ptrdiff_t lane, ptrdiff_t spread, const int lag) {
    const ptrdiff_t pitch = spread * strip.b_pitch;
    const emu_word *first = strip.b + lane * strip.b_pitch, *second = first + LANES * pitch;
    emu_word words[2 * LANES];
    for (int l = 0; l < 2 * LANES; l++) words[l] = strip.in ? strip.in[lane + l * spread] : 0.0f;
    vec ahead = add_terms(vec_load(words), strip.a, first, pitch, 0, lag);
    vec behind = vec_load(words + LANES);
    ptrdiff_t h = 0;
    for (; h + lag + 8 <= strip.depth; h += 8)
        UNROLL for (int t = 0; t < 8; t += 4) {
            ahead = add_four_terms(ahead, strip.a + h + lag + t, first + h + lag + t, pitch);
            behind = add_four_terms(behind, strip.a + h + t, second + h + t, pitch);
        }
    vec_store(words, add_terms(ahead, strip.a, first, pitch, h + lag, strip.depth));
    vec_store(words + LANES, add_terms(behind, strip.a, second, pitch, h, strip.depth));
    for (int l = 0; l < 2 * LANES; l++) strip.out[lane + l * spread] = words[l];
}

/* b's k is contiguous. Each SIMD lane takes a run of neighbouring columns, one after another. */
KERNEL void multiply_row_transposed(const emu_strip *given) {
    const emu_strip strip = *given;
    ptrdiff_t lane = 0;
    while (lane + 2 * LANES <= strip.lanes) {
        const ptrdiff_t most = (strip.lanes - lane) / (2 * LANES);
        const ptrdiff_t spread = strip.depth < LONG_COLUMN ? 1 : (most - 1) | 1;
        const int lags = strip.depth >= LONG_COLUMN && 4 * strip.b_pitch % CACHE_WAY_BYTES == 0;
        for (ptrdiff_t column = lane; column < lane + spread; column++)
            if (lags) add_columns(strip, column, spread, LAG);
            else add_columns(strip, column, spread, 0);
        lane += 2 * LANES * spread;
    }
    if (lane < strip.lanes) {
        vec sum = strip.in ? vec_load(strip.in + lane) : vec_broadcast(0.0f);
        const emu_word *b = strip.b + lane * strip.b_pitch;
        vec_store(strip.out + lane, add_terms(sum, strip.a, b, strip.b_pitch, 0, strip.depth));
    }
}
