/* oneDNN's own scheme, for any strategy: each hardware thread has one tile of C.
 *
 * Its lanes lie along m or along n. A lane loads its own rows of that factor, and needs all the
 * rows of the other: with sub-groups the lanes load a part each and share them. A factor that the
 * strategy stages goes through one buffer of local memory, between two barriers.
 */

#define IS_STAGED(side) EITHER(side, SLM_A, SLM_B)
#define IS_SPREAD(side) (((side) == SIDE_A) == (LANES_M > 1))
#define IS_SHARED(side) (SUB_GROUPS && !IS_SPREAD(side))
#define ITEM_ROWS(side) EITHER(side, ITEM_M, ITEM_N)
#define UNROLL(side) EITHER(side, UNROLL_M, UNROLL_N)

/* The rows that a lane loads. */
#define LOADS(side) (IS_SHARED(side) ? CEIL_DIV(UNROLL(side), LANES) : ITEM_ROWS(side))
#define PANEL_DEPTH CEIL_DIV(DEPTH, TERMS_PER_CELL)

EMU_INLINE int loaded_row(int side, int load) {
    int row = IS_SPREAD(side) || IS_SHARED(side) ? load * LANES + LANE : load;
    return UNROLL(side) % LANES ? min(row, UNROLL(side) - 1) : row;
}

/* The work-group copies the cells from h on into a panel, which is [cell][row]. */
EMU_INLINE void copy_panel(
    const Call *call, Factor factor, int side, int first_row, int h, __local Cell *panel
) {
    ROLLED for (uint place = THIS_ITEM; place < PANEL_DEPTH * TILE(side); place += ITEMS) {
        int index = ALONG_K(side) ? place / PANEL_DEPTH : place % TILE(side);
        int cell = ALONG_K(side) ? place % PANEL_DEPTH : place / TILE(side);
        Row row = open_row(call, factor, side, first_row + index);
        panel[cell * TILE(side) + index] =
            load_cell(call, factor, row, side, h + cell * TERMS_PER_CELL, false);
    }
}

/* The values of a work-item's rows at h. `staged` is its thread's first cell there. */
EMU_INLINE void read_values(
    Value *values, const Call *call, Factor factor, const Row *rows, int side, int h, bool whole,
    __local const Cell *staged
) {
    uint cells[GREATER(LOADS(SIDE_A), LOADS(SIDE_B))];
    TILE_LOOP for (int load = 0; load < LOADS(side); load++) {
        cells[load] = IS_STAGED(side) ? staged[loaded_row(side, load)]
                                      : load_cell(call, factor, rows[load], side, h, whole);
    }
    TILE_LOOP for (int row = 0; row < ITEM_ROWS(side); row++) {
#if SUB_GROUPS
        if (IS_SHARED(side)) {
            values[row] = cell_value(intel_sub_group_shuffle(cells[row / LANES], row % LANES));
            continue;
        }
#endif
        values[row] = cell_value(cells[row]);
    }
}

typedef struct { Value sums[ITEM_N * ITEM_M], totals_a[ITEM_M], totals_b[ITEM_N]; } Tile;

EMU_INLINE void multiply(Tile *tile, const Value *a, const Value *b) {
    TILE_LOOP for (int j = 0; j < ITEM_N; j++) {
        Value *column = tile->sums + j * ITEM_M;
        TILE_LOOP for (int i = 0; i < ITEM_M; i++) column[i] = link(column[i], a[i], b[j]);
    }
#if CHAIN_DOT && B_ZERO_POINT
    TILE_LOOP for (int i = 0; i < ITEM_M; i++)
        tile->totals_a[i] = link(tile->totals_a[i], a[i], FOUR_ONES);
#endif
#if CHAIN_DOT && A_ZERO_POINT
    TILE_LOOP for (int j = 0; j < ITEM_N; j++)
        tile->totals_b[j] = link(tile->totals_b[j], FOUR_ONES, b[j]);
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
#if CHAIN_DOT
    ZeroPoints points = open_zero_points(call);
#endif
    TILE_LOOP for (int e = 0; e < SLICE; e++) {
        Value sum = tile->sums[column * ITEM_M + e];
#if CHAIN_DOT
        uint total_a = tile->totals_a[e % ITEM_M], total_b = tile->totals_b[column + e / ITEM_M];
        sum = centred(sum, points, total_a, total_b);
#endif
        x[e] = sum_value(sum);
    }
    finish(epilogue, slice_from(outputs, column), x);
}

