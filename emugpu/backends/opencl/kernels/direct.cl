/* oneDNN's own scheme, which runs any strategy: each hardware thread computes one tile of C.
 *
 * A thread's lanes are spread along m or along n. Each lane loads its own rows of the input along
 * that dim, and needs all the rows of the other: with sub-groups, the lanes load some each and
 * share them. An input that the strategy puts in local memory (SLM) has one buffer there. */

#define IN_SLM(side) A_OR_B(side, SLM_A, SLM_B)
#define IS_SPREAD(side) (((side) == SIDE_A) == (LANES_M > 1))
#define IS_SHARED(side) (SUB_GROUPS && !IS_SPREAD(side))
#define ITEM_ROWS(side) A_OR_B(side, ITEM_M, ITEM_N)
#define UNROLL(side) A_OR_B(side, UNROLL_M, UNROLL_N)

/* The number of rows that one lane loads. */
#define LOADS(side) (IS_SHARED(side) ? CEIL_DIV(UNROLL(side), LANES) : ITEM_ROWS(side))
#define PANEL_DEPTH CEIL_DIV(DEPTH, K_PER_PACKET)

EMU_INLINE int loaded_row(int side, int load) {
    int row = IS_SPREAD(side) || IS_SHARED(side) ? load * LANES + LANE : load;
    return UNROLL(side) % LANES ? min(row, UNROLL(side) - 1) : row;
}

/* The work-group copies one k panel, starting at h, to local memory as [packet][row]. */
EMU_INLINE void copy_panel(
    const Call *call, Input input, int side, int first_row, int h, __local Packet *panel
) {
    ROLLED for (uint at = THIS_ITEM; at < PANEL_DEPTH * TILE(side); at += ITEMS) {
        int index = ALONG_K(side) ? at / PANEL_DEPTH : at % TILE(side);
        int packet = ALONG_K(side) ? at % PANEL_DEPTH : at / TILE(side);
        Row row = open_row(call, input, side, first_row + index);
        panel[packet * TILE(side) + index] =
            load_packet(call, input, row, side, h + packet * K_PER_PACKET, false);
    }
}

/* Reads a work-item's rows at k index h. `in_slm` points to its thread's first packet there. */
EMU_INLINE void read_values(
    Value *values, const Call *call, Input input, const Row *rows, int side, int h, bool whole,
    __local const Packet *in_slm
) {
    uint packets[MAX_OF(LOADS(SIDE_A), LOADS(SIDE_B))];
    TILE_LOOP for (int load = 0; load < LOADS(side); load++) {
        packets[load] = IN_SLM(side) ? in_slm[loaded_row(side, load)]
                                      : load_packet(call, input, rows[load], side, h, whole);
    }
    TILE_LOOP for (int row = 0; row < ITEM_ROWS(side); row++) {
#if SUB_GROUPS
        if (IS_SHARED(side)) {
            values[row] = unpack(intel_sub_group_shuffle(packets[row / LANES], row % LANES));
            continue;
        }
#endif
        values[row] = unpack(packets[row]);
    }
}

typedef struct { Value sums[ITEM_N * ITEM_M], row_sums_a[ITEM_M], row_sums_b[ITEM_N]; } Tile;

EMU_INLINE void multiply(Tile *tile, const Value *a, const Value *b) {
    TILE_LOOP for (int j = 0; j < ITEM_N; j++) {
        Value *column = tile->sums + j * ITEM_M;
        TILE_LOOP for (int i = 0; i < ITEM_M; i++) column[i] = madd(column[i], a[i], b[j]);
    }
#if ACC_DOT4 && B_ZERO_POINT
    TILE_LOOP for (int i = 0; i < ITEM_M; i++)
        tile->row_sums_a[i] = madd(tile->row_sums_a[i], a[i], FOUR_ONES);
#endif
#if ACC_DOT4 && A_ZERO_POINT
    TILE_LOOP for (int j = 0; j < ITEM_N; j++)
        tile->row_sums_b[j] = madd(tile->row_sums_b[j], FOUR_ONES, b[j]);
#endif
}

EMU_INLINE Slice slice_from(Slice outputs, int column) {
    outputs.j += column * COLUMN_STEP;
    return outputs;
}

EMU_INLINE void finish_columns(
    const Call *call, const Epilogue *epilogue, const Tile *tile, Slice outputs, int column
) {
    float x[SLICE];
#if ACC_DOT4
    ZeroPoints points = open_zero_points(call);
#endif
    TILE_LOOP for (int e = 0; e < SLICE; e++) {
        Value sum = tile->sums[column * ITEM_M + e];
#if ACC_DOT4
        uint row_sum_a = tile->row_sums_a[e % ITEM_M];
        uint row_sum_b = tile->row_sums_b[column + e / ITEM_M];
        sum = with_zero_points(sum, points, row_sum_a, row_sum_b);
#endif
        x[e] = sum_value(sum);
    }
    finish(epilogue, slice_from(outputs, column), x);
}

