/* 8-bit factors, packed first and then multiplied by the matrix units where there are any.
 *
 * Integer sums are exact, so their order is free. `pack` copies each factor to [h / 16][row]
 * in strands of 16 bytes, with k padded by zeros to whole panels. After that no transpose,
 * stride or alignment matters, and `gemm` streams panels through BUFFERS_DEEP local buffers.
 */

#define STRANDS (DEPTH / 16)
#define PANEL_STRANDS (STRANDS * (TILE_M + TILE_N))

/* One batch entry of a factor in the scratch buffer. Zero points need each row's total.
 * A `place` holds, in strands, the factor's start, its pitch, and the step to the next batch entry
 * (0 if all share one); then the index of its first total. */
typedef struct { __global uint4 *strands; __global uint *totals; long pitch; } Packed;

#define PACKED_PARAMETERS __global uint4 *scratch, long4 packed_a, long4 packed_b

EMU_INLINE Packed open_packed(const Call *call, __global uint4 *scratch, long4 place) {
    Packed packed;
    packed.strands = scratch + place.x + call->batch * place.z;
    packed.pitch = place.y;
    packed.totals = (__global uint *)scratch + place.w + (place.z ? call->batch * place.y : 0);
    return packed;
}

/* The matrix instruction gives a lane two neighbouring slots out of every 8. A's rows are shuffled
 * within each 16 so that these hold four neighbouring i, which are stored as one quad. */
EMU_INLINE int slot_of_row(int i) { return (i & ~14) | (i & 12) >> 1 | (i & 2) << 2; }
EMU_INLINE int slot_of_output(int lane, int e) { return e / 2 * 8 + lane % 4 * 2 + e % 2; }

__kernel void clear_totals(PARAMETERS, PACKED_PARAMETERS) {
    ((__global uint *)scratch)[get_global_id(0)] = 0;
}

/* A work-group packs PACK_ROWS rows of PACK_STRANDS strands. */
EMU_INLINE void pack_strand(
    const Call *call, int side, Packed packed, uint group, uint groups_deep
) {
    Factor factor = open_factor(call, side);
    uint item = get_local_id(0);
    bool along_k = factor.values.j_step == 1;
    int index =
        group / groups_deep * PACK_ROWS + (along_k ? item / PACK_STRANDS : item % PACK_ROWS);
    int strand =
        group % groups_deep * PACK_STRANDS + (along_k ? item % PACK_STRANDS : item / PACK_ROWS);
    int h = strand * 16;
    if (index >= factor.end || strand >= CEIL_DIV(call->end_k, DEPTH) * STRANDS) return;

    Row row = open_row(call, factor, side, index);
    uint4 cells;
    if (h + 16 <= call->end_k && along_k && (size_t)row.data % 16 == 0) {
        cells = *(__global const uint4 *)(row.data + h);
    } else {
        cells.x = load_cell(call, factor, row, side, h, false);
        cells.y = load_cell(call, factor, row, side, h + 4, false);
        cells.z = load_cell(call, factor, row, side, h + 8, false);
        cells.w = load_cell(call, factor, row, side, h + 12, false);
    }
    packed.strands[strand * packed.pitch + EITHER(side, slot_of_row(index), index)] = cells;

    if (ZERO_POINT(1 - side)) {
        uint total = 0;
        UNROLLED for (int c = 0; c < 4; c++) {
            uint cell = quad_element(cells, c, 4);
            total = EITHER(side, link(total, cell, FOUR_ONES), link(total, FOUR_ONES, cell));
        }
        atomic_add(packed.totals + index, total);
    }
}

__kernel __attribute__((reqd_work_group_size(PACK_ROWS * PACK_STRANDS, 1, 1)))
void pack(PARAMETERS, PACKED_PARAMETERS) {
    const Call call = THIS_CALL;
    uint groups_deep = CEIL_DIV(CEIL_DIV(call.end_k, DEPTH) * STRANDS, PACK_STRANDS);
    uint group = get_group_id(0), groups_a = CEIL_DIV(call.end_m, PACK_ROWS) * groups_deep;
    if (group < groups_a) {
        if (packed_a.z || call.batch == 0)
            pack_strand(&call, SIDE_A, open_packed(&call, scratch, packed_a), group, groups_deep);
    } else if (packed_b.z || call.batch == 0) {
        pack_strand(&call, SIDE_B, open_packed(&call, scratch, packed_b), group - groups_a,
            groups_deep);
    }
}

