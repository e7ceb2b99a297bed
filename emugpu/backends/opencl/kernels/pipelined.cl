/* Both factors pass through two buffers of local memory, DEPTH terms at a time.
 *
 * While one panel is multiplied, the next is on its way from global memory to registers.
 * If k does not fill its panels, the first is the partial one, so the loop has no bounds checks.
 * A work-item has ITEM_M x ITEM_N outputs.
 */

/* A panel is [h][row]. The 16 extra bytes spread a transposing store over the banks. */
#define PITCH(side) (TILE(side) + 16 / CELL_SIZE)
#define PANEL_CELLS (DEPTH * (PITCH(SIDE_A) + PITCH(SIDE_B)))
#define PANEL_START(side) EITHER(side, 0, DEPTH * PITCH(SIDE_A))

/* Work-items copy a panel in pieces of one element or one quad, and neighbours take neighbouring
 * pieces. Along k they keep to a strip, whose width trades cache lines against bank conflicts. */
#define STRIP_TERMS LESSER(CELL_SIZE == 4 ? 16 : 8, DEPTH)
#define PIECE(side) (EITHER(side, A_QUADS, B_QUADS) ? 4 : 1)
#define PIECE_ROWS(side) (ALONG_K(side) ? 1 : PIECE(side))
#define PIECE_DEPTH(side) (ALONG_K(side) ? PIECE(side) : 1)
#define STRIP(side) (ALONG_K(side) ? LESSER(STRIP_TERMS / PIECE(side), ITEMS) : 1)
#define ITEMS_ACROSS(side) LESSER(TILE(side) / PIECE_ROWS(side), ITEMS / STRIP(side))
#define PASS_ROWS(side) (ITEMS_ACROSS(side) * PIECE_ROWS(side))
#define PASS_DEPTH(side) (ITEMS / ITEMS_ACROSS(side) * PIECE_DEPTH(side))
#define PASSES_ACROSS(side) (TILE(side) / PASS_ROWS(side))
#define PASSES_DOWN(side) CEIL_DIV(DEPTH, PASS_DEPTH(side))
#define PIECES(side) (PASSES_ACROSS(side) * PASSES_DOWN(side))

/* Where in the panel a work-item's first piece lies. */
typedef struct { Factor factor; int row, h; } Copier;

EMU_INLINE Copier open_copier(const Call *call, int side, int first_row, Row *rows) {
    uint item = THIS_ITEM, strip = STRIP(side), across = ITEMS_ACROSS(side);
    Copier copier;
    copier.factor = open_factor(call, side);
    copier.factor.end -= PIECE_ROWS(side) - 1;
    copier.row = item / strip % across * PIECE_ROWS(side);
    copier.h = (item % strip + item / (strip * across) * strip) * PIECE_DEPTH(side);
    TILE_LOOP for (int x = 0; x < PASSES_ACROSS(side); x++)
        rows[x] = open_row(call, copier.factor, side, first_row + copier.row + x * PASS_ROWS(side));
    return copier;
}

EMU_INLINE bool has_pieces(Copier copier, int side) {
    return PASS_DEPTH(side) <= DEPTH || copier.h < DEPTH;
}

/* Load a work-item's pieces of the panel that begins at `panel_h`. */
EMU_INLINE void fetch(
    const Call *call, Copier copier, const Row *rows, int side, int panel_h, bool whole,
    uint4 *pieces
) {
    if (!has_pieces(copier, side)) return;
    long h_step = copier.factor.values.j_step, first = (panel_h + copier.h) * h_step;
    TILE_LOOP for (int p = 0; p < PIECES(side); p++) {
        Row row = rows[p / PASSES_DOWN(side)];
        int down = p % PASSES_DOWN(side) * PASS_DEPTH(side), h = panel_h + copier.h + down;
        __global const uchar *at = row.data + first + down * h_step;
        if (!whole && h < call->start_k) continue;
        if (PIECE(side) == 4) pieces[p] = load_quad(at, ELEMENT_SIZE(side));
        else if (IS_WINDOW(side)) pieces[p].x = load_term(call, copier.factor, row, side, h);
        else pieces[p].x = load_bits(at, ELEMENT_SIZE(side));
    }
}

