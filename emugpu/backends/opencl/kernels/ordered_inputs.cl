/* The packed inputs of ordered.cl. A dot_*.cl file follows, which defines `accumulate` for the
 * plan's instruction. With DOT_CONVERTS it also defines `store_element`, to pack in its own
 * format. */

#define OUTPUTS (ITEM_M * ITEM_N)
#define MICRO_M (DOT_LANES * ITEM_M)

/* `data` points to k index 0 of a micro-tile's first row. */
typedef struct { __global uint *data; long pitch, exponents; } Packed;

/* Positions `begin` to `end` of a k block. If `listed`, `indices` has each one's k index. */
typedef struct { int begin, end, start_k, k, listed; __global const int *indices; } KRange;

/* Positions past the end give index k, where the packed inputs hold zeros. */
EMU_INLINE int k_index(KRange range, int position) {
    if (position >= range.end) return range.k;
    return range.start_k + (range.listed ? range.indices[position] : position);
}

#if !DOT_CONVERTS
EMU_INLINE void store_element(Packed packed, int side, int h, float x) {
    packed.data[h * packed.pitch] = emu_bits(x);
}
#endif

EMU_INLINE void read_rows(uint *words, __global const uint *from, int rows) {
    UNROLLED for (int row = 0; row < rows; row += 4) {
        uint4 vec = *(__global const uint4 *)(from + row);
        UNROLLED for (int e = 0; e < 4; e++) words[row + e] = vec4_element(vec, e, 4);
    }
}
