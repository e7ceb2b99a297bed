/* `mma.sync`, fed by `cp.async`. Weights of 4 or 8 bits are dequantised in registers.
 *
 * The weights take the instruction's side of 16 and src that of 8, which suits few rows of src.
 * Half of the warps copy panels into a ring of STAGES buffers, and the other half multiply.
 *
 * A panel is [line][strand], a strand being 16 bytes. Lines are rows, or terms if the weights do
 * not lie along k.
 */

#define WARPS (WG_M * WG_N)
#define COPIERS (32 * WARPS)
#define BITS(side) EITHER(side, A_BITS, 8 * TERM_BYTES)
#define TILE(side) EITHER(side, TILE_M, TILE_N)
#define LINES(side) (ALONG_K(side) ? TILE(side) : DEPTH)
#define STRANDS(side) ((ALONG_K(side) ? DEPTH : TILE(side)) * BITS(side) / 128)
#define PANEL(side) EITHER(side, 0, STRANDS(SIDE_A) * LINES(SIDE_A))
#define STAGE_STRANDS (PANEL(SIDE_B) + STRANDS(SIDE_B) * LINES(SIDE_B))
#define IS_NARROW (A_BITS < 16)

/* A step is two instructions. */
#define STEP_TERMS (4 * STRAND_TERMS)

EMU_INLINE uint local_address(__local const uint4 *at) { return (uint)(size_t)at; }

/* Strands change places within 128 bytes, so that one strand of 8 lines is spread over the banks.
 * Padding would do that too, but would make the copies several times slower. */
EMU_INLINE uint strand_at(int side, uint line, uint strand) {
    uint turn = line * LESSER(STRANDS(side), 8) / 8 % LESSER(STRANDS(side), 8);
    return PANEL(side) + line * STRANDS(side) + (strand ^ turn);
}

/* A copier keeps to one strand, of every PASS_LINES-th line. */
#define PASS_LINES(side) (COPIERS / STRANDS(side))
#define OWN_LINE(side) ((int)((uint)get_local_id(0) / STRANDS(side)))
#define OWN_STRAND(side) ((int)((uint)get_local_id(0) % STRANDS(side)))
typedef struct { __global const uchar *next; long pitch; int rows; } Copier;

EMU_INLINE Copier open_copier(const Call *call, const Job *job, Work work, int side) {
    int first_row = EITHER(side, work.i, work.j);
    long pitch = job->places[side].y;
    long line = OWN_LINE(side) + (ALONG_K(side) ? first_row : work.begin);
    long within =
        ((long)(ALONG_K(side) ? work.begin : first_row) * BITS(side) >> 3) + 16 * OWN_STRAND(side);
    Copier copier = {
        first_entry(call, job, side) + entry_bytes(call, job, side) + line * pitch + within, pitch,
        min(EITHER(side, call->end_m, call->end_n) - first_row, TILE(side))};
    return copier;
}

/* What follows the first `terms` becomes zeros. Rows past the end are left: nothing stores them. */
EMU_INLINE void copy_panel(Copier *copier, int side, int terms, uint stage) {
    int bytes = CEIL_DIV((ALONG_K(side) ? terms : copier->rows) * BITS(side), 8);
    int size = ALONG_K(side) && terms == DEPTH ? 16 : clamp(bytes - 16 * OWN_STRAND(side), 0, 16);
    __global const uchar *from = copier->next;
    UNROLLED for (int first = 0; first < LINES(side); first += PASS_LINES(side)) {
        if (side == SIDE_B && first >= copier->rows) break;
        int line = first + OWN_LINE(side), lines = ALONG_K(side) ? copier->rows : LINES(side);
        asm volatile("{.reg .pred p; setp.lt.s32 p, %3, %4; "
                     "@p cp.async.cg.shared.global [%0], [%1], 16, %2;}"
                     :: "r"(stage + 16 * strand_at(side, line, OWN_STRAND(side))), "l"(from),
                        "r"(ALONG_K(side) || terms == DEPTH || line < terms ? size : 0),
                        "r"(line), "r"(lines) : "memory");
        from += PASS_LINES(side) * copier->pitch;
    }
    copier->next += ALONG_K(side) ? DEPTH * BITS(side) / 8 : DEPTH * copier->pitch;
}

/* Each run of GROUP terms of a row has one zero point and one scale. Copiers pass them through
 * local memory, one stage ahead, in the form that `dequantise` wants. */
#define GROUPS (DEPTH / GROUP)
#define OWN_GROUPS CEIL_DIV(GROUPS * TILE_M, COPIERS)

/* An integer code in the low bits of a carrier is that much more than the carrier. f16 has room
 * for a code of 4 bits to stay in the upper half of its byte, which saves moving it. */