/* Stage the fetched pieces, and store them in the panel. */
EMU_INLINE void stash(
    const Call *call, Copier copier, const Row *rows, int side, int panel_h, bool whole,
    const uint4 *pieces, __local Cell *panel
) {
    if (!has_pieces(copier, side)) return;
    panel += PANEL_START(side) + copier.h * PITCH(side) + copier.row;
    TILE_LOOP for (int p = 0; p < PIECES(side); p++) {
        int x = p / PASSES_DOWN(side), down = p % PASSES_DOWN(side) * PASS_DEPTH(side);
        int h = panel_h + copier.h + down;
        uint cells[4];
        UNROLLED for (int q = 0; q < PIECE(side); q++) {
            uint bits =
                PIECE(side) == 4 ? quad_element(pieces[p], q, ELEMENT_SIZE(side)) : pieces[p].x;
            int deeper = ALONG_K(side) ? q : 0;
            cells[q] = PADDING(side);
            if (whole || h >= call->start_k)
                cells[q] = stage(call, copier.factor, rows[x], q - deeper, side, h + deeper, bits);
        }
        __local Cell *to = panel + down * PITCH(side) + x * PASS_ROWS(side);
        if (PIECE_ROWS(side) == 1) {
            UNROLLED for (int q = 0; q < PIECE(side); q++) to[q * PITCH(side)] = cells[q];
        } else if (CELL_SIZE == 4) {
            *(__local uint4 *)to = (uint4)(cells[0], cells[1], cells[2], cells[3]);
        } else {
            *(__local uint2 *)to = (uint2)(cells[0] | cells[1] << 16, cells[2] | cells[3] << 16);
        }
    }
}

/* A work-item's cells for one h, as words. */
#define WORDS_M (ITEM_M * CELL_SIZE / 4)
#define WORDS_N (ITEM_N * CELL_SIZE / 4)
typedef struct { uint a[WORDS_M], b[WORDS_N]; } Terms;

EMU_INLINE void read_run(uint *words, __local const Cell *from, int cells) {
    if (cells * CELL_SIZE == 16) {
        uint4 run = *(__local const uint4 *)from;
        words[0] = run.x, words[1] = run.y, words[2] = run.z, words[3] = run.w;
    } else if (cells * CELL_SIZE == 8) {
        uint2 run = *(__local const uint2 *)from;
        words[0] = run.x, words[1] = run.y;
    } else {
        words[0] = *(__local const uint *)from;
    }
}

EMU_INLINE void read_terms(Terms *terms, __local const Cell *panel, int i, int j, int h) {
    __local const Cell *a = panel + PANEL_START(SIDE_A) + i + h * PITCH(SIDE_A);
    __local const Cell *b = panel + PANEL_START(SIDE_B) + j + h * PITCH(SIDE_B);
    UNROLLED for (int run = 0; run < ITEM_M / RUN_M; run++)
        read_run(terms->a + run * RUN_M * CELL_SIZE / 4, a + run * STEP_M, RUN_M);
    UNROLLED for (int run = 0; run < ITEM_N / SLICE_N; run++)
        read_run(terms->b + run * SLICE_N * CELL_SIZE / 4, b + run * STEP_N, SLICE_N);
}

#if CHAIN_F16 && PTX
/* Two registers hold a 2 x 2 block of sums: one diagonal each, the second from A's halves
 * exchanged. Broadcasting a half instead would leave one of the two f16 pipes idle. */
typedef uint Sums;
#define SUMS_M WORDS_M

EMU_INLINE Sums link_sums(Sums sums, const Terms *terms, int i, int j) {
    uint a = terms->a[i];
    if (j % 2) asm("prmt.b32 %0, %0, %0, 0x1032;" : "+r"(a));
    asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(sums) : "r"(a), "r"(terms->b[j / 2]));
    return sums;
}

EMU_INLINE float output_of(const Sums *sums, int e) {
    int i = e % ITEM_M, j = e / ITEM_M;
    return widen(TYPE_f16, sums[(j / 2 * 2 + (i + j) % 2) * SUMS_M + i / 2] >> j % 2 * 16);
}
#else
typedef Value Sums;
#define SUMS_M ITEM_M

EMU_INLINE Value term_of(const uint *words, int index) {
    return cell_value(CELL_SIZE == 4 ? words[index] : words[index / 2] >> index % 2 * 16 & 0xFFFFu);
}

EMU_INLINE Sums link_sums(Sums sum, const Terms *terms, int i, int j) {
    return link(sum, term_of(terms->a, i), term_of(terms->b, j));
}

EMU_INLINE float output_of(const Sums *sums, int e) { return sum_value(sums[e]); }
#endif

EMU_INLINE void multiply(Sums *sums, const Terms *terms) {
    TILE_LOOP for (int j = 0; j < ITEM_N; j++) {
        TILE_LOOP for (int step = 0; step < SUMS_M; step++) {
            /* To and fro, so that each instruction shares an operand with the one before. */
            int i = UNROLL_TILES && j % 2 ? SUMS_M - 1 - step : step;
            sums[j * SUMS_M + i] = link_sums(sums[j * SUMS_M + i], terms, i, j);
        }
    }
}

