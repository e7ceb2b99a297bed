/* The f32 micro-kernel for a b whose k is contiguous. With so few rows that b is read only once,
 * transposing it in registers beats staging it. An isa_*.c file includes it. */

/* The terms from h + first up to h + last, out of the square of b that starts at term h. */
INLINE void multiply_square(vec *sums, const emu_strip *strip, const emu_word *b, ptrdiff_t h,
                            ptrdiff_t first, ptrdiff_t last, const int rows) {
    vec square[LANES];
    vec_widen_square(square, (const char *)(b + h), 4 * strip->b_pitch, EMU_f32, 0);
    UNROLL for (int l = 0; l < LANES; l++)
        if (first <= l && l < last)
            UNROLL for (int r = 0; r < rows; r++)
                sums[r] = term_f32(vec_broadcast(strip->a[r * strip->a_pitch + h + l]), square[l],
                                   sums[r]);
}

INLINE void multiply_columns(const emu_strip strip, ptrdiff_t lane, const int rows,
                             const int vectors) {
    vec sums[2][EMU_STRIP_ROWS];
    const emu_word *b = strip.b + lane * strip.b_pitch;
    const ptrdiff_t apart = LANES * strip.b_pitch;
    UNROLL for (int v = 0; v < vectors; v++)
        UNROLL for (int r = 0; r < rows; r++)
            sums[v][r] = strip.in ? vec_load(strip.in + r * strip.in_pitch + lane + v * LANES)
                                  : vec_broadcast(0.0f);
    /* A short first square aligns the rest, so that no cache line is fetched twice. */
    ptrdiff_t h = strip.depth >= LANES ? (ptrdiff_t)(-(uintptr_t)b / 4 % LANES) : 0;
    if (h) UNROLL for (int v = 0; v < vectors; v++)
        multiply_square(sums[v], &strip, b + v * apart, 0, 0, h, rows);
    for (; h + LANES <= strip.depth; h += LANES)
        UNROLL for (int v = 0; v < vectors; v++)
            multiply_square(sums[v], &strip, b + v * apart, h, 0, LANES, rows);
    const ptrdiff_t last = strip.depth - LANES;
    if (h < strip.depth) UNROLL for (int v = 0; v < vectors; v++)
        multiply_square(sums[v], &strip, b + v * apart, last, h - last, LANES, rows);
    UNROLL for (int v = 0; v < vectors; v++)
        UNROLL for (int r = 0; r < rows; r++)
            vec_store(strip.out + r * strip.out_pitch + lane + v * LANES, sums[v][r]);
}

KERNEL void multiply_transposed(const emu_strip *strip) {
    ptrdiff_t lane = 0;
    /* A single chain would wait on its own latency. */
    for (; strip->rows == 1 && lane + 2 * LANES <= strip->lanes; lane += 2 * LANES)
        multiply_columns(*strip, lane, 1, 2);
    for (; lane < strip->lanes; lane += LANES) switch (strip->rows) {
        case 1: multiply_columns(*strip, lane, 1, 1); break;
        case 2: multiply_columns(*strip, lane, 2, 1); break;
        case 3: multiply_columns(*strip, lane, 3, 1); break;
        case 4: multiply_columns(*strip, lane, 4, 1); break;
        case 5: multiply_columns(*strip, lane, 5, 1); break;
        default: multiply_columns(*strip, lane, EMU_STRIP_ROWS, 1);
        }
}