#if SUB_GROUPS
__attribute__((intel_reqd_sub_group_size(LANES)))
#endif
__kernel void gemm(PARAMETERS) {
    __local Packet panel_a[SLM_A ? PANEL_DEPTH * TILE_M : 1],
        panel_b[SLM_B ? PANEL_DEPTH * TILE_N : 1];
    const Call call = THIS_CALL;
    int threads_0 = get_local_size(0) / LANES, threads_1 = get_local_size(1);
    int first_i = call.start_m + GROUP_M * (M_FIRST ? threads_0 : threads_1) * UNROLL_M;
    int first_j = call.start_n + GROUP_N * (M_FIRST ? threads_1 : threads_0) * UNROLL_N;
    int i = first_i + THREAD_M * UNROLL_M, j = first_j + THREAD_N * UNROLL_N;
#if !SLM_A && !SLM_B
    if (i >= call.end_m || j >= call.end_n) return;
#endif

    Input a = open_input(&call, SIDE_A), b = open_input(&call, SIDE_B);
    Row rows_a[LOADS(SIDE_A)], rows_b[LOADS(SIDE_B)];
    TILE_LOOP for (int load = 0; load < LOADS(SIDE_A); load++)
        rows_a[load] = open_row(&call, a, SIDE_A, i + loaded_row(SIDE_A, load));
    TILE_LOOP for (int load = 0; load < LOADS(SIDE_B); load++)
        rows_b[load] = open_row(&call, b, SIDE_B, j + loaded_row(SIDE_B, load));

    Slice outputs = {
        i + (IS_SPREAD(SIDE_A) ? LANE : 0), j + (IS_SPREAD(SIDE_B) ? LANE : 0),
        min(call.end_m, i + UNROLL_M), min(call.end_n, j + UNROLL_N)};
    Tile tile;
    TILE_LOOP for (int row = 0; row < ITEM_M; row++) tile.row_sums_a[row] = 0;
    TILE_LOOP for (int row = 0; row < ITEM_N; row++) tile.row_sums_b[row] = 0;
    TILE_LOOP for (int column = 0; column < ITEM_N; column += SLICE_N)
        init_sums(&call, slice_from(outputs, column), tile.sums + column * ITEM_M);

    Value values_a[ITEM_M], values_b[ITEM_N];
    __local const Packet *own_a = panel_a + SLM_A * THREAD_M * UNROLL_M;
    __local const Packet *own_b = panel_b + SLM_B * THREAD_N * UNROLL_N;
#define MULTIPLY_AT(packet, whole) { \
        int at = h + (packet) * K_PER_PACKET; \
        read_values(values_a, &call, a, rows_a, SIDE_A, at, whole, \
            own_a + SLM_A * (packet) * TILE_M); \
        read_values(values_b, &call, b, rows_b, SIDE_B, at, whole, \
            own_b + SLM_B * (packet) * TILE_N); \
        multiply(&tile, values_a, values_b); \
    }
    ROLLED for (int h = call.start_k; h < call.end_k; h += PANEL_DEPTH * K_PER_PACKET) {
#if SLM_A || SLM_B
        if (SLM_A) copy_panel(&call, a, SIDE_A, first_i, h, panel_a);
        if (SLM_B) copy_panel(&call, b, SIDE_B, first_j, h, panel_b);
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
        int left = min(call.end_k - h, PANEL_DEPTH * K_PER_PACKET), packet = 0;
        ROLLED for (; (packet + BURST) * K_PER_PACKET <= left; packet += BURST) {
            MULTIPLY_AT(packet, true)
            if (BURST == 2) MULTIPLY_AT(packet + 1, true)
        }
        ROLLED for (; packet * K_PER_PACKET < left; packet++) MULTIPLY_AT(packet, false)
#if SLM_A || SLM_B
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
    }

    Epilogue epilogue;
    open_epilogue(&epilogue, &call);
#define FINISH(column) finish_columns(&call, &epilogue, &tile, outputs, column);
#if UNROLL_TILES
    /* Intel's compiler leaves a loop this long rolled, and the tile would then live in memory. */
    EACH_SLICE(FINISH)
#else
    for (int column = 0; column < ITEM_N; column += SLICE_N) FINISH(column)
#endif
}
