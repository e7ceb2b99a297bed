/* How the kernels that sum one chain find and stage the terms of A and B. */

#define ELEMENT_SIZE(side) EITHER(side, A_SIZE, B_SIZE)
#define ALONG_K(side) EITHER(side, A_ALONG_K, B_ALONG_K)

/* An operand number of 0 stands for none. */
#define ZERO_POINT(side) EITHER(side, A_ZERO_POINT, B_ZERO_POINT)
#define SCALE(side) EITHER(side, A_SCALE, B_SCALE)

typedef struct { View values, zero_point, scale; int end; } Factor;

EMU_INLINE Factor open_factor(const Call *call, int side) {
    Factor factor;
    factor.values = factor.zero_point = factor.scale = open_view(call, side);
    if (ALONG_K(side)) factor.values.j_step = ELEMENT_SIZE(side);
    if (ZERO_POINT(side)) factor.zero_point = open_view(call, ZERO_POINT(side));
    if (SCALE(side)) factor.scale = open_view(call, SCALE(side));
    factor.end = EITHER(side, call->end_m, call->end_n);
    return factor;
}

/* A row past the end repeats the last one. Its outputs are never stored. */
EMU_INLINE Row open_row(const Call *call, Factor factor, int side, int index) {
    return row_of(call, factor.values, side, min(index, factor.end - 1));
}

EMU_INLINE uint load_term(const Call *call, Factor factor, Row row, int side, int h) {
    if (!in_image(call, row, side, h)) return 0;
    long offset = IS_WINDOW(side) ? tap_of(call, h)->offset : h * factor.values.j_step;
    return load_bits(row.data + offset, ELEMENT_SIZE(side));
}

EMU_INLINE int zero_point_of(Factor factor, int side, int row, int h) {
    if (!ZERO_POINT(side)) return 0;
    uint code = load_bits(address(factor.zero_point, row, h), SIZE_OF(ZERO_POINT(side)));
    return integer(TYPE_OF(ZERO_POINT(side)), code);
}

EMU_INLINE float parameter_of(View view, int operand, int row, int h) {
    return widen(TYPE_OF(operand), load_bits(address(view, row, h), SIZE_OF(operand)));
}

/* The cell of the term with these bits, which lies in the row `across` rows after `row`. */
EMU_INLINE uint stage(
    const Call *call, Factor factor, Row row, int across, int side, int h, uint bits
) {
#if CHAIN_F16 || CHAIN_DOT
    return bits;
#else
    int index = row.index + across;
    if ((ZERO_POINT(side) || SCALE(side)) && !in_image(call, row, side, h)) return 0;
#if CHAIN_S32
    return (uint)integer(TYPE_OF(side), bits) - zero_point_of(factor, side, index, h);
#else
    float x = widen(TYPE_OF(side), bits);
    if (ZERO_POINT(side)) x -= parameter_of(factor.zero_point, ZERO_POINT(side), index, h);
    if (SCALE(side)) x *= parameter_of(factor.scale, SCALE(side), index, h);
    return emu_bits(x);
#endif
#endif
}

/* The cell that begins at h. Unless it is known to be `whole`, terms past the block are padding. */
EMU_INLINE uint load_cell(const Call *call, Factor factor, Row row, int side, int h, bool whole) {
    uint cell = 0;
    UNROLLED for (int term = 0; term < TERMS_PER_CELL; term++) {
        uint staged = PADDING(side);
        if (whole || h + term < call->end_k) {
            uint bits = load_term(call, factor, row, side, h + term);
            staged = stage(call, factor, row, 0, side, h + term, bits);
        }
        cell |= staged << 8 * term;
    }
    return cell;
}

#if CHAIN_DOT
/* Bytes are multiplied as they are, so zero points are taken off afterwards, modulo 2^32. */
typedef struct { uint a, b, both; } ZeroPoints;

EMU_INLINE ZeroPoints open_zero_points(const Call *call) {
    ZeroPoints points;
    points.a = zero_point_of(open_factor(call, SIDE_A), SIDE_A, 0, 0);
    points.b = zero_point_of(open_factor(call, SIDE_B), SIDE_B, 0, 0);
    points.both = points.a * points.b * (uint)(call->end_k - call->start_k);
    return points;
}

EMU_INLINE uint centred(uint sum, ZeroPoints points, uint total_a, uint total_b) {
    return sum - points.b * total_a - points.a * total_b + points.both;
}
#endif

/* What the chains of a slice start from. */
EMU_INLINE void start_sums(const Call *call, Slice slice, Value *sums) {
#if START
    View view = open_view(call, START);
    TILE_LOOP for (int e = 0; e < SLICE; e++)
        sums[e] = widen(TYPE_OF(START), operand_bits(view, SIZE_OF(START), slice, e));
#else
    TILE_LOOP for (int e = 0; e < SLICE; e++) sums[e] = 0;
#endif
}

/* A hardware thread's place in its work-group, and the group's in the launch. */
#define THREAD_0 ((int)get_local_id(0) / LANES)
#define THREAD_1 ((int)get_local_id(1))
#define THREAD_M (M_FIRST ? THREAD_0 : THREAD_1)
#define THREAD_N (M_FIRST ? THREAD_1 : THREAD_0)
#define GROUP_M ((int)get_group_id(M_FIRST ? 0 : 1))
#define GROUP_N ((int)get_group_id(M_FIRST ? 1 : 0))
#define LANE ((int)(get_local_id(0) % LANES))

/* These hold where a work-group has its full size, as it does if it uses local memory. */
#define TILE_M (WG_M * UNROLL_M)
#define TILE_N (WG_N * UNROLL_N)
#define TILE(side) EITHER(side, TILE_M, TILE_N)
#define ITEMS (LANES * WG_M * WG_N)
#define ITEMS_0 (LANES * (M_FIRST ? WG_M : WG_N))
#define THIS_ITEM ((uint)get_local_id(1) * ITEMS_0 + (uint)get_local_id(0))
#define FULL_GROUP __attribute__((reqd_work_group_size(ITEMS_0, ITEMS / ITEMS_0, 1)))
