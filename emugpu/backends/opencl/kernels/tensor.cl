/* What the two kernels for NVIDIA's tensor cores share: factors in the unit's format, the order in
 * which tiles are taken, and the join of the parts of k. `tensor.py` writes the table.
 *
 * A factor is read in place if it can be. Otherwise `repack` stages it, row by row, with each part
 * of k padded by zeros. An instruction whose products are all zero leaves a sum as it is.
 */

/* No build option gives the target that some instructions need. So they are built as comments,
 * which `patching.py` then restores. */
#define HOPPER(text) "//hopper " text "\n"

#ifdef LOCAL_BYTES
/* The address of more local memory than OpenCL lets a kernel declare. */
EMU_INLINE uint large_local_memory(void) {
    uint address;
    asm volatile(HOPPER(".shared .align 1024 .b8 panels[" LOCAL_BYTES "]; mov.u32 %0, panels;")
                 : "=r"(address));
    return address;
}
#endif

#define IN_PLACE(side) EITHER(side, A_IN_PLACE, B_IN_PLACE)
#define ALONG_K(side) EITHER(side, A_ALONG_K, B_ALONG_K)
#define FORMAT(side) EITHER(side, A_FORMAT, B_FORMAT)
#define STRAND_TERMS (16 / TERM_BYTES)
#define TILE_M (WG_M * UNROLL_M)
#define TILE_N (WG_N * UNROLL_N)
#define LANE ((int)(get_local_id(0) % 32))

/* A `place` holds, in bytes, a factor's start, its pitch and the step between batch entries; then
 * how many such steps it spans. `counts` holds the batch entries, the parts, the terms of a staged
 * row, and where in `scratch` the parts' sums begin, in units of 256 bytes.
 *
 * The table has each part's first and last positions; then, if the terms are gathered, the term at
 * each position or else -1; then a counter for each warp of each tile, which is 0 between calls. */
#define TENSOR_PARAMETERS \
    __global uchar *scratch, __global int *table, long4 place_a, long4 place_b, int4 counts
#define THIS_JOB \
    {scratch, table, {place_a, place_b}, counts.x, SPLIT ? counts.y : 1, counts.z, counts.w}
typedef struct {
    __global uchar *scratch;
    __global int *table;
    long4 places[2];
    int entries, parts, terms, sums_at;
} Job;

EMU_INLINE int term_at(const Job *job, int position) {
    return GATHERS ? job->table[2 * job->parts + position] : position;
}

EMU_INLINE Staging staging_of(int side) {
    Staging a = A_STAGING, b = B_STAGING;
    return EITHER(side, a, b);
}

EMU_INLINE __global uchar *first_entry(const Call *call, const Job *job, int side) {
    return (IN_PLACE(side) ? call->buffers[side] : job->scratch) + job->places[side].x;
}

/* The bytes from a factor's first batch entry to the call's. */
EMU_INLINE long entry_bytes(const Call *call, const Job *job, int side) {
    long4 place = job->places[side];
    if (call->batch == 0 || place.w == 1) return 0;
    if (!IN_PLACE(side)) return call->batch * place.z;
    return (entry_offset(call, side) >> IS_PACKED(side)) - place.x;
}

/* Whether a factor's zero point and scale stay the same throughout a strand. */
#define STEADY(side) EITHER(side, A_STEADY, B_STEADY)

EMU_INLINE uint staged_code(const Call *call, const Factor *factor, int row, int h, float2 steady) {
    int side = factor->side;
    uint code;
    if (h < 0 || h >= call->end_k || !find_term(call, factor, row, h, &code)) return 0;
    if (EITHER(side, A_VERBATIM, B_VERBATIM)) return code;
    float point = STEADY(side) ? steady.x : zero_point_at(factor, row, h);
    float scale = STEADY(side) ? steady.y : scale_at(factor, row, h);
    float x = widen(TYPE_OF(side), code);
    return narrow(FORMAT(side), dequantised(factor->staging, x, point, scale));
}

/* A work-group stages 32 rows of 8 strands, a strand being 16 bytes. */
EMU_INLINE void repack_strand(const Call *call, const Job *job, int side, uint group, uint deep) {
    Factor factor = open_factor(call, side, staging_of(side));
    uint item = get_local_id(0);
    bool along_k = abs(factor.values.j_step) < abs(factor.values.i_step);
    int row = group / deep * 32 + (along_k ? item / 8 : item / 2 % 32);
    int first = (group % deep * 8 + (along_k ? item % 8 : item / 64 * 2 + item % 2)) * STRAND_TERMS;
    if (row >= EITHER(side, call->end_m, call->end_n) || first >= job->terms) return;
    if (call->batch >= job->places[side].w) return;

    uint words[4] = {0, 0, 0, 0};
    float2 steady = (float2)(0.0f, 0.0f);
    if (STEADY(side))
        steady = (float2)(zero_point_at(&factor, row, first), scale_at(&factor, row, first));
    UNROLLED for (int term = 0; term < STRAND_TERMS; term++) {
        int h = first + term < job->terms ? term_at(job, first + term) : -1;
        uint code = staged_code(call, &factor, row, h, steady);
        words[term * TERM_BYTES / 4] |= code << term * TERM_BYTES % 4 * 8;
    }
    __global uchar *to = first_entry(call, job, side) + entry_bytes(call, job, side);
    *(__global uint4 *)(to + row * job->places[side].y + (long)first * TERM_BYTES) =
        (uint4)(words[0], words[1], words[2], words[3]);
}