#define SPARES_SHIFTS (IN_PAIRS && A_BITS == 4 && A_FORMAT == TYPE_f16)
#define SHIFT(second_row, second_term) \
    (SPARES_SHIFTS && (A_ALONG_K ? (second_term) : (second_row)) ? 4 : 0)
#define CARRIER(shift) (A_FORMAT == TYPE_f16 ? 0x6400u - 0x400u * (shift) : 0x4300u)
#define SIGN_BIT (TYPE_OF(SIDE_A) == TYPE_s4 ? 8u : TYPE_OF(SIDE_A) == TYPE_s8 ? 128u : 0u)

EMU_INLINE uint fetch_code(Table table, int row, int h, int later) {
    asm volatile("prefetch.global.L2 [%0];" :: "l"(table.data + place_of(table, row, later)));
    return code_at(table, row, h);
}

EMU_INLINE void fetch_groups(
    const Call *call, const Factor *weights, Work work, int h, uint2 *codes
) {
    UNROLLED for (int own = 0; own < OWN_GROUPS; own++) {
        uint place = own * COPIERS + get_local_id(0);
        int row = min(work.i + (int)(place % TILE_M), call->end_m - 1);
        int at = min(h + (int)(place / TILE_M) * GROUP, call->end_k - 1);
        int later = min(at + 3 * DEPTH, call->end_k - 1);
        if (weights->staging.zero_point)
            codes[own].x = fetch_code(weights->zero_point, row, at, later);
        if (weights->staging.scale) codes[own].y = fetch_code(weights->scale, row, at, later);
    }
}

EMU_INLINE void stash_groups(
    const Factor *weights, Work work, int h, const uint2 *codes, __local uint2 *to
) {
    Staging staging = weights->staging;
    UNROLLED for (int own = 0; own < OWN_GROUPS; own++) {
        uint place = own * COPIERS + get_local_id(0);
        float point = staging.zero_point ? widen(weights->zero_point.type, codes[own].x) : 0.0f;
        float scale = staging.scale ? widen(weights->scale.type, codes[own].y) : 1.0f;
        scale = rounded(staging.scale_rounding, scale);
        /* Past the end, zeros of src must meet finite weights. */
        if (h + (int)(place / TILE_M) * GROUP >= work.end) point = scale = 0.0f;
        uint2 words = (uint2)(emu_bits(point), emu_bits(scale));
        if (IN_PAIRS) {
            float low = widen(A_FORMAT, CARRIER(SHIFT(place % 2, 0))) + SIGN_BIT + point;
            float high = widen(A_FORMAT, CARRIER(SHIFT(place % 2, 1))) + SIGN_BIT + point;
            words = (uint2)(narrow_pair(A_FORMAT, low, high), narrow_pair(A_FORMAT, scale, scale));
        }
        if (place < GROUPS * TILE_M) to[place] = words;
    }
}

/* Two factors, from the codes at bits 0 and 16. IN_PAIRS says that the difference is exact in the
 * unit's format and that the scale is of it, so that one rounded product is the staged value. */
EMU_INLINE uint dequantise(uint codes, uint2 group, int second) {
    uint mask = (1u << A_BITS % 16) - 1u;
#if IN_PAIRS
    int low = SHIFT(second, 0), high = SHIFT(second, 1);
    uint carriers = CARRIER(low) | SIGN_BIT << low | (CARRIER(high) | SIGN_BIT << high) << 16;
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;"
        : "+r"(codes) : "r"(mask << low | mask << 16 + high), "r"(carriers));
    asm("sub.rn." PTX_FORMAT "x2 %0, %0, %1;" : "+r"(codes) : "r"(group.x));
    asm("mul.rn." PTX_FORMAT "x2 %0, %0, %1;" : "+r"(codes) : "r"(group.y));
    return codes;
#else
    Staging staging = staging_of(SIDE_A);
    staging.rounding = ROUND_f32;
    float point = emu_float(group.x), scale = emu_float(group.y);
    return narrow_pair(
        A_FORMAT, dequantised(staging, widen(TYPE_OF(SIDE_A), codes & mask), point, scale),
        dequantised(staging, widen(TYPE_OF(SIDE_A), codes >> 16 & mask), point, scale));
#endif
}

/* Each lane names one strand of four matrices of 8, and gets one word of each matrix. */
#define READ_MATRICES(kind, words, strand) \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" kind ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"((words)[0]), "=r"((words)[1]), "=r"((words)[2]), "=r"((words)[3]) \
                 : "r"(local_address(strand)) : "memory")