#if SUB_GROUPS
__attribute__((intel_reqd_sub_group_size(LANES)))
#endif
__kernel void gemm(PARAMETERS) {
    __local Cell panel_a[SLM_A ? PANEL_DEPTH * TILE_M : 1],
        panel_b[SLM_B ? PANEL_DEPTH * TILE_N : 1];
    const Call call = THIS_CALL;
    int threads_0 = get_local_size(0) / LANES, threads_1 = get_local_size(1);
    int first_i = call.start_m + GROUP_M * (M_FIRST ? threads_0 : threads_1) * UNROLL_M;
    int first_j = call.start_n + GROUP_N * (M_FIRST ? threads_1 : threads_0) * UNROLL_N;
    int i = first_i + THREAD_M * UNROLL_M, j = first_j + THREAD_N * UNROLL_N;
#if !SLM_A && !SLM_B
    if (i >= call.end_m || j >= call.end_n) return;
#endif

    Factor a = open_factor(&call, SIDE_A), b = open_factor(&call, SIDE_B);
    Row rows_a[LOADS(SIDE_A)], rows_b[LOADS(SIDE_B)];
    TILE_LOOP for (int load = 0; load < LOADS(SIDE_A); load++)
        rows_a[load] = open_row(&call, a, SIDE_A, i + loaded_row(SIDE_A, load));
    TILE_LOOP for (int load = 0; load < LOADS(SIDE_B); load++)
        rows_b[load] = open_row(&call, b, SIDE_B, j + loaded_row(SIDE_B, load));

    Slice outputs = {
        i + (IS_SPREAD(SIDE_A) ? LANE : 0), j + (IS_SPREAD(SIDE_B) ? LANE : 0),
        min(call.end_m, i + UNROLL_M), min(call.end_n, j + UNROLL_N)};
    Tile tile;
    TILE_LOOP for (int row = 0; row < ITEM_M; row++) tile.totals_a[row] = 0;
    TILE_LOOP for (int row = 0; row < ITEM_N; row++) tile.totals_b[row] = 0;
    TILE_LOOP for (int column = 0; column < ITEM_N; column += SLICE_N)
        start_sums(&call, slice_from(outputs, column), tile.sums + column * ITEM_M);

    Value values_a[ITEM_M], values_b[ITEM_N];
    __local const Cell *own_a = panel_a + SLM_A * THREAD_M * UNROLL_M;
    __local const Cell *own_b = panel_b + SLM_B * THREAD_N * UNROLL_N;
#define LINK_CELL(cell, whole) { \
        int at = h + (cell) * TERMS_PER_CELL; \
        read_values(values_a, &call, a, rows_a, SIDE_A, at, whole, \
            own_a + SLM_A * (cell) * TILE_M); \
        read_values(values_b, &call, b, rows_b, SIDE_B, at, whole, \
            own_b + SLM_B * (cell) * TILE_N); \
        multiply(&tile, values_a, values_b); \
    }
    ROLLED for (int h = call.start_k; h < call.end_k; h += PANEL_DEPTH * TERMS_PER_CELL) {
#if SLM_A || SLM_B
        if (SLM_A) copy_panel(&call, a, SIDE_A, first_i, h, panel_a);
        if (SLM_B) copy_panel(&call, b, SIDE_B, first_j, h, panel_b);
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
        int left = min(call.end_k - h, PANEL_DEPTH * TERMS_PER_CELL), cell = 0;
        ROLLED for (; (cell + BURST) * TERMS_PER_CELL <= left; cell += BURST) {
            LINK_CELL(cell, true)
            if (BURST == 2) LINK_CELL(cell + 1, true)
        }
        ROLLED for (; cell * TERMS_PER_CELL < left; cell++) LINK_CELL(cell, false)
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