/* Multiply the terms in hand while those at h arrive. */
EMU_INLINE void advance(Sums *sums, Terms *terms, __local const Cell *panel, int i, int j, int h) {
    Terms next;
    read_terms(&next, panel, i, j, h);
    multiply(sums, terms);
    *terms = next;
}

/* The next panel is stored when the terms at this h are due. Measured on Hopper. */
#define STASH_AT (CELL_SIZE == 4 ? DEPTH - 2 : DEPTH)

__kernel FULL_GROUP void gemm(PARAMETERS) {
    __local uint4 storage[2 * PANEL_CELLS * CELL_SIZE / 16] __attribute__((aligned(128)));
    __local Cell *panels = (__local Cell *)storage;
    const Call call = THIS_CALL;
    int first_i = call.start_m + GROUP_M * TILE_M, first_j = call.start_n + GROUP_N * TILE_N;

    /* Pairs of lanes read the same A, which lets local memory serve both at once. */
    int pair = LESSER(LANES / LANES_M, 2);
    int i = THREAD_M * UNROLL_M + LANE / pair % LANES_M * RUN_M;
    int j = THREAD_N * UNROLL_N + (LANE % pair + LANE / (pair * LANES_M) * pair) * SLICE_N;

    Row rows_a[PASSES_ACROSS(SIDE_A)], rows_b[PASSES_ACROSS(SIDE_B)];
    uint4 pieces_a[PIECES(SIDE_A)], pieces_b[PIECES(SIDE_B)];
    Copier a = open_copier(&call, SIDE_A, first_i, rows_a);
    Copier b = open_copier(&call, SIDE_B, first_j, rows_b);
    int h = call.end_k - max(CEIL_DIV(call.end_k - call.start_k, DEPTH), 1) * DEPTH;
    fetch(&call, a, rows_a, SIDE_A, h, false, pieces_a);
    fetch(&call, b, rows_b, SIDE_B, h, false, pieces_b);

    Sums sums[SUMS_M * ITEM_N];
#if START
    TILE_LOOP for (int s = 0; s < ITEM_N / SLICE_N; s++) {
        Slice slice = {first_i + i, first_j + j + s * STEP_N, call.end_m, call.end_n};
        start_sums(&call, slice, sums + s * SLICE);
    }
#else
    TILE_LOOP for (int e = 0; e < SUMS_M * ITEM_N; e++) sums[e] = 0;
#endif

    stash(&call, a, rows_a, SIDE_A, h, false, pieces_a, panels);
    stash(&call, b, rows_b, SIDE_B, h, false, pieces_b, panels);
    h += DEPTH;
    if (h < call.end_k) {
        fetch(&call, a, rows_a, SIDE_A, h, true, pieces_a);
        fetch(&call, b, rows_b, SIDE_B, h, true, pieces_b);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    Terms terms;
    int current = 0;
    read_terms(&terms, panels, i, j, 0);
    ROLLED do {
        int other = PANEL_CELLS - current;
        TILE_LOOP for (int t = 1; t < STASH_AT; t++)
            advance(sums, &terms, panels + current, i, j, t);
        if (h < call.end_k) {
            stash(&call, a, rows_a, SIDE_A, h, true, pieces_a, panels + other);
            stash(&call, b, rows_b, SIDE_B, h, true, pieces_b, panels + other);
        }
        TILE_LOOP for (int t = STASH_AT; t < DEPTH; t++)
            advance(sums, &terms, panels + current, i, j, t);
        /* These loads serve the next trip. Any others a compiler would move down to their use. */
        h += DEPTH;
        if (h < call.end_k) {
            fetch(&call, a, rows_a, SIDE_A, h, true, pieces_a);
            fetch(&call, b, rows_b, SIDE_B, h, true, pieces_b);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        current = other;
        advance(sums, &terms, panels + current, i, j, 0);
    } while (h - DEPTH < call.end_k);

    Epilogue epilogue;
    open_epilogue(&epilogue, &call);
    TILE_LOOP for (int s = 0; s < ITEM_N / SLICE_N; s++) {
        Slice slice = {first_i + i, first_j + j + s * STEP_N, call.end_m, call.end_n};
        float x[SLICE];
        TILE_LOOP for (int e = 0; e < SLICE; e++) x[e] = output_of(sums, s * SLICE + e);
        finish(&epilogue, slice, x);
    }
}