#if MATRIX_UNITS
EMU_INLINE uint local_address(__local const uint4 *at) { return (uint)(size_t)at; }

EMU_INLINE void copy_strand(__local uint4 *to, __global const uint4 *from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                 :: "r"(local_address(to)), "l"(from) : "memory");
}

EMU_INLINE void end_panel(void) { asm volatile("cp.async.commit_group;" ::: "memory"); }

EMU_INLINE void await_oldest_panel(void) {
    asm volatile("cp.async.wait_group " PANELS_IN_FLIGHT ";" ::: "memory");
}

/* Four matrices of 8 strands. Each lane names one strand, and gets one word of each matrix. */
EMU_INLINE void read_matrices(uint *words, __local const uint4 *strand) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(local_address(strand)) : "memory");
}

/* A work-item's share of 32 terms of its thread's rows. */
typedef struct { uint a[UNROLL_M / 8][2], b[UNROLL_N / 16][4]; } Terms;

EMU_INLINE void read_terms(Terms *terms, __local const uint4 *a, __local const uint4 *b) {
    int lane = LANE;
    UNROLLED for (int x = 0; x < UNROLL_M / 16; x++)
        read_matrices(terms->a[2 * x], a + lane / 8 % 2 * TILE_M + lane / 16 * 8 + lane % 8
            + x * 16);
    UNROLLED for (int y = 0; y < UNROLL_N / 16; y++)
        read_matrices(terms->b[y], b + lane / 16 * TILE_N + lane % 16 + y * 16);
}