__kernel __attribute__((reqd_work_group_size(256, 1, 1)))
void repack(PARAMETERS, TENSOR_PARAMETERS) {
    const Call call = THIS_CALL;
    const Job job = THIS_JOB;
    uint deep = CEIL_DIV(job.terms, 8 * STRAND_TERMS), group = get_group_id(0);
    uint groups_a = A_IN_PLACE ? 0 : CEIL_DIV(call.end_m, 32) * deep;
    if (!A_IN_PLACE && group < groups_a) repack_strand(&call, &job, SIDE_A, group, deep);
    else if (!B_IN_PLACE) repack_strand(&call, &job, SIDE_B, group - groups_a, deep);
}

/* One part of k, from position `begin` to `end`, of one tile. */
typedef struct { int i, j, batch, part, begin, end; uint tile; } Work;

/* Tiles go by bands of this many along n, so that those in hand share rows of both factors. */
#define BAND 16

EMU_INLINE uint count_work(const Call *call, const Job *job) {
    uint across = CEIL_DIV(call->end_m, TILE_M), down = CEIL_DIV(call->end_n, TILE_N);
    return across * down * job->entries * job->parts;
}

EMU_INLINE Work work_at(const Call *call, const Job *job, uint index) {
    uint across = CEIL_DIV(call->end_m, TILE_M), down = CEIL_DIV(call->end_n, TILE_N);
    uint tile = index / job->parts, place = tile % (across * down);
    uint top = place / (BAND * across) * BAND, height = min((uint)BAND, down - top);
    place -= top * across;
    Work work = {
        place / height * TILE_M, (top + place % height) * TILE_N,
        tile / (across * down), index % job->parts, 0, job->terms, tile};
    if (SPLIT) work.begin = job->table[2 * work.part], work.end = job->table[2 * work.part + 1];
    return work;
}

/* The epilogue's first reads would otherwise wait for memory. */
EMU_INLINE void prefetch_numbers(const Call *call) {
    uint at = get_local_id(0) * 128;
    if (at < sizeof(Numbers))
        asm volatile("prefetch.global.L1 [%0];" :: "l"((__global const uchar *)call->numbers + at));
}

EMU_INLINE uint from_lane(uint word, int lane) {
    asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+r"(word) : "r"(lane) : "memory");
    return word;
}

/* Two values in a 16-bit type, the first in the low half. */
EMU_INLINE uint narrow_pair(int type, float low, float high) {
    uint pair;
    if (type == TYPE_f16) asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    else asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    return pair;
}

/* A warp leaves its part's sums in memory. The last to do so for these outputs adds up all the
 * parts in ascending order, whichever it had itself, and alone gets true. */
EMU_INLINE bool join_parts(const Job *job, Work work, int warp, float *sums) {
    if (!SPLIT) return true;
    long slot = (long)work.tile * (WG_M * WG_N) + warp;
    __global float4 *kept = (__global float4 *)(job->scratch + 256L * job->sums_at)
                            + slot * job->parts * (SUMS * 8) + LANE;
    UNROLLED for (int e = 0; e < SUMS; e += 4)
        kept[(work.part * SUMS + e) * 8] = (float4)(sums[e], sums[e + 1], sums[e + 2], sums[e + 3]);

    __global int *counter = job->table + 2 * job->parts + (GATHERS ? job->terms : 0) + slot;
    uint before = 0;
    asm volatile("bar.warp.sync -1;" ::: "memory");
    if (LANE == 0) {
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(before) : "l"(counter), "r"(job->parts - 1) : "memory");
    }
    asm volatile("bar.warp.sync -1;" ::: "memory");
    if (from_lane(before, 0) != job->parts - 1) return false;

    UNROLLED for (int e = 0; e < SUMS; e++) sums[e] = emu_float(PARTS_EMPTY);
    ROLLED for (int part = 0; part < job->parts; part++, kept += SUMS * 8) {
        UNROLLED for (int e = 0; e < SUMS; e += 4) {
            float x, y, z, w;
            asm volatile("ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];"
                         : "=f"(x), "=f"(y), "=f"(z), "=f"(w) : "l"(kept + e * 8) : "memory");
            sums[e] += x, sums[e + 1] += y, sums[e + 2] += z, sums[e + 3] += w;
        }
    }
    return true;
}

/* What output e of a slice starts from. */
EMU_INLINE float start_of(const Call *call, Slice slice, int e) {
    if (!START) return 0.0f;
    return widen(TYPE_OF(START), operand_bits(open_view(call, START), SIZE_OF(START), slice, e));
}
