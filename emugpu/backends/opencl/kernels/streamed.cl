/* `mma.sync`, fed by `cp.async`. Weights of 4 or 8 bits are dequantized in registers.
 *
 * The weights take the instruction's 16-row side and src its 8-row side, which suits a src with few
 * rows. Half of the warps copy k panels into a ring of STAGES buffers, and the other half multiply.
 *
 * A panel is indexed [line][vec], where a vec is a 16-byte vector. A line is a row, or one k index
 * if the weights are not contiguous along k. */

#define WARPS (WG_M * WG_N)
#define COPIERS (32 * WARPS)
#define BITS(side) A_OR_B(side, A_BITS, 8 * ELEM_BYTES)
#define LINES(side) (ALONG_K(side) ? TILE(side) : DEPTH)
#define VECS(side) ((ALONG_K(side) ? DEPTH : TILE(side)) * BITS(side) / 128)
#define PANEL(side) A_OR_B(side, 0, VECS(SIDE_A) * LINES(SIDE_A))
#define STAGE_VECS (PANEL(SIDE_B) + VECS(SIDE_B) * LINES(SIDE_B))
#define QUANTIZED (A_BITS < 16)

/* One step along k takes two instructions. */
#define STEP_K (4 * VEC_ELEMS)

/* Vecs are swizzled within 128 bytes, so that the same vec of 8 lines falls in different banks.
 * Padding would do that too, but would make the copies several times slower. */
EMU_INLINE uint swizzled(int side, uint line, uint vec) {
    uint turn = line * MIN_OF(VECS(side), 8) / 8 % MIN_OF(VECS(side), 8);
    return PANEL(side) + line * VECS(side) + (vec ^ turn);
}

/* A copying work-item always takes the same vec, of every PASS_LINES-th line. */
#define PASS_LINES(side) (COPIERS / VECS(side))
#define OWN_LINE(side) ((int)((uint)get_local_id(0) / VECS(side)))
#define OWN_VEC(side) ((int)((uint)get_local_id(0) % VECS(side)))
typedef struct { __global const uchar *next; long pitch; int rows; } Copier;

EMU_INLINE Copier open_copier(const Call *call, const Args *args, Task task, int side) {
    int first_row = A_OR_B(side, task.i, task.j);
    long pitch = args->descs[side].y;
    long line = OWN_LINE(side) + (ALONG_K(side) ? first_row : task.begin);
    long within =
        ((long)(ALONG_K(side) ? task.begin : first_row) * BITS(side) >> 3) + 16 * OWN_VEC(side);
    Copier copier = {
        first_entry(call, args, side) + entry_bytes(call, args, side) + line * pitch + within,
        pitch, min(A_OR_B(side, call->end_m, call->end_n) - first_row, TILE(side))};
    return copier;
}

/* Copies `size_k` elements of each row and zero-fills the rest. Rows past the end are skipped. */
EMU_INLINE void copy_panel(Copier *copier, int side, int size_k, uint stage) {
    int bytes = CEIL_DIV((ALONG_K(side) ? size_k : copier->rows) * BITS(side), 8);
    int size = ALONG_K(side) && size_k == DEPTH ? 16 : clamp(bytes - 16 * OWN_VEC(side), 0, 16);
    __global const uchar *from = copier->next;
    UNROLLED for (int first = 0; first < LINES(side); first += PASS_LINES(side)) {
        if (side == SIDE_B && first >= copier->rows) break;
        int line = first + OWN_LINE(side), lines = ALONG_K(side) ? copier->rows : LINES(side);
        asm volatile("{.reg .pred p; setp.lt.s32 p, %3, %4; "
                     "@p cp.async.cg.shared.global [%0], [%1], 16, %2;}"
                     :: "r"(stage + 16 * swizzled(side, line, OWN_VEC(side))), "l"(from),
                        "r"(ALONG_K(side) || size_k == DEPTH || line < size_k ? size : 0),
                        "r"(line), "r"(lines) : "memory");
        from += PASS_LINES(side) * copier->pitch;
    }
    copier->next += ALONG_K(side) ? DEPTH * BITS(side) / 8 : DEPTH * copier->pitch;
}

/* Each GROUP elements of a row share a zero point and a scale. The copying warps pass those through
 * local memory, one stage ahead, in the form that `dequantize` takes. */
#define GROUPS (DEPTH / GROUP)
#define OWN_GROUPS CEIL_DIV(GROUPS * TILE_M, COPIERS)

