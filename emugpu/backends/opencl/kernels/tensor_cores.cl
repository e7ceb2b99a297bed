/* What wgmma.cl and streamed.cl share: repacking the inputs, the order of the tiles, and the
 * combine step of split-K. `tensor_cores.py` writes the table.
 *
 * An input is read in place if possible. Otherwise `repack` converts it to the tensor cores'
 * format, row by row. It pads split-K partitions, short k tiles and short instructions with zeros,
 * which leave a sum unchanged. It only copies a REALIGNED input, to a better pitch. */

/* No build option selects the target that some instructions need. They are therefore compiled as
 * comments, and `ptx_patch.py` uncomments them. */
#define HOPPER(text) "//hopper " text "\n"

#ifdef LOCAL_BYTES
/* Declares more local memory than OpenCL allows, and returns its address. */
EMU_INLINE uint large_local_memory(void) {
    uint address;
    asm volatile(HOPPER(".shared .align 1024 .b8 panels[" LOCAL_BYTES "]; mov.u32 %0, panels;")
                 : "=r"(address));
    return address;
}
#endif

#define IN_PLACE(side) A_OR_B(side, A_IN_PLACE, B_IN_PLACE)
#define FORMAT(side) A_OR_B(side, A_FORMAT, B_FORMAT)
#define VEC_ELEMS (16 / ELEM_BYTES)

/* A `desc` holds an input's start, pitch and batch stride in bytes, and then how many such strides
 * it spans. `counts` holds the batch size, the number of split-K partitions, the length of a
 * repacked row, and the offset of the partial sums in `scratch`, in units of 256 bytes.
 *
 * The table holds MAP_BYTES for wgmma.cl's tensor maps, and then each partition's begin and end
 * positions. With GATHERS, the k index at each position follows, or -1 for padding. Last is a
 * counter for each warp of each tile, which is 0 between calls. */
#define TENSOR_PARAMETERS \
    __global uchar *scratch, __global uchar *table, long4 desc_a, long4 desc_b, int4 counts
#define THESE_ARGS { \
    scratch, table, (__global int *)(table + MAP_BYTES), {desc_a, desc_b}, \
    counts.x, SPLIT ? counts.y : 1, counts.z, counts.w}
typedef struct {
    __global uchar *scratch, *maps;
    __global int *table;
    long4 descs[2];
    int entries, splits, packed_k, sums_at;
} Args;

EMU_INLINE int k_index(const Args *args, int position) {
    return GATHERS ? args->table[2 * args->splits + position] : position;
}

EMU_INLINE Staging staging_of(int side) {
    Staging a = A_STAGING, b = B_STAGING;
    return A_OR_B(side, a, b);
}

EMU_INLINE __global uchar *first_entry(const Call *call, const Args *args, int side) {
    return (IN_PLACE(side) ? call->buffers[side] : args->scratch) + args->descs[side].x;
}

/* The byte offset of an input's current batch entry from its first. */
EMU_INLINE long entry_bytes(const Call *call, const Args *args, int side) {
    long4 desc = args->descs[side];
    if (call->batch == 0 || desc.w == 1) return 0;
    if (!IN_PLACE(side)) return call->batch * desc.z;
    return (entry_offset(call, side) >> IS_PACKED(side)) - desc.x;
}

/* Whether all the elements of a vec (a 16-byte vector) share one zero point and one scale. */
#define ONE_GROUP(side) A_OR_B(side, A_ONE_GROUP, B_ONE_GROUP)

EMU_INLINE uint converted_raw(const Call *call, const Input *input, int row, int h, float2 group) {
    int side = input->side;
    uint raw;
    if (h < 0 || h >= call->end_k || !find_element(call, input, row, h, &raw)) return 0;
    if (A_OR_B(side, A_AS_STORED, B_AS_STORED)) return raw;
    float point = ONE_GROUP(side) ? group.x : zero_point_at(input, row, h);
    float scale = ONE_GROUP(side) ? group.y : scale_at(input, row, h);
    float x = widen(TYPE_OF(side), raw);
    return narrow(FORMAT(side), dequantized(input->staging, x, point, scale));
}