EMU_INLINE void multiply(uint *sums, const Terms *terms) {
    UNROLLED for (int y = 0; y < UNROLL_N / 16; y++) {
        UNROLLED for (int step = 0; step < UNROLL_M / 8; step++) {
            int x = y % 2 ? UNROLL_M / 8 - 1 - step : step;
            uint *upper = sums + 2 * y * ITEM_M + 2 * x, *lower = upper + ITEM_M;
            const uint *a = terms->a[x], *b = terms->b[y];
            asm volatile("mma.sync.aligned.m16n8k32.row.col.s32." B_PTX_BYTE "." A_PTX_BYTE ".s32 "
                "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                : "+r"(upper[0]), "+r"(upper[1]), "+r"(lower[0]), "+r"(lower[1])
                : "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]), "r"(a[0]), "r"(a[1]));
        }
    }
}
#else
EMU_INLINE void copy_strand(__local uint4 *to, __global const uint4 *from) { *to = *from; }
EMU_INLINE void end_panel(void) {}
EMU_INLINE void await_oldest_panel(void) {}

/* The same outputs in the same lanes, from all 32 terms of the work-item's own rows. */
typedef struct { uint4 a[2][ITEM_M], b[2][ITEM_N]; } Terms;

EMU_INLINE void read_terms(Terms *terms, __local const uint4 *a, __local const uint4 *b) {
    TILE_LOOP for (int s = 0; s < 2; s++) {
        TILE_LOOP for (int i = 0; i < ITEM_M; i++)
            terms->a[s][i] = a[s * TILE_M + slot_of_output(LANE, i)];
        TILE_LOOP for (int j = 0; j < ITEM_N; j++)
            terms->b[s][j] = b[s * TILE_N + LANE / 4 + j * 8];
    }
}

EMU_INLINE void multiply(uint *sums, const Terms *terms) {
    TILE_LOOP for (int s = 0; s < 2; s++) {
        TILE_LOOP for (int e = 0; e < ITEM_M * ITEM_N; e++) {
            uint4 a = terms->a[s][e % ITEM_M], b = terms->b[s][e / ITEM_M];
            sums[e] = link(link(link(link(sums[e], a.x, b.x), a.y, b.y), a.z, b.z), a.w, b.w);
        }
    }
}
#endif

/* The first strand that a work-item copies. Past the last row lie other strands or spare room,
 * whose outputs are never stored. */
EMU_INLINE __global const uint4 *first_strand(Packed packed, int side, int first_row) {
    return packed.strands + first_row + THIS_ITEM % TILE(side)
        + THIS_ITEM / TILE(side) * packed.pitch;
}

EMU_INLINE void copy_panel(__local uint4 *to, __global const uint4 *from, long pitch, int side) {
    if (ITEMS > STRANDS * TILE(side) && THIS_ITEM >= STRANDS * TILE(side)) return;
    TILE_LOOP for (int place = 0; place < STRANDS * TILE(side); place += ITEMS)
        copy_strand(to + THIS_ITEM + place, from + place / TILE(side) * pitch + place % TILE(side));
}

__kernel FULL_GROUP void gemm(PARAMETERS, PACKED_PARAMETERS) {
    /* Unaligned, the asynchronous copies run at about half speed. */
    __local uint4 panels[BUFFERS_DEEP * PANEL_STRANDS] __attribute__((aligned(128)));
    const Call call = THIS_CALL;
    int first_i = call.start_m + GROUP_M * TILE_M, first_j = call.start_n + GROUP_N * TILE_N;
    Packed a = open_packed(&call, scratch, packed_a), b = open_packed(&call, scratch, packed_b);
    __global const uint4 *from_a = first_strand(a, SIDE_A, first_i);
    __global const uint4 *from_b = first_strand(b, SIDE_B, first_j);

    int count = CEIL_DIV(call.end_k, DEPTH);
    TILE_LOOP for (int panel = 0; panel < BUFFERS_DEEP; panel++) {
        if (panel < count) {
            copy_panel(panels + panel * PANEL_STRANDS, from_a, a.pitch, SIDE_A);
            copy_panel(panels + panel * PANEL_STRANDS + STRANDS * TILE_M, from_b, b.pitch, SIDE_B);
            from_a += STRANDS * a.pitch, from_b += STRANDS * b.pitch;
        }
        if (panel == BUFFERS_DEEP - 1) await_oldest_panel();
        end_panel();
    }
    uint sums[ITEM_M * ITEM_N];
    TILE_LOOP for (int e = 0; e < ITEM_M * ITEM_N; e++) sums[e] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    __local const uint4 *own_a = panels + THREAD_M * UNROLL_M;
    __local const uint4 *own_b = panels + STRANDS * TILE_M + THREAD_N * UNROLL_N;
    Terms terms, next;
    int current = 0;
    read_terms(&terms, own_a, own_b);
    ROLLED for (int left = count; left > 0; left--) {
        TILE_LOOP for (int s = 2; s < STRANDS; s += 2) {
            read_terms(&next, own_a + current + s * TILE_M, own_b + current + s * TILE_N);
            multiply(sums, &terms);
            terms = next;
        }
        /* After the barrier the next panel is complete, and nobody reads this one any more. */
        await_oldest_panel();
        barrier(CLK_LOCAL_MEM_FENCE);
        __local uint4 *spent = panels + current;
        current = current == (BUFFERS_DEEP - 1) * PANEL_STRANDS ? 0 : current + PANEL_STRANDS;
        read_terms(&next, own_a + current, own_b + current);
        if (left > BUFFERS_DEEP) {
            copy_panel(spent, from_a, a.pitch, SIDE_A);
            copy_panel(spent + STRANDS * TILE_M, from_b, b.pitch, SIDE_B);
            from_a += STRANDS * a.pitch, from_b += STRANDS * b.pitch;
        }
        end_panel();
        multiply(sums, &terms);
        terms = next;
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
            uint total_a = B_ZERO_POINT ? a.totals[min(output_i(slice, e), call.end_m - 1)] : 0;
            uint total_b = A_ZERO_POINT ? b.totals[min(output_j(slice, e), call.end_n - 1)] : 0;
            x[e] = sum_value(centred(sums[s * SLICE + e], points, total_a, total_b));
        }
        finish(&epilogue, slice, x);
    }
}
