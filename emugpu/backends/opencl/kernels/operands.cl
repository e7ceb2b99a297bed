/* A launch's arguments, and the addressing of its operands.
 *
 * Notation is column-major: C[i, j] is the sum over h of A[i, h] B[h, j]. A is the weights and B is
 * src. A "row" of either input is the k elements that belong to one i, or to one j. */

/* `call_info.py` writes these structs. Strides count bytes, or half bytes in a packed 4-bit
 * operand. An index is first divided by its group size, with a multiplication and a shift. */
typedef struct { uint times, shift; } Group;
typedef struct {
    long offset, i_step, j_step, batch_steps[MAX_BATCH_RANK];
    Group i_group, j_group, batch_groups[MAX_BATCH_RANK];
    int type, packed;
} Layout;
typedef struct { long offset, shift[3]; } Tap;
typedef struct {
    long m, n, k, seed, threshold, rounding_seed, batch, batch_dims[MAX_BATCH_RANK];
    long output[3], image[3], stride[3], padding[3], image_steps[3];
    Layout layouts[OPERANDS];
    float scalars[STEPS + 1][2];
    /* For a convolution, one Tap for each h follows. */
} CallInfo;

typedef struct {
    __global const CallInfo *info;
    __global uchar *buffers[OPERANDS];
    int start_m, end_m, start_n, end_n, start_k, end_k;
    uint batch;
} Call;

#define PARAMETERS \
    __global const CallInfo *restrict info, int2 span_m, int2 span_n, int2 span_k, \
    BUFFER_PARAMETERS
#define THIS_CALL { \
    info, {BUFFERS}, span_m.x, span_m.y, span_n.x, span_n.y, span_k.x, span_k.y, \
    (uint)get_group_id(2)}

EMU_INLINE uint group_of(Group group, uint index) {
    return (ulong)index * group.times >> group.shift;
}

/* The offset of the current batch entry in an operand's buffer. */
EMU_INLINE long entry_offset(const Call *call, int operand) {
    __global const Layout *layout = &call->info->layouts[operand];
    long offset = layout->offset;
    uint rest = call->batch;
    ROLLED for (int dim = 0; rest != 0; dim++) {
        uint size = call->info->batch_dims[dim];
        offset += group_of(layout->batch_groups[dim], rest % size) * layout->batch_steps[dim];
        rest /= size;
    }
    return offset;
}

/* One batch entry of an operand. For A and B, i is the row and j is the k index. */
typedef struct { __global uchar *data; long i_step, j_step; } View;

EMU_INLINE View open_view(const Call *call, int operand) {
    __global const Layout *layout = &call->info->layouts[operand];
    __global uchar *data = call->buffers[operand] + entry_offset(call, operand);
    View view = {data, layout->i_step, layout->j_step};
    return view;
}

EMU_INLINE __global uchar *address(View view, int i, int j) {
    return view.data + i * view.i_step + j * view.j_step;
}

/* A and B are operands 0 and 1. In a convolution, B is read through a sliding window. */
#define SIDE_A 0
#define SIDE_B 1
#define A_OR_B(side, a, b) ((side) == SIDE_A ? (a) : (b))
#define IS_WINDOW(side) (WINDOW && (side) == SIDE_B)
#define DST 2
#define SIZE_OF(operand) size_of(TYPE_OF(operand))
#define ALONG_K(side) A_OR_B(side, A_ALONG_K, B_ALONG_K)

/* The size of a work-group's tile, and a work-item's index in its sub-group (its warp). */
#define TILE_M (WG_M * UNROLL_M)
#define TILE_N (WG_N * UNROLL_N)
#define TILE(side) A_OR_B(side, TILE_M, TILE_N)
#define LANE ((int)(get_local_id(0) % LANES))

/* A row of A or B. In a convolution, `corner` is the image position of the window's first tap. */
typedef struct { __global const uchar *data; int index; long corner[3]; } Row;

EMU_INLINE Row row_of(const Call *call, View values, int side, int index) {
    Row row;
    row.index = index;
    row.data = values.data;
    uint rest = row.index;
    if (IS_WINDOW(side)) {
        __global const CallInfo *info = call->info;
        UNROLLED for (int dim = 2; dim >= 0; dim--) {
            uint size = info->output[dim];
            row.corner[dim] = rest % size * info->stride[dim] - info->padding[dim];
            row.data += row.corner[dim] * info->image_steps[dim];
            rest /= size;
        }
    }
    row.data += rest * values.i_step;
    return row;
}

EMU_INLINE __global const Tap *tap_of(const Call *call, int h) {
    return (__global const Tap *)(call->info + 1) + h;
}

EMU_INLINE bool in_image(const Call *call, Row row, int side, int h) {
    bool inside = true;
    if (IS_WINDOW(side)) {
        UNROLLED for (int dim = 0; dim < 3; dim++) {
            ulong position = row.corner[dim] + tap_of(call, h)->shift[dim];
            inside &= position < (ulong)call->info->image[dim];
        }
    }
    return inside;
}

/* The 32 random bits of output (i, j), which depend on its index in the row-major result. */
EMU_INLINE uint random_at(uint seed, uint m, uint first_row, int i, int j) {
    return emu_random((first_row + j) * m + i, seed);
}