/* A work-group repacks 8 vecs of each of 32 rows. */
EMU_INLINE void repack_vec(const Call *call, const Args *args, int side, uint group, uint deep) {
    Input input = open_input(call, side, staging_of(side));
    uint item = get_local_id(0);
    bool along_k = abs(input.values.j_step) < abs(input.values.i_step);
    int row = group / deep * 32 + (along_k ? item / 8 : item / 2 % 32);
    int first = (group % deep * 8 + (along_k ? item % 8 : item / 64 * 2 + item % 2)) * VEC_ELEMS;
    if (row >= A_OR_B(side, call->end_m, call->end_n) || first >= args->packed_k) return;
    if (call->batch >= args->descs[side].w) return;

    uint words[4] = {0, 0, 0, 0};
    float2 params = (float2)(0.0f, 0.0f);
    if (ONE_GROUP(side))
        params = (float2)(zero_point_at(&input, row, first), scale_at(&input, row, first));
    UNROLLED for (int elem = 0; elem < VEC_ELEMS; elem++) {
        int h = first + elem < args->packed_k ? k_index(args, first + elem) : -1;
        uint raw = converted_raw(call, &input, row, h, params);
        words[elem * ELEM_BYTES / 4] |= raw << elem * ELEM_BYTES % 4 * 8;
    }
    __global uchar *to = first_entry(call, args, side) + entry_bytes(call, args, side);
    *(__global uint4 *)(to + row * args->descs[side].y + (long)first * ELEM_BYTES) =
        (uint4)(words[0], words[1], words[2], words[3]);
}

/* A work-group copies 1024 vecs of an input whose lines only need a better pitch. */
EMU_INLINE void realign_vecs(const Call *call, const Args *args, int side, uint group) {
    View from = open_view(call, side);
    uint rows = A_OR_B(side, call->end_m, call->end_n), k = call->end_k;
    uint wide = (ALONG_K(side) ? k : rows) / VEC_ELEMS, lines = ALONG_K(side) ? rows : k;
    long pitch = ALONG_K(side) ? from.i_step : from.j_step;
    long4 desc = args->descs[side];
    if (call->batch >= desc.w) return;

    __global uchar *to = first_entry(call, args, side) + entry_bytes(call, args, side);
    uint4 vecs[4];
    uint first = group * 1024 + get_local_id(0);
    UNROLLED for (uint e = 0, at = first; e < 4; e++, at += 256) {
        uint line = at / wide;
        if (line < lines) vecs[e] = ((__global uint4 *)(from.data + line * pitch))[at % wide];
    }
    UNROLLED for (uint e = 0, at = first; e < 4; e++, at += 256) {
        uint line = at / wide;
        if (line < lines) ((__global uint4 *)(to + line * desc.y))[at % wide] = vecs[e];
    }
}

EMU_INLINE void repack_group(const Call *call, const Args *args, int side, uint group, uint deep) {
    if (A_OR_B(side, A_REALIGNED, B_REALIGNED)) realign_vecs(call, args, side, group);
    else repack_vec(call, args, side, group, deep);
}

/* The first work-groups take A, and the others B. */
__kernel __attribute__((reqd_work_group_size(256, 1, 1)))
void repack(PARAMETERS, TENSOR_PARAMETERS) {
    const Call call = THIS_CALL;
    const Args args = THESE_ARGS;
    uint deep = CEIL_DIV(args.packed_k, 8 * VEC_ELEMS), group = get_group_id(0);
    uint groups_a = A_IN_PLACE ? 0 : CEIL_DIV(call.end_m, 32) * deep;
    if (A_REALIGNED) groups_a = CEIL_DIV((long)call.end_m * call.end_k, 1024 * VEC_ELEMS);
    if (!A_IN_PLACE && group < groups_a) repack_group(&call, &args, SIDE_A, group, deep);
    else if (!B_IN_PLACE) repack_group(&call, &args, SIDE_B, group - groups_a, deep);
}

/* One split-K partition of one tile. It covers the positions from `begin` to `end`. */
typedef struct { int i, j, batch, split, begin, end; uint tile; } Task;

/* Tiles are taken in bands of this many along n, so that concurrent ones share rows in L2. */
#define BAND 16

EMU_INLINE uint count_tasks(const Call *call, const Args *args) {
    uint across = CEIL_DIV(call->end_m, TILE_M), down = CEIL_DIV(call->end_n, TILE_N);
    return across * down * args->entries * args->splits;
}

