/* The inner loop of a whole f32 tile on Arm. isa_neon.c includes it.
 *
 * It needs all 32 registers: 24 sums, four terms of each row of a, and half a row of b. Compilers
 * would hoist the loads and spill, so each instruction is pinned in its place.
 */

#define FMLA(sum, b, a, term) \
    __asm__ volatile("fmla %0.4s, %1.4s, %2.s[" #term "]" : "+w"(sum) : "w"(b), "w"(a))

#define HALF_TERM(term, v)                                           \
    __asm__ volatile("ldp %q0, %q1, [%2, %3]"                        \
                     : "=w"(left), "=w"(right)                       \
                     : "r"(b), "i"(16 * v)                           \
                     : "memory");                                    \
    UNROLL for (int r = 0; r < EMU_STRIP_ROWS; r++) {                \
        FMLA(sums[r][v], left, factors[r], term);                    \
        FMLA(sums[r][v + 1], right, factors[r], term);               \
    }

#define WHOLE_TERM(term) HALF_TERM(term, 0) HALF_TERM(term, 2) b += b_pitch;

/* Returns how many of the terms it has added. */
INLINE ptrdiff_t add_fours(vec sums[][TILE_VECTORS], const emu_word *const *rows, const emu_word *b,
                           ptrdiff_t b_pitch, ptrdiff_t depth) {
    for (ptrdiff_t bytes = 0; bytes < depth / 4 * 16; bytes += 16) {
        vec factors[EMU_STRIP_ROWS], left, right;
        UNROLL for (int r = 0; r < EMU_STRIP_ROWS; r++)
            __asm__ volatile("ldr %q0, [%1, %2]" : "=w"(factors[r]) : "r"(rows[r]), "r"(bytes));
        WHOLE_TERM(0) WHOLE_TERM(1) WHOLE_TERM(2) WHOLE_TERM(3)
    }
    return depth / 4 * 4;
}

#define HAS_ADD_FOURS