/* A lane has two rows of each block of 16. Across k, they are those that `ldmatrix` hands it. */
EMU_INLINE int row_in_tile(int block, int second) {
    if (A_ALONG_K) return 16 * block + LANE / 4 + 8 * second;
    if (A_BITS == 8) return 16 * block + LANE / 4 * 2 + second;
    return block / 2 * 32 + LANE / 4 * 4 + block % 2 * 2 + second;
}

/* A lane's words of one block for one step: word 2 q + r has two of the q-th 8 terms of row r. */
EMU_INLINE void read_weights(uint *words, __local const uint4 *panel, int block, int step) {
    if (!IS_NARROW) {
        int line = 16 * block + LANE % 16;
        UNROLLED for (int half_ = 0; half_ < 2; half_++)
            READ_MATRICES("", words + 4 * half_,
                panel + strand_at(SIDE_A, line, 4 * step + 2 * half_ + LANE / 16));
    } else if (!A_ALONG_K) {
        uint both[4];
        int line = 32 * step + LANE, shift = A_BITS == 4 ? block % 2 * 8 : 0;
        READ_MATRICES(".trans", both, panel + strand_at(SIDE_A, line, block * A_BITS / 8));
        UNROLLED for (int e = 0; e < 8; e++)
            words[e] = both[e / 2] >> shift + (SPARES_SHIFTS ? 0 : e % 2 * A_BITS);
    } else if (A_BITS == 4) {
        UNROLLED for (int r = 0; r < 2; r++) {
            uint4 strand = panel[strand_at(SIDE_A, row_in_tile(block, r), step)];
            UNROLLED for (int q = 0; q < 4; q++) {
                uint byte, places = SPARES_SHIFTS ? 0x4040 + LANE % 4 * 0x101 : 0x4440 + LANE % 4;
                asm("prmt.b32 %0, %1, 0, %2;"
                    : "=r"(byte) : "r"(quad_element(strand, q, 4)), "r"(places));
                words[2 * q + r] = SPARES_SHIFTS ? byte : byte * 0x1001u;
            }
        }
    } else {
        UNROLLED for (int e = 0; e < 8; e++) {
            __local const uint4 *strand =
                panel + strand_at(SIDE_A, row_in_tile(block, e % 2), 2 * step + e / 4);
            uint bytes = ((__local const ushort *)strand)[e / 2 % 2 * 4 + LANE % 4];
            asm("prmt.b32 %0, %1, 0, 0x4140;" : "=r"(words[e]) : "r"(bytes));
        }
    }
}

