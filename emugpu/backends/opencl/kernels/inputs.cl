/* Loading and converting A and B, for the kernels that accumulate sequentially along k. */

#define ELEMENT_SIZE(side) A_OR_B(side, A_SIZE, B_SIZE)

/* These are operand numbers. 0 means that the input has no zero point, or no scale. */
#define ZERO_POINT(side) A_OR_B(side, A_ZERO_POINT, B_ZERO_POINT)
#define SCALE(side) A_OR_B(side, A_SCALE, B_SCALE)

typedef struct { View values, zero_point, scale; int end; } Input;

EMU_INLINE Input open_input(const Call *call, int side) {
    Input input;
    input.values = input.zero_point = input.scale = open_view(call, side);
    if (ALONG_K(side)) input.values.j_step = ELEMENT_SIZE(side);
    if (ZERO_POINT(side)) input.zero_point = open_view(call, ZERO_POINT(side));
    if (SCALE(side)) input.scale = open_view(call, SCALE(side));
    input.end = A_OR_B(side, call->end_m, call->end_n);
    return input;
}

/* A row past the end repeats the last one. Its outputs are never stored. */
EMU_INLINE Row open_row(const Call *call, Input input, int side, int index) {
    return row_of(call, input.values, side, min(index, input.end - 1));
}

EMU_INLINE uint load_element(const Call *call, Input input, Row row, int side, int h) {
    if (!in_image(call, row, side, h)) return 0;
    long offset = IS_WINDOW(side) ? tap_of(call, h)->offset : h * input.values.j_step;
    return load_bits(row.data + offset, ELEMENT_SIZE(side));
}

EMU_INLINE int zero_point_of(Input input, int side, int row, int h) {
    if (!ZERO_POINT(side)) return 0;
    uint raw = load_bits(address(input.zero_point, row, h), SIZE_OF(ZERO_POINT(side)));
    return integer(TYPE_OF(ZERO_POINT(side)), raw);
}

EMU_INLINE float parameter_of(View view, int operand, int row, int h) {
    return widen(TYPE_OF(operand), load_bits(address(view, row, h), SIZE_OF(operand)));
}

/* Converts an element to a packet, with its zero point and scale. Its row is `row` + `across`. */
EMU_INLINE uint to_packet(
    const Call *call, Input input, Row row, int across, int side, int h, uint bits
) {
#if ACC_F16 || ACC_DOT4
    return bits;
#else
    int index = row.index + across;
    if ((ZERO_POINT(side) || SCALE(side)) && !in_image(call, row, side, h)) return 0;
#if ACC_S32
    return (uint)integer(TYPE_OF(side), bits) - zero_point_of(input, side, index, h);
#else
    float x = widen(TYPE_OF(side), bits);
    if (ZERO_POINT(side)) x -= parameter_of(input.zero_point, ZERO_POINT(side), index, h);
    if (SCALE(side)) x *= parameter_of(input.scale, SCALE(side), index, h);
    return emu_bits(x);
#endif
#endif
}

/* Loads the packet at k index h. Unless it is `whole`, elements past the k block become padding. */
EMU_INLINE uint load_packet(const Call *call, Input input, Row row, int side, int h, bool whole) {
    uint packet = 0;
    UNROLLED for (int elem = 0; elem < K_PER_PACKET; elem++) {
        uint converted = PADDING(side);
        if (whole || h + elem < call->end_k) {
            uint bits = load_element(call, input, row, side, h + elem);
            converted = to_packet(call, input, row, 0, side, h + elem, bits);
        }
        packet |= converted << 8 * elem;
    }
    return packet;
}

#if ACC_DOT4
/* Bytes are multiplied as stored, and zero points are subtracted afterwards, modulo 2^32. */
typedef struct { uint a, b, both; } ZeroPoints;

EMU_INLINE ZeroPoints open_zero_points(const Call *call) {
    ZeroPoints points;
    points.a = zero_point_of(open_input(call, SIDE_A), SIDE_A, 0, 0);
    points.b = zero_point_of(open_input(call, SIDE_B), SIDE_B, 0, 0);
    points.both = points.a * points.b * (uint)(call->end_k - call->start_k);
    return points;
}

EMU_INLINE uint with_zero_points(uint sum, ZeroPoints points, uint row_sum_a, uint row_sum_b) {
    return sum - points.b * row_sum_a - points.a * row_sum_b + points.both;
}
#endif

/* Initializes a slice's accumulators, from the operand START if there is one. */
EMU_INLINE void init_sums(const Call *call, Slice slice, Value *sums) {
#if START
    View view = open_view(call, START);
    TILE_LOOP for (int e = 0; e < SLICE; e++)
        sums[e] = widen(TYPE_OF(START), operand_bits(view, SIZE_OF(START), slice, e));
#else
    TILE_LOOP for (int e = 0; e < SLICE; e++) sums[e] = 0;
#endif
}

/* A hardware thread's position in its work-group, and the work-group's in the launch. */
#define THREAD_0 ((int)get_local_id(0) / LANES)
#define THREAD_1 ((int)get_local_id(1))
#define THREAD_M (M_FIRST ? THREAD_0 : THREAD_1)
#define THREAD_N (M_FIRST ? THREAD_1 : THREAD_0)
#define GROUP_M ((int)get_group_id(M_FIRST ? 0 : 1))
#define GROUP_N ((int)get_group_id(M_FIRST ? 1 : 0))

/* These assume a work-group of full size, which any that uses local memory is. */
#define ITEMS (LANES * WG_M * WG_N)
#define ITEMS_0 (LANES * (M_FIRST ? WG_M : WG_N))
#define THIS_ITEM ((uint)get_local_id(1) * ITEMS_0 + (uint)get_local_id(0))
#define FULL_GROUP __attribute__((reqd_work_group_size(ITEMS_0, ITEMS / ITEMS_0, 1)))