/* The magic-number conversion: an integer placed in the low bits of MAGIC gives the float MAGIC
 * plus that integer. In f16 a 4-bit value can stay in the upper half of its byte, saving a
 * shift. */
#define SKIPS_SHIFT (USES_HALF2 && A_BITS == 4 && A_FORMAT == TYPE_f16)
#define SHIFT(second_row, second_elem) \
    (SKIPS_SHIFT && (A_ALONG_K ? (second_elem) : (second_row)) ? 4 : 0)
#define MAGIC(shift) (A_FORMAT == TYPE_f16 ? 0x6400u - 0x400u * (shift) : 0x4300u)
#define SIGN_BIT (TYPE_OF(SIDE_A) == TYPE_s4 ? 8u : TYPE_OF(SIDE_A) == TYPE_s8 ? 128u : 0u)

EMU_INLINE uint fetch_raw(Tensor tensor, int row, int h, int later) {
    asm volatile("prefetch.global.L2 [%0];" :: "l"(tensor.data + offset_of(tensor, row, later)));
    return raw_at(tensor, row, h);
}

EMU_INLINE void fetch_groups(
    const Call *call, const Input *weights, Task task, int h, uint2 *raw
) {
    UNROLLED for (int own = 0; own < OWN_GROUPS; own++) {
        uint index = own * COPIERS + get_local_id(0);
        int row = min(task.i + (int)(index % TILE_M), call->end_m - 1);
        int at = min(h + (int)(index / TILE_M) * GROUP, call->end_k - 1);
        int later = min(at + 3 * DEPTH, call->end_k - 1);
        if (weights->staging.zero_point)
            raw[own].x = fetch_raw(weights->zero_point, row, at, later);
        if (weights->staging.scale) raw[own].y = fetch_raw(weights->scale, row, at, later);
    }
}

EMU_INLINE void store_groups(
    const Input *weights, Task task, int h, const uint2 *raw, __local uint2 *to
) {
    Staging staging = weights->staging;
    UNROLLED for (int own = 0; own < OWN_GROUPS; own++) {
        uint index = own * COPIERS + get_local_id(0);
        float point = staging.zero_point ? widen(weights->zero_point.type, raw[own].x) : 0.0f;
        float scale = staging.scale ? widen(weights->scale.type, raw[own].y) : 1.0f;
        scale = rounded(staging.scale_rounding, scale);
        /* Past the end src is zero, so the weights must be finite. */
        if (h + (int)(index / TILE_M) * GROUP >= task.end) point = scale = 0.0f;
        uint2 words = (uint2)(emu_bits(point), emu_bits(scale));
        if (USES_HALF2) {
            float low = widen(A_FORMAT, MAGIC(SHIFT(index % 2, 0))) + SIGN_BIT + point;
            float high = widen(A_FORMAT, MAGIC(SHIFT(index % 2, 1))) + SIGN_BIT + point;
            words = (uint2)(narrow_pair(A_FORMAT, low, high), narrow_pair(A_FORMAT, scale, scale));
        }
        if (index < GROUPS * TILE_M) to[index] = words;
    }
}

/* Dequantizes the two weights at bits 0 and 16. USES_HALF2 says that the 16-bit format holds the
 * difference from the zero point and the scale exactly, so that one multiplication in it will
 * do. */
EMU_INLINE uint dequantize(uint raw, uint2 group, int second) {
    uint mask = (1u << A_BITS % 16) - 1u;
#if USES_HALF2
    int low = SHIFT(second, 0), high = SHIFT(second, 1);
    uint magic = MAGIC(low) | SIGN_BIT << low | (MAGIC(high) | SIGN_BIT << high) << 16;
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;"
        : "+r"(raw) : "r"(mask << low | mask << 16 + high), "r"(magic));
    asm("sub.rn." PTX_FORMAT "x2 %0, %0, %1;" : "+r"(raw) : "r"(group.x));
    asm("mul.rn." PTX_FORMAT "x2 %0, %0, %1;" : "+r"(raw) : "r"(group.y));
    return raw;
#else
    Staging staging = staging_of(SIDE_A);
    staging.rounding = ROUND_f32;
    float point = emu_float(group.x), scale = emu_float(group.y);
    return narrow_pair(
        A_FORMAT, dequantized(staging, widen(TYPE_OF(SIDE_A), raw & mask), point, scale),
        dequantized(staging, widen(TYPE_OF(SIDE_A), raw >> 16 & mask), point, scale));