/* The sums are two neighbours along n of the first row, and then of the second. */
EMU_INLINE void multiply(float *sums, const uint *a, const uint *b) {
#if SUMS_F16
    uint upper = narrow_pair(TYPE_f16, sums[0], sums[1]);
    uint lower = narrow_pair(TYPE_f16, sums[2], sums[3]);
    asm volatile(INSTRUCTION " {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
                 : "+r"(upper), "+r"(lower)
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
    UNROLLED for (int e = 0; e < 4; e++)
        sums[e] = widen(TYPE_f16, (e < 2 ? upper : lower) >> e % 2 * 16);
#else
    asm volatile(INSTRUCTION " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#endif
}

#define BLOCKS_M (UNROLL_M / 16)
#define BLOCKS_N (UNROLL_N / 8)

EMU_INLINE void multiply_stage(
    float *sums, __local const uint4 *stage, __local const uint2 *groups, int warp
) {
    uint2 own[BLOCKS_M][2];
    int first_line = warp / WG_M * UNROLL_N + LANE % 8;
    UNROLLED for (int step = 0; step < DEPTH / STEP_TERMS; step++) {
        uint src[BLOCKS_N][4];
        UNROLLED for (int y = 0; y < BLOCKS_N; y++)
            READ_MATRICES("", src[y], stage
                + strand_at(SIDE_B, first_line + 8 * y, 4 * step + LANE / 8));
        UNROLLED for (int x = 0; x < BLOCKS_M; x++) {
            int block = warp % WG_M * BLOCKS_M + x;
            uint words[8];
            read_weights(words, stage, block, step);
            UNROLLED for (int e = 0; IS_NARROW && e < 8; e++) {
                int term = 32 * step + e / 4 * 16, second = e % 2;
                if (term % GROUP == 0 && e % 4 < 2)
                    own[x][second] = groups[term / GROUP * TILE_M + row_in_tile(block, second)];
                words[e] = dequantise(words[e], own[x][second], second);
            }
            UNROLLED for (int e = 0; e < 2 * BLOCKS_N; e++) {
                int half_ = e / BLOCKS_N, y = e % BLOCKS_N;
                multiply(sums + 4 * (x * BLOCKS_N + y), words + 4 * half_, src[y] + 2 * half_);
            }
        }
    }
}

EMU_INLINE Slice slice_at(const Call *call, Work work, int warp, int first_sum) {
    int x = first_sum / 4 / BLOCKS_N, y = first_sum / 4 % BLOCKS_N;
    Slice slice = {
        work.i + row_in_tile(warp % WG_M * BLOCKS_M + x, 0),
        work.j + warp / WG_M * UNROLL_N + 8 * y + LANE % 4 * 2, call->end_m, call->end_n};
    return slice;
}

EMU_INLINE int sum_of(int e) { return e % 2 * 2 + e / 2; }

/* The two roles meet at one barrier from two places, which OpenCL's own does not allow. */
#define MEET() asm volatile("bar.sync 1, %0;" :: "r"(2 * COPIERS) : "memory")

EMU_INLINE void copy_stages(
    const Call *call, const Job *job, Work work, __local uint4 *stages, __local uint2 *groups
) {
    Copier a = open_copier(call, job, work, SIDE_A), b = open_copier(call, job, work, SIDE_B);
    int left = work.end - work.begin, slot = 0;
#define COPY_PANELS(terms) { \
        uint stage = local_address(stages + slot * STAGE_STRANDS); \
        copy_panel(&a, SIDE_A, terms, stage), copy_panel(&b, SIDE_B, terms, stage); \
    }
#define COPY_STAGE() { \
        if (left >= DEPTH) COPY_PANELS(DEPTH) \
        else if (left > 0) COPY_PANELS(left) \
        asm volatile("cp.async.commit_group;" ::: "memory"); \
        left -= DEPTH, slot = slot == STAGES - 1 ? 0 : slot + 1; \
    }
    COPY_STAGE()
    Factor weights = open_factor(call, SIDE_A, staging_of(SIDE_A));
    uint2 codes[OWN_GROUPS], next[OWN_GROUPS];
    if (IS_NARROW) fetch_groups(call, &weights, work, work.begin, codes);
    if (IS_NARROW) fetch_groups(call, &weights, work, work.begin + DEPTH, next);
    ROLLED for (int filled = 1; filled < STAGES - 1; filled++) COPY_STAGE()

    ROLLED for (int h = work.begin, turn = 0; h < work.end; h += DEPTH, turn ^= 1) {
        if (IS_NARROW) {
            stash_groups(&weights, work, h, codes, groups + turn * GROUPS * TILE_M);
            UNROLLED for (int own = 0; own < OWN_GROUPS; own++) codes[own] = next[own];
            fetch_groups(call, &weights, work, h + 2 * DEPTH, next);
        }
        asm volatile("cp.async.wait_group " STAGES_IN_FLIGHT ";" ::: "memory");
        MEET();
        COPY_STAGE()
    }
}

__kernel __attribute__((reqd_work_group_size(2 * COPIERS, 1, 1)))
void gemm(PARAMETERS, TENSOR_PARAMETERS) {
#ifdef LOCAL_BYTES
    __local uint4 *stages = (__local uint4 *)(size_t)large_local_memory();
#else
    __local uint4 stages[STAGES * STAGE_STRANDS + IS_NARROW * GROUPS * TILE_M]
        __attribute__((aligned(128)));
#endif
    __local uint2 *groups = (__local uint2 *)(stages + STAGES * STAGE_STRANDS);
    Call call = THIS_CALL;
    const Job job = THIS_JOB;
    prefetch_numbers(&call);
    Work work = work_at(&call, &job, get_group_id(0));
    call.batch = work.batch;
    int warp = (int)from_lane(get_local_id(0) / 32, 0) - WARPS;
    if (warp < 0) {
        copy_stages(&call, &job, work, stages, groups);
        return;
    }

    float sums[SUMS];
    UNROLLED for (int e = 0; e < SUMS; e++)
        sums[e / 4 * 4 + sum_of(e % 4)] = start_of(&call, slice_at(&call, work, warp, e), e % 4);
    ROLLED for (int h = work.begin, slot = 0, turn = 0; h < work.end; h += DEPTH, turn ^= 1) {
        MEET();
        multiply_stage(sums, stages + slot * STAGE_STRANDS, groups + turn * GROUPS * TILE_M, warp);
        slot = slot == STAGES - 1 ? 0 : slot + 1;
    }
    if (!join_parts(&job, work, warp, sums)) return;

    Epilogue epilogue;
    open_epilogue(&epilogue, &call);
    UNROLLED for (int first = 0; first < SUMS; first += SLICE) {
        float x[SLICE];
        UNROLLED for (int e = 0; e < SLICE; e++) x[e] = sums[first + sum_of(e)];
        finish(&epilogue, slice_at(&call, work, warp, first), x);
    }
}