EMU_INLINE Task task_at(const Call *call, const Args *args, uint index) {
    uint across = CEIL_DIV(call->end_m, TILE_M), down = CEIL_DIV(call->end_n, TILE_N);
    uint tile = index / args->splits, within = tile % (across * down);
    uint top = within / (BAND * across) * BAND, height = min((uint)BAND, down - top);
    within -= top * across;
    Task task = {
        within / height * TILE_M, (top + within % height) * TILE_N,
        tile / (across * down), index % args->splits, 0, args->packed_k, tile};
    if (SPLIT) task.begin = args->table[2 * task.split], task.end = args->table[2 * task.split + 1];
    return task;
}

/* The epilogue's first reads would otherwise wait for memory. */
EMU_INLINE void prefetch_info(const Call *call) {
    uint at = get_local_id(0) * 128;
    if (at < sizeof(CallInfo))
        asm volatile("prefetch.global.L1 [%0];" :: "l"((__global const uchar *)call->info + at));
}

EMU_INLINE uint shfl(uint word, int lane) {
    asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+r"(word) : "r"(lane) : "memory");
    return word;
}

/* Rounds two values to f16 or bf16, and packs them with the first in the low half. */
EMU_INLINE uint narrow_pair(int type, float low, float high) {
    uint pair;
    if (type == TYPE_f16) asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    else asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    return pair;
}

/* Each kernel says which outputs a work-item's sums from `first_sum` on are, and in which order. */
EMU_INLINE Slice slice_at(const Call *call, Task task, int warp, int first_sum);
EMU_INLINE int sum_of(int e);

/* An operand's value for output e of a slice. */
EMU_INLINE float widened_operand(const Call *call, int operand, Slice slice, int e) {
    View view = open_view(call, operand);
    return widen(TYPE_OF(operand), operand_bits(view, SIZE_OF(operand), slice, e));
}

/* The initial value of the accumulator for output e of a slice. */
EMU_INLINE float initial_sum(const Call *call, Slice slice, int e) {
    return START ? widened_operand(call, START, slice, e) : 0.0f;
}

EMU_INLINE void add_split_bias(const Call *call, Task task, int warp, float *sums) {
    if (!SPLIT_BIAS || task.split != 0) return;
    UNROLLED for (int first = 0; first < SUMS; first += SLICE) {
        Slice slice = slice_at(call, task, warp, first);
        UNROLLED for (int e = 0; e < SLICE; e++)
            sums[first + sum_of(e)] += widened_operand(call, SPLIT_BIAS, slice, e);
    }
}

EMU_INLINE float with_partial(float total, float partial) {
    return rounded(TOTAL_ROUNDING, total + rounded(PARTIAL_ROUNDING, partial));
}

/* The combine step of split-K. Each warp stores its partial sums. The last warp to do so for these
 * outputs adds up all the partitions in ascending order, and is the only one to get true. */
EMU_INLINE bool combine_splits(
    const Call *call, const Args *args, Task task, int warp, float *sums
) {
    if (!SPLIT) return true;
    add_split_bias(call, task, warp, sums);
    long slot = (long)task.tile * (WG_M * WG_N) + warp;
    __global float4 *partials = (__global float4 *)(args->scratch + 256L * args->sums_at)
                            + slot * args->splits * (SUMS * 8) + LANE;
    UNROLLED for (int e = 0; e < SUMS; e += 4)
        partials[(task.split * SUMS + e) * 8] =
            (float4)(sums[e], sums[e + 1], sums[e + 2], sums[e + 3]);

    __global int *counter = args->table + 2 * args->splits + (GATHERS ? args->packed_k : 0) + slot;
    uint before = 0;
    asm volatile("bar.warp.sync -1;" ::: "memory");
    if (LANE == 0) {
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(before) : "l"(counter), "r"(args->splits - 1) : "memory");
    }
    asm volatile("bar.warp.sync -1;" ::: "memory");
    if (shfl(before, 0) != args->splits - 1) return false;

    UNROLLED for (int e = 0; e < SUMS; e++) sums[e] = emu_float(SPLIT_INITIAL);
    ROLLED for (int split = 0; split < args->splits; split++, partials += SUMS * 8) {
        UNROLLED for (int e = 0; e < SUMS; e += 4) {
            float t[4];
            asm volatile("ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];"
                         : "=f"(t[0]), "=f"(t[1]), "=f"(t[2]), "=f"(t[3])
                         : "l"(partials + e * 8) : "memory");
            UNROLLED for (int at = 0; at < 4; at++)
                sums[e + at] = with_partial(sums[e + at], t[at]);
        }
    }
    return true;
}