#endif
}

/* A lane has two rows of each block of 16. If k is not contiguous, `ldmatrix` decides which. */
EMU_INLINE int row_in_tile(int block, int second) {
    if (A_ALONG_K) return 16 * block + LANE / 4 + 8 * second;
    if (A_BITS == 8) return 16 * block + LANE / 4 * 2 + second;
    return block / 2 * 32 + LANE / 4 * 4 + block % 2 * 2 + second;
}

/* Reads a lane's weights for one block and one step. Word 2 q + r holds two elements of row r, from
 * the q-th group of 8 along k. */
EMU_INLINE void read_weights(uint *words, __local const uint4 *panel, int block, int step) {
    if (!QUANTIZED) {
        int line = 16 * block + LANE % 16;
        UNROLLED for (int half_ = 0; half_ < 2; half_++)
            READ_MATRICES("", words + 4 * half_,
                panel + swizzled(SIDE_A, line, 4 * step + 2 * half_ + LANE / 16));
    } else if (!A_ALONG_K) {
        uint both[4];
        int line = 32 * step + LANE, shift = A_BITS == 4 ? block % 2 * 8 : 0;
        READ_MATRICES(".trans", both, panel + swizzled(SIDE_A, line, block * A_BITS / 8));
        UNROLLED for (int e = 0; e < 8; e++)
            words[e] = both[e / 2] >> shift + (SKIPS_SHIFT ? 0 : e % 2 * A_BITS);
    } else if (A_BITS == 4) {
        UNROLLED for (int r = 0; r < 2; r++) {
            uint4 vec = panel[swizzled(SIDE_A, row_in_tile(block, r), step)];
            UNROLLED for (int q = 0; q < 4; q++) {
                uint byte, selector = SKIPS_SHIFT ? 0x4040 + LANE % 4 * 0x101 : 0x4440 + LANE % 4;
                asm("prmt.b32 %0, %1, 0, %2;"
                    : "=r"(byte) : "r"(vec4_element(vec, q, 4)), "r"(selector));
                words[2 * q + r] = SKIPS_SHIFT ? byte : byte * 0x1001u;
            }
        }
    } else {
        UNROLLED for (int e = 0; e < 8; e++) {
            __local const uint4 *vec =
                panel + swizzled(SIDE_A, row_in_tile(block, e % 2), 2 * step + e / 4);
            uint bytes = ((__local const ushort *)vec)[e / 2 % 2 * 4 + LANE % 4];
            asm("prmt.b32 %0, %1, 0, 0x4140;" : "=r"(words[e]) : "r"(bytes));
        }
    }
}

/* The four sums are two adjacent along n for the first row, and then two for the second. */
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
    UNROLLED for (int step = 0; step < DEPTH / STEP_K; step++) {
        uint src[BLOCKS_N][4];
        UNROLLED for (int y = 0; y < BLOCKS_N; y++)
            READ_MATRICES("", src[y], stage
                + swizzled(SIDE_B, first_line + 8 * y, 4 * step + LANE / 8));
        UNROLLED for (int x = 0; x < BLOCKS_M; x++) {
            int block = warp % WG_M * BLOCKS_M + x;
            uint words[8];
            read_weights(words, stage, block, step);
            UNROLLED for (int e = 0; QUANTIZED && e < 8; e++) {
                int elem = 32 * step + e / 4 * 16, second = e % 2;
                if (elem % GROUP == 0 && e % 4 < 2)
                    own[x][second] = groups[elem / GROUP * TILE_M + row_in_tile(block, second)];
                words[e] = dequantize(words[e], own[x][second], second);
            }
            UNROLLED for (int e = 0; e < 2 * BLOCKS_N; e++) {
                int half_ = e / BLOCKS_N, y = e % BLOCKS_N;
                multiply(sums + 4 * (x * BLOCKS_N + y), words + 4 * half_, src[y] + 2 * half_);
            }
        }
    }
}

EMU_INLINE Slice slice_at(const Call *call, Task task, int warp, int first_sum) {
    int x = first_sum / 4 / BLOCKS_N, y = first_sum / 4 % BLOCKS_N;
    Slice slice = {
        task.i + row_in_tile(warp % WG_M * BLOCKS_M + x, 0),
        task.j + warp / WG_M * UNROLL_N + 8 * y + LANE % 4 * 2, call->end_m, call->end_n};
    return slice;
}

