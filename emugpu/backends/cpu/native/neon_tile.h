/* The inner loop of a full f32 register tile on Arm, in inline assembly. isa_neon.c includes it.
 *
 * It needs all 32 registers: 24 sums, four k elements of each row of a, and half a row of b.
 * Compilers would hoist the loads and spill, so the instruction order is fixed by hand.
 */

#define FMLA(sum, b, a, k) \
    __asm__ volatile("fmla %0.4s, %1.4s, %2.s[" #k "]" : "+w"(sum) : "w"(b), "w"(a))

#define HALF_ROW(k, v)                                \
    __asm__ volatile("ldp %q0, %q1, [%2, %3]"         \
                     : "=w"(left), "=w"(right)        \
                     : "r"(b), "i"(16 * v)            \
                     : "memory");                     \
    UNROLL for (int r = 0; r < EMU_STRIP_ROWS; r++) { \
        FMLA(sums[r][v], left, a_values[r], k);       \
        FMLA(sums[r][v + 1], right, a_values[r], k);  \
    }

#define WHOLE_ROW(k) HALF_ROW(k, 0) HALF_ROW(k, 2) b += b_pitch;

/* Accumulate four k elements at a time. Returns how many it has consumed. */
INLINE ptrdiff_t neon_tile_loop(vec sums[][TILE_VECTORS], const emu_word *const *rows,
                                const emu_word *b, ptrdiff_t b_pitch, ptrdiff_t depth) {
    for (ptrdiff_t bytes = 0; bytes < depth / 4 * 16; bytes += 16) {
        vec a_values[EMU_STRIP_ROWS], left, right;
        UNROLL for (int r = 0; r < EMU_STRIP_ROWS; r++)
            __asm__ volatile("ldr %q0, [%1, %2]" : "=w"(a_values[r]) : "r"(rows[r]), "r"(bytes));
        WHOLE_ROW(0) WHOLE_ROW(1) WHOLE_ROW(2) WHOLE_ROW(3)
    }
    return depth / 4 * 4;
}

#define HAS_NEON_TILE_LOOP
