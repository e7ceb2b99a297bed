/* The staged factors of ordered.cl, and a chain over them. Another file supplies the Dot, as
 * `store_term` and `continue_chain`. */

#define OUTPUTS (ITEM_M * ITEM_N)
#define CELL_M (CELL_LANES * ITEM_M)

/* `data` is term 0 of a cell's first row. */
typedef struct { __global uint *data; long pitch, exponents; } Plane;

/* Positions `begin` to `end` of a k block, whose terms are `listed` or else ascend. */
typedef struct { int begin, end, start_k, k, listed; __global const int *terms; } Chain;

/* Past its end, a chain has the zero that follows the last term. */
EMU_INLINE int term_at(Chain chain, int position) {
    if (position >= chain.end) return chain.k;
    return chain.start_k + (chain.listed ? chain.terms[position] : position);
}

EMU_INLINE void read_rows(uint *words, __global const uint *from, int rows) {
    UNROLLED for (int row = 0; row < rows; row += 4) {
        uint4 quad = *(__global const uint4 *)(from + row);
        UNROLLED for (int e = 0; e < 4; e++) words[row + e] = quad_element(quad, e, 4);
    }
}
