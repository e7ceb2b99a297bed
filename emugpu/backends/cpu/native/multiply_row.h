/* The f32 micro-kernel for one row of a, and a b whose lanes are contiguous. It waits for memory,
 * so it reads b in few, long streams, which the CPU's prefetcher can follow. An isa_*.c file
 * includes it. */

enum {
    STREAMED_ROWS = 8,
    UNCACHED_BYTES = 16 << 20, /* For a smaller b, asking ahead costs more than it saves. */
};

INLINE void add_rows(const emu_strip strip, const emu_word *in, ptrdiff_t h, const int rows,
                     const int asks_ahead) {
    vec factors[STREAMED_ROWS];
    UNROLL for (int r = 0; r < rows; r++) factors[r] = vec_broadcast(strip.a[h + r]);
    const emu_word *b = strip.b + h * strip.b_pitch;
    _Pragma("GCC unroll 2") for (ptrdiff_t lane = 0; lane < strip.lanes; lane += LANES) {
        vec sum = in ? vec_load(in + lane) : vec_broadcast(0.0f);
        UNROLL for (int r = 0; r < rows; r++) {
            const emu_word *terms = b + r * strip.b_pitch + lane;
            if (asks_ahead) prefetch_to_l2(terms, 4 * rows * strip.b_pitch);
            sum = term_f32(factors[r], vec_load(terms), sum);
        }
        vec_store(strip.out + lane, sum);
    }
}

/* There is at least one term. */
KERNEL void multiply_row(const emu_strip *given) {
    const emu_strip strip = *given;
    const int is_uncached = 4 * strip.depth * strip.b_pitch > UNCACHED_BYTES;
    ptrdiff_t h = 1;
    add_rows(strip, strip.in, 0, 1, 0);
    for (; h + STREAMED_ROWS <= strip.depth; h += STREAMED_ROWS)
        if (is_uncached) add_rows(strip, strip.out, h, STREAMED_ROWS, 1);
        else add_rows(strip, strip.out, h, STREAMED_ROWS, 0);
    for (; h < strip.depth; h++) add_rows(strip, strip.out, h, 1, 0);
}