EMU_INLINE int sum_of(int e) { return e % 2 * 2 + e / 2; }

/* Copying and multiplying warps reach one barrier from two places, which `barrier` forbids. */
#define NAMED_BARRIER() asm volatile("bar.sync 1, %0;" :: "r"(2 * COPIERS) : "memory")

EMU_INLINE void copy_stages(
    const Call *call, const Args *args, Task task, __local uint4 *stages, __local uint2 *groups
) {
    Copier a = open_copier(call, args, task, SIDE_A), b = open_copier(call, args, task, SIDE_B);
    int left = task.end - task.begin, slot = 0;
#define COPY_PANELS(size_k) { \
        uint stage = local_address(stages + slot * STAGE_VECS); \
        copy_panel(&a, SIDE_A, size_k, stage), copy_panel(&b, SIDE_B, size_k, stage); \
    }
#define COPY_STAGE() { \
        if (left >= DEPTH) COPY_PANELS(DEPTH) \
        else if (left > 0) COPY_PANELS(left) \
        asm volatile("cp.async.commit_group;" ::: "memory"); \
        left -= DEPTH, slot = slot == STAGES - 1 ? 0 : slot + 1; \
    }
    COPY_STAGE()
    Input weights = open_input(call, SIDE_A, staging_of(SIDE_A));
    uint2 raw[OWN_GROUPS], next[OWN_GROUPS];
    if (QUANTIZED) fetch_groups(call, &weights, task, task.begin, raw);
    if (QUANTIZED) fetch_groups(call, &weights, task, task.begin + DEPTH, next);
    ROLLED for (int filled = 1; filled < STAGES - 1; filled++) COPY_STAGE()

    ROLLED for (int h = task.begin, turn = 0; h < task.end; h += DEPTH, turn ^= 1) {
        if (QUANTIZED) {
            store_groups(&weights, task, h, raw, groups + turn * GROUPS * TILE_M);
            UNROLLED for (int own = 0; own < OWN_GROUPS; own++) raw[own] = next[own];
            fetch_groups(call, &weights, task, h + 2 * DEPTH, next);
        }
        asm volatile("cp.async.wait_group " STAGES_IN_FLIGHT ";" ::: "memory");
        NAMED_BARRIER();
        COPY_STAGE()
    }
}

__kernel __attribute__((reqd_work_group_size(2 * COPIERS, 1, 1)))
void gemm(PARAMETERS, TENSOR_PARAMETERS) {
#ifdef LOCAL_BYTES
    __local uint4 *stages = (__local uint4 *)(size_t)large_local_memory();
#else
    __local uint4 stages[STAGES * STAGE_VECS + QUANTIZED * GROUPS * TILE_M]
        __attribute__((aligned(128)));
#endif
    __local uint2 *groups = (__local uint2 *)(stages + STAGES * STAGE_VECS);
    Call call = THIS_CALL;
    const Args args = THESE_ARGS;
    prefetch_info(&call);
    Task task = task_at(&call, &args, get_group_id(0));
    call.batch = task.batch;
    int warp = (int)shfl(get_local_id(0) / 32, 0) - WARPS;
    if (warp < 0) {
        copy_stages(&call, &args, task, stages, groups);
        return;
    }

    float sums[SUMS];
    UNROLLED for (int e = 0; e < SUMS; e++)
        sums[e / 4 * 4 + sum_of(e % 4)] = initial_sum(&call, slice_at(&call, task, warp, e), e % 4);
    ROLLED for (int h = task.begin, slot = 0, turn = 0; h < task.end; h += DEPTH, turn ^= 1) {
        NAMED_BARRIER();
        multiply_stage(sums, stages + slot * STAGE_VECS, groups + turn * GROUPS * TILE_M, warp);
        slot = slot == STAGES - 1 ? 0 : slot + 1;
    }
    if (!combine_splits(&call, &args, task, warp, sums)) return;

    Epilogue epilogue;
    open_epilogue(&epilogue, &call);
    UNROLLED for (int first = 0; first < SUMS; first += SLICE) {
        float x[SLICE];
        UNROLLED for (int e = 0; e < SLICE; e++) x[e] = sums[first + sum_of(e)];
        finish(&epilogue, slice_at(&call, task, warp, first), x);
    }
}
