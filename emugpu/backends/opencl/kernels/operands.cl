/* A launch's arguments, and how the terms of A and B are found and staged.
 *
 * Notation is column-major: C[i, j] sums A[i, h] B[h, j]. A "row" of either factor is
 * what one i or one j takes from it.
 */

/* `numbers.py` writes these three. Steps count bytes. */
typedef struct { long offset, i_step, j_step, batch_steps[MAX_BATCH_RANK]; } Layout;
typedef struct { long offset, shift[3]; } Tap;
typedef struct {
    long m, n, k, seed, threshold, batch, batch_dims[MAX_BATCH_RANK];
    long output[3], image[3], stride[3], padding[3], image_steps[3];
    Layout layouts[OPERANDS];
    float scalars[STEPS + 1][2];
    /* With a window, one Tap for each h follows. */
} Numbers;

typedef struct {
    __global const Numbers *numbers;
    __global uchar *buffers[OPERANDS];
    int start_m, end_m, start_n, end_n, start_k, end_k;
    uint batch;
} Call;

#define PARAMETERS \
    __global const Numbers *restrict numbers, int2 span_m, int2 span_n, int2 span_k, \
    BUFFER_PARAMETERS
#define THIS_CALL { \
    numbers, {BUFFERS}, span_m.x, span_m.y, span_n.x, span_n.y, span_k.x, span_k.y, \
    (uint)get_group_id(2)}

/* One batch entry of an operand. For a factor, i is the row and j is h. */
typedef struct { __global uchar *data; long i_step, j_step; } View;

EMU_INLINE View open_view(const Call *call, int operand) {
    __global const Layout *layout = &call->numbers->layouts[operand];
    long offset = layout->offset;
    uint rest = call->batch;
    ROLLED for (int dim = 0; rest != 0; dim++) {
        uint size = call->numbers->batch_dims[dim];
        offset += rest % size * layout->batch_steps[dim];
        rest /= size;
    }
    View view = {call->buffers[operand] + offset, layout->i_step, layout->j_step};
    return view;
}

EMU_INLINE __global uchar *address(View view, int i, int j) {
    return view.data + i * view.i_step + j * view.j_step;
}

/* The factors are operands 0 and 1. */
#define SIDE_A 0
#define SIDE_B 1
#define EITHER(side, a, b) ((side) == SIDE_A ? (a) : (b))
#define ELEMENT_SIZE(side) EITHER(side, A_SIZE, B_SIZE)
#define ALONG_K(side) EITHER(side, A_ALONG_K, B_ALONG_K)
#define IS_WINDOW(side) (WINDOW && (side) == SIDE_B)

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

/* In a window, `corner` is where in the image the row's first tap falls. */
typedef struct { __global const uchar *data; int index; long corner[3]; } Row;

/* A row past the end repeats the last one. Its outputs are never stored. */
EMU_INLINE Row open_row(const Call *call, Factor factor, int side, int index) {
    Row row;
    row.index = min(index, factor.end - 1);
    row.data = factor.values.data;
    uint rest = row.index;
    if (IS_WINDOW(side)) {
        __global const Numbers *numbers = call->numbers;
        UNROLLED for (int dim = 2; dim >= 0; dim--) {
            uint size = numbers->output[dim];
            row.corner[dim] = rest % size * numbers->stride[dim] - numbers->padding[dim];
            row.data += row.corner[dim] * numbers->image_steps[dim];
            rest /= size;
        }
    }
    row.data += rest * factor.values.i_step;
    return row;
}

EMU_INLINE __global const Tap *tap_of(const Call *call, int h) {
    return (__global const Tap *)(call->numbers + 1) + h;
}

EMU_INLINE bool in_image(const Call *call, Row row, int side, int h) {
    bool inside = true;
    if (IS_WINDOW(side)) {
        UNROLLED for (int dim = 0; dim < 3; dim++) {
            ulong place = row.corner[dim] + tap_of(call, h)->shift[dim];
            inside &= place < (ulong)call->numbers->image[dim];
        }
    }
    return inside;
}

EMU_INLINE uint load_term(const Call *call, Factor factor, Row row, int side, int h) {
    if (!in_image(call, row, side, h)) return 0;
    long offset = IS_WINDOW(side) ? tap_of(call, h)->offset : h * factor.values.j_step;
    return load_bits(row.data + offset, ELEMENT_SIZE(side));
}

EMU_INLINE int zero_point_of(Factor factor, int side, int row, int h) {
    if (!ZERO_POINT(side)) return 0;
    __global const uchar *at = address(factor.zero_point, row, h);
    return EITHER(side, A_LOAD_ZERO_POINT(at), B_LOAD_ZERO_POINT(at));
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
    return (uint)EITHER(side, A_INTEGER(bits), B_INTEGER(bits))
           - zero_point_of(factor, side, index, h);
#else
    float x = EITHER(side, A_WIDEN(bits), B_WIDEN(bits));
    if (ZERO_POINT(side)) x -= (float)zero_point_of(factor, side, index, h);
    if (SCALE(side)) {
        __global const uchar *at = address(factor.scale, index, h);
        x *= EITHER(side, A_LOAD_SCALE(at), B_LOAD_SCALE(at));
    }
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
