/* The GEMM micro-kernel, generic over the vector width and the multiply-add.
 *
 * Vector lanes hold different outputs, never different k. So each output is accumulated
 * sequentially in ascending k, and its bits do not depend on the instruction set.
 */

typedef vec (*madd_function)(vec a, vec b, vec sum);

/* Accumulate one register tile, of `rows` by `vectors`, over all of the strip's k. */
INLINE void multiply_tile(const emu_strip *strip, const emu_word *b, ptrdiff_t lane,
                          const int rows, const int vectors, const madd_function madd) {
    vec sums[EMU_STRIP_ROWS][TILE_VECTORS];
    const emu_word *a[EMU_STRIP_ROWS];
    const emu_word *in = strip->in;
    emu_word *out = strip->out + lane;
    const ptrdiff_t b_pitch = strip->b_pitch, b_ahead = strip->b_ahead, depth = strip->depth;
    const ptrdiff_t in_pitch = strip->in_pitch, out_pitch = strip->out_pitch;
    /* With one or two rows the load ports are already saturated, so nothing is prefetched. */
    const int prefetched_lanes = rows > 2 ? vectors * LANES : 0;

    UNROLL for (int r = 0; r < rows; r++) {
        a[r] = strip->a + r * strip->a_pitch;
        UNROLL for (int v = 0; v < vectors; v++)
            sums[r][v] = in ? vec_load(in + r * in_pitch + lane + v * LANES) : vec_broadcast(0.0f);
        UNROLL for (int l = 0; l < prefetched_lanes; l += LINE_WORDS)
            __builtin_prefetch(out + r * out_pitch + l, 1);
    }
    ptrdiff_t first = 0;
#ifdef HAS_NEON_TILE_LOOP
    if (madd == madd_f32 && rows == EMU_STRIP_ROWS && vectors == TILE_VECTORS)
        first = neon_tile_loop(sums, a, b, b_pitch, depth);
#endif
    _Pragma("GCC unroll 2") for (ptrdiff_t h = first; h < depth; h++) {
        const emu_word *b_row = b + h * b_pitch;
        vec b_values[TILE_VECTORS];
        UNROLL for (int l = 0; l < prefetched_lanes; l += LINE_WORDS)
            prefetch(b_row + l, b_ahead);
        UNROLL for (int v = 0; v < vectors; v++) b_values[v] = vec_load(b_row + v * LANES);
        UNROLL for (int r = 0; r < rows; r++) {
            vec a_value = vec_broadcast(a[r][h]);
            UNROLL for (int v = 0; v < vectors; v++)
                sums[r][v] = madd(a_value, b_values[v], sums[r][v]);
        }
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++)
            vec_store(out + r * out_pitch + v * LANES, sums[r][v]);
}

/* The switches turn the tile's shape into constants, so that its sums live in registers. */
INLINE void multiply_rows(const emu_strip *strip, const int rows, const madd_function madd) {
    for (ptrdiff_t lane = 0; lane < strip->lanes; lane += TILE_LANES) {
        const emu_word *b = strip->b + lane / TILE_LANES * strip->b_panel;
        switch ((strip->lanes - lane) / LANES) {
        case 1: multiply_tile(strip, b, lane, rows, 1, madd); break;
#if TILE_VECTORS == 4
        case 2: multiply_tile(strip, b, lane, rows, 2, madd); break;
        case 3: multiply_tile(strip, b, lane, rows, 3, madd); break;
#endif
        default: multiply_tile(strip, b, lane, rows, TILE_VECTORS, madd);
        }
    }
}

INLINE void multiply_strip(const emu_strip *strip, const madd_function madd) {
    /* Start the hardware prefetcher on the next strip's rows of a. */
    for (ptrdiff_t r = EMU_STRIP_ROWS; r < 2 * EMU_STRIP_ROWS && strip->rows == EMU_STRIP_ROWS; r++)
        UNROLL for (int line = 0; line < 4; line++)
            prefetch(strip->a, 4 * r * strip->a_pitch + 64 * line);
    switch (strip->rows) {
    case 1: multiply_rows(strip, 1, madd); break;
    case 2: multiply_rows(strip, 2, madd); break;
    case 3: multiply_rows(strip, 3, madd); break;
    case 4: multiply_rows(strip, 4, madd); break;
    case 5: multiply_rows(strip, 5, madd); break;
    default: multiply_rows(strip, EMU_STRIP_ROWS, madd);
    }
}

KERNEL void multiply_f32(const emu_strip *strip) {
    const int is_wide = strip->b_panel == TILE_LANES && strip->lanes > TILE_LANES;
    if (strip->rows == 1 && is_wide) gemv_row_major(strip);
    else multiply_strip(strip, madd_f32);
}

KERNEL void multiply_f16(const emu_strip *strip) { multiply_strip(strip, madd_f16); }
KERNEL void multiply_s32(const emu_strip *strip) { multiply_strip(strip, madd_s32); }

/* For the instruction sets whose madd_f16 needs the CPU to round down. */
static inline void multiply_f16_rounding_down(const emu_strip *strip) {
    emu_round_towards(EMU_FLOOR);
    multiply_f16(strip);
    emu_round_towards(EMU_NEAREST);
}
