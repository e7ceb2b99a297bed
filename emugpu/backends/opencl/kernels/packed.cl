/* 8-bit inputs, packed first and then multiplied, on NVIDIA's tensor cores if there are any.
 *
 * Integer sums are exact, so any order gives the same bits. `pack` copies each input to 16-byte
 * vectors ("vecs") indexed [h / 16][row], and pads k with zeros to whole panels. `gemm` then needs
 * no case for transposes or alignment, and streams panels through BUFFERS_DEEP local buffers. */

#define VECS (DEPTH / 16)
#define PANEL_VECS (VECS * (TILE_M + TILE_N))

/* One batch entry of a packed input in the scratch buffer, with the row sums that zero points need.
 * A `desc` holds the input's start, pitch and batch stride (0 if it is broadcast), counted in vecs,
 * and then the index of its first row sum. */
typedef struct { __global uint4 *vecs; __global uint *row_sums; long pitch; } Packed;

#define PACKED_PARAMETERS __global uint4 *scratch, long4 desc_a, long4 desc_b

EMU_INLINE Packed open_packed(const Call *call, __global uint4 *scratch, long4 desc) {
    Packed packed;
    packed.vecs = scratch + desc.x + call->batch * desc.z;
    packed.pitch = desc.y;
    packed.row_sums = (__global uint *)scratch + desc.w + (desc.z ? call->batch * desc.y : 0);
    return packed;
}

/* The matrix instruction gives a lane two adjacent slots out of every 8. A's rows are permuted
 * within each 16 so that a lane gets four adjacent i, which it can store at once. */
EMU_INLINE int slot_of_row(int i) { return (i & ~14) | (i & 12) >> 1 | (i & 2) << 2; }
EMU_INLINE int slot_of_output(int lane, int e) { return e / 2 * 8 + lane % 4 * 2 + e % 2; }

__kernel void clear_row_sums(PARAMETERS, PACKED_PARAMETERS) {
    ((__global uint *)scratch)[get_global_id(0)] = 0;
}

/* A work-group packs PACK_VECS vecs of each of PACK_ROWS rows. */
EMU_INLINE void pack_vec(
    const Call *call, int side, Packed packed, uint group, uint groups_deep
) {
    Input input = open_input(call, side);
    uint item = get_local_id(0);
    bool along_k = input.values.j_step == 1;
    int index =
        group / groups_deep * PACK_ROWS + (along_k ? item / PACK_VECS : item % PACK_ROWS);
    int vec =
        group % groups_deep * PACK_VECS + (along_k ? item % PACK_VECS : item / PACK_ROWS);
    int h = vec * 16;
    if (index >= input.end || vec >= CEIL_DIV(call->end_k, DEPTH) * VECS) return;

    Row row = open_row(call, input, side, index);
    uint4 words;
    if (h + 16 <= call->end_k && along_k && (size_t)row.data % 16 == 0) {
        words = *(__global const uint4 *)(row.data + h);
    } else {
        words.x = load_packet(call, input, row, side, h, false);
        words.y = load_packet(call, input, row, side, h + 4, false);
        words.z = load_packet(call, input, row, side, h + 8, false);
        words.w = load_packet(call, input, row, side, h + 12, false);
    }
    packed.vecs[vec * packed.pitch + A_OR_B(side, slot_of_row(index), index)] = words;

    if (ZERO_POINT(1 - side)) {
        uint row_sum = 0;
        UNROLLED for (int c = 0; c < 4; c++) {
            uint word = vec4_element(words, c, 4);
            row_sum = A_OR_B(side, madd(row_sum, word, FOUR_ONES), madd(row_sum, FOUR_ONES, word));
        }
        atomic_add(packed.row_sums + index, row_sum);
    }
}

__kernel __attribute__((reqd_work_group_size(PACK_ROWS * PACK_VECS, 1, 1)))
void pack(PARAMETERS, PACKED_PARAMETERS) {
    const Call call = THIS_CALL;
    uint groups_deep = CEIL_DIV(CEIL_DIV(call.end_k, DEPTH) * VECS, PACK_VECS);
    uint group = get_group_id(0), groups_a = CEIL_DIV(call.end_m, PACK_ROWS) * groups_deep;
    if (group < groups_a) {
        if (desc_a.z || call.batch == 0)
            pack_vec(&call, SIDE_A, open_packed(&call, scratch, desc_a), group, groups_deep);
    } else if (desc_b.z || call.batch == 0) {
        pack_vec(&call, SIDE_B, open_packed(&call, scratch, desc_b), group - groups_a,
            groups_deep);
    }
}

#if MATRIX_UNITS
EMU_INLINE void copy_vec(__local uint4 *to, __global const uint4 *from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                 :: "r"(local_address(to)), "l"(from) : "memory");
}

EMU_INLINE void end_panel(void) { asm volatile("cp.async.commit_group;" ::: "memory"); }

EMU_INLINE void await_oldest_panel(void) {
    asm volatile("cp.async.wait_group " PANELS_IN_FLIGHT ";" ::: "memory");
}

/* A work-item's share of its thread's rows, for 32 k indices. */
typedef struct { uint a[UNROLL_M / 8][2], b[UNROLL_N / 16][4]; } Fragments;

EMU_INLINE void read_frags(Fragments *frags, __local const uint4 *a, __local const uint4 *b) {
    int lane = LANE;
    UNROLLED for (int x = 0; x < UNROLL_M / 16; x++)
        READ_MATRICES("", frags->a[2 * x],
            a + lane / 8 % 2 * TILE_M + lane / 16 * 8 + lane % 8 + x * 16);
    UNROLLED for (int y = 0; y < UNROLL_N / 16; y++)
        READ_MATRICES("", frags->b[y], b + lane / 16 * TILE_N + lane % 16 + y * 16);
}

EMU_INLINE void multiply(uint *sums, const Fragments *frags) {
    UNROLLED for (int y = 0; y < UNROLL_N / 16; y++) {
        UNROLLED for (int step = 0; step < UNROLL_M / 8; step++) {
            int x = y % 2 ? UNROLL_M / 8 - 1 - step : step;
            uint *upper = sums + 2 * y * ITEM_M + 2 * x, *lower = upper + ITEM_M;
            const uint *a = frags->a[x], *b = frags->b[y];
            asm volatile("mma.sync.aligned.m16n8k32.row.col.s32." B_PTX_BYTE "." A_PTX_BYTE ".s32 "
                "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                : "+r"(upper[0]), "+r"(upper[1]), "+r"(lower[0]), "+r"(lower[1])
                : "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]), "r"(a[0]), "r"(a[1]));
        }
    }
}
#else
EMU_INLINE void copy_vec(__local uint4 *to, __global const uint4 *from) { *to = *from; }
EMU_INLINE void end_panel(void) {}
EMU_INLINE void await_oldest_panel(void) {}

/* Without tensor cores a lane computes the same outputs, from 32 elements of each of its rows. */
typedef struct { uint4 a[2][ITEM_M], b[2][ITEM_N]; } Fragments;

EMU_INLINE void read_frags(Fragments *frags, __local const uint4 *a, __local const uint4 *b) {
    TILE_LOOP for (int s = 0; s < 2; s++) {
        TILE_LOOP for (int i = 0; i < ITEM_M; i++)
            frags->a[s][i] = a[s * TILE_M + slot_of_output(LANE, i)];
        TILE_LOOP for (int j = 0; j < ITEM_N; j++)
            frags->b[s][j] = b[s * TILE_N + LANE / 4 + j * 8];
    }
}

EMU_INLINE void multiply(uint *sums, const Fragments *frags) {
    TILE_LOOP for (int s = 0; s < 2; s++) {
        TILE_LOOP for (int e = 0; e < ITEM_M * ITEM_N; e++) {
            uint4 a = frags->a[s][e % ITEM_M], b = frags->b[s][e / ITEM_M];
            sums[e] = madd(madd(madd(madd(sums[e], a.x, b.x), a.y, b.y), a.z, b.z), a.w, b.w);
        }
    }
}
#endif

/* The first vec that a work-item copies. Rows past the end read other vecs or spare room, and their
 * outputs are never stored. */
EMU_INLINE __global const uint4 *first_vec(Packed packed, int side, int first_row) {
    return packed.vecs + first_row + THIS_ITEM % TILE(side)
        + THIS_ITEM / TILE(side) * packed.pitch;
}

EMU_INLINE void copy_panel(__local uint4 *to, __global const uint4 *from, long pitch, int side) {
    if (ITEMS > VECS * TILE(side) && THIS_ITEM >= VECS * TILE(side)) return;
    TILE_LOOP for (int at = 0; at < VECS * TILE(side); at += ITEMS)
        copy_vec(to + THIS_ITEM + at, from + at / TILE(side) * pitch + at % TILE(side));
}

__kernel FULL_GROUP void gemm(PARAMETERS, PACKED_PARAMETERS) {
    /* Unaligned, the asynchronous copies run at about half speed. */
    __local uint4 panels[BUFFERS_DEEP * PANEL_VECS] __attribute__((aligned(128)));
    const Call call = THIS_CALL;
    int first_i = call.start_m + GROUP_M * TILE_M, first_j = call.start_n + GROUP_N * TILE_N;
    Packed a = open_packed(&call, scratch, desc_a), b = open_packed(&call, scratch, desc_b);
    __global const uint4 *from_a = first_vec(a, SIDE_A, first_i);
    __global const uint4 *from_b = first_vec(b, SIDE_B, first_j);

    int count = CEIL_DIV(call.end_k, DEPTH);
    TILE_LOOP for (int panel = 0; panel < BUFFERS_DEEP; panel++) {
        if (panel < count) {
            copy_panel(panels + panel * PANEL_VECS, from_a, a.pitch, SIDE_A);
            copy_panel(panels + panel * PANEL_VECS + VECS * TILE_M, from_b, b.pitch, SIDE_B);
            from_a += VECS * a.pitch, from_b += VECS * b.pitch;
        }
        if (panel == BUFFERS_DEEP - 1) await_oldest_panel();
        end_panel();
    }
    uint sums[ITEM_M * ITEM_N];
    TILE_LOOP for (int e = 0; e < ITEM_M * ITEM_N; e++) sums[e] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    __local const uint4 *own_a = panels + THREAD_M * UNROLL_M;
    __local const uint4 *own_b = panels + VECS * TILE_M + THREAD_N * UNROLL_N;
    Fragments frags, next;
    int current = 0;
    read_frags(&frags, own_a, own_b);
    ROLLED for (int left = count; left > 0; left--) {
        TILE_LOOP for (int s = 2; s < VECS; s += 2) {
            read_frags(&next, own_a + current + s * TILE_M, own_b + current + s * TILE_N);
            multiply(sums, &frags);
            frags = next;
        }
        /* After the barrier the next panel is complete, and nobody reads this one any more. */
        await_oldest_panel();
        barrier(CLK_LOCAL_MEM_FENCE);
        __local uint4 *spent = panels + current;
        current = current == (BUFFERS_DEEP - 1) * PANEL_VECS ? 0 : current + PANEL_VECS;
        read_frags(&next, own_a + current, own_b + current);
        if (left > BUFFERS_DEEP) {
            copy_panel(spent, from_a, a.pitch, SIDE_A);
            copy_panel(spent + VECS * TILE_M, from_b, b.pitch, SIDE_B);
            from_a += VECS * a.pitch, from_b += VECS * b.pitch;
        }
        end_panel();
        multiply(sums, &frags);
        frags = next;
    }

    Epilogue epilogue;
    open_epilogue(&epilogue, &call);
    ZeroPoints points = open_zero_points(&call);
    int i = first_i + THREAD_M * UNROLL_M + LANE % 4 * 4,
        j = first_j + THREAD_N * UNROLL_N + LANE / 4;
    TILE_LOOP for (int s = 0; s < ITEM_N / SLICE_N; s++) {
        Slice slice = {i, j + s * SLICE_N * COLUMN_STEP, call.end_m, call.end_n};
        float x[SLICE];
        TILE_LOOP for (int e = 0; e < SLICE; e++) {
            uint row_sum_a = B_ZERO_POINT ? a.row_sums[min(output_i(slice, e), call.end_m - 1)] : 0;
            uint row_sum_b = A_ZERO_POINT ? b.row_sums[min(output_j(slice, e), call.end_n - 1)] : 0;
            x[e] = sum_value(with_zero_points(sums[s * SLICE + e], points, row_sum_a, row_sum_b));
        }
        finish(&epilogue, slice, x);
    }
}
