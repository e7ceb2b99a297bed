/* A and B are double-buffered in local memory, in k panels of DEPTH elements.
 *
 * While one panel is multiplied, the next is loaded from global memory into registers. If DEPTH
 * does not divide k, the partial panel comes first, so that the main loop has no bounds checks. A
 * work-item computes ITEM_M x ITEM_N outputs. */

/* A panel is [h][row]. The 16 extra bytes spread a transposing store over the banks. */
#define PITCH(side) (TILE(side) + 16 / PACKET_SIZE)
#define PANEL_SIZE (DEPTH * (PITCH(SIDE_A) + PITCH(SIDE_B)))
#define PANEL_START(side) A_OR_B(side, 0, DEPTH * PITCH(SIDE_A))

/* Work-items copy a panel with coalesced loads of one or four elements. Along k they keep to a
 * strip, whose width trades cache lines against bank conflicts. */
#define STRIP_K MIN_OF(PACKET_SIZE == 4 ? 16 : 8, DEPTH)
#define WIDTH(side) (A_OR_B(side, A_VEC4, B_VEC4) ? 4 : 1)
#define LOAD_ROWS(side) (ALONG_K(side) ? 1 : WIDTH(side))
#define LOAD_DEPTH(side) (ALONG_K(side) ? WIDTH(side) : 1)
#define STRIP(side) (ALONG_K(side) ? MIN_OF(STRIP_K / WIDTH(side), ITEMS) : 1)
#define ITEMS_ACROSS(side) MIN_OF(TILE(side) / LOAD_ROWS(side), ITEMS / STRIP(side))
#define PASS_ROWS(side) (ITEMS_ACROSS(side) * LOAD_ROWS(side))
#define PASS_DEPTH(side) (ITEMS / ITEMS_ACROSS(side) * LOAD_DEPTH(side))
#define PASSES_ACROSS(side) (TILE(side) / PASS_ROWS(side))
#define PASSES_DOWN(side) CEIL_DIV(DEPTH, PASS_DEPTH(side))
#define LOADS(side) (PASSES_ACROSS(side) * PASSES_DOWN(side))

/* `row` and `h` are the position in the panel of a work-item's first load. */
typedef struct { Input input; int row, h; } Copier;

EMU_INLINE Copier open_copier(const Call *call, int side, int first_row, Row *rows) {
    uint item = THIS_ITEM, strip = STRIP(side), across = ITEMS_ACROSS(side);
    Copier copier;
    copier.input = open_input(call, side);
    copier.input.end -= LOAD_ROWS(side) - 1;
    copier.row = item / strip % across * LOAD_ROWS(side);
    copier.h = (item % strip + item / (strip * across) * strip) * LOAD_DEPTH(side);
    TILE_LOOP for (int x = 0; x < PASSES_ACROSS(side); x++)
        rows[x] = open_row(call, copier.input, side, first_row + copier.row + x * PASS_ROWS(side));
    return copier;
}

EMU_INLINE bool has_loads(Copier copier, int side) {
    return PASS_DEPTH(side) <= DEPTH || copier.h < DEPTH;
}

/* Loads a work-item's share of the panel that begins at `panel_h` into registers. */
EMU_INLINE void fetch(
    const Call *call, Copier copier, const Row *rows, int side, int panel_h, bool whole,
    uint4 *loads
) {
    if (!has_loads(copier, side)) return;
    long h_step = copier.input.values.j_step, first = (panel_h + copier.h) * h_step;
    TILE_LOOP for (int p = 0; p < LOADS(side); p++) {
        Row row = rows[p / PASSES_DOWN(side)];
        int down = p % PASSES_DOWN(side) * PASS_DEPTH(side), h = panel_h + copier.h + down;
        __global const uchar *at = row.data + first + down * h_step;
        if (!whole && h < call->start_k) continue;
        if (WIDTH(side) == 4) loads[p] = load_vec4(at, ELEMENT_SIZE(side));
        else if (IS_WINDOW(side)) loads[p].x = load_element(call, copier.input, row, side, h);
        else loads[p].x = load_bits(at, ELEMENT_SIZE(side));
    }
}

/* Converts what `fetch` loaded, and stores it in the panel. */
EMU_INLINE void store_panel(
    const Call *call, Copier copier, const Row *rows, int side, int panel_h, bool whole,
    const uint4 *loads, __local Packet *panel
) {
    if (!has_loads(copier, side)) return;
    panel += PANEL_START(side) + copier.h * PITCH(side) + copier.row;
    TILE_LOOP for (int p = 0; p < LOADS(side); p++) {
        int x = p / PASSES_DOWN(side), down = p % PASSES_DOWN(side) * PASS_DEPTH(side);
        int h = panel_h + copier.h + down;
        uint packets[4];
        UNROLLED for (int q = 0; q < WIDTH(side); q++) {
            uint bits =
                WIDTH(side) == 4 ? vec4_element(loads[p], q, ELEMENT_SIZE(side)) : loads[p].x;
            int deeper = ALONG_K(side) ? q : 0;
            packets[q] = PADDING(side);
            if (whole || h >= call->start_k)
                packets[q] =
                    to_packet(call, copier.input, rows[x], q - deeper, side, h + deeper, bits);
        }
        __local Packet *to = panel + down * PITCH(side) + x * PASS_ROWS(side);
        if (LOAD_ROWS(side) == 1) {
            UNROLLED for (int q = 0; q < WIDTH(side); q++) to[q * PITCH(side)] = packets[q];
        } else if (PACKET_SIZE == 4) {
            *(__local uint4 *)to = (uint4)(packets[0], packets[1], packets[2], packets[3]);
        } else {
            *(__local uint2 *)to =
                (uint2)(packets[0] | packets[1] << 16, packets[2] | packets[3] << 16);
        }
    }
}

/* A work-item's elements of A and B for one k index, as 32-bit words. */
#define WORDS_M (ITEM_M * PACKET_SIZE / 4)
#define WORDS_N (ITEM_N * PACKET_SIZE / 4)
typedef struct { uint a[WORDS_M], b[WORDS_N]; } Fragments;

EMU_INLINE void read_run(uint *words, __local const Packet *from, int packets) {
    if (packets * PACKET_SIZE == 16) {
        uint4 run = *(__local const uint4 *)from;
        words[0] = run.x, words[1] = run.y, words[2] = run.z, words[3] = run.w;
    } else if (packets * PACKET_SIZE == 8) {
        uint2 run = *(__local const uint2 *)from;
        words[0] = run.x, words[1] = run.y;
    } else {
        words[0] = *(__local const uint *)from;
    }
}

EMU_INLINE void read_frags(Fragments *frags, __local const Packet *panel, int i, int j, int h) {
    __local const Packet *a = panel + PANEL_START(SIDE_A) + i + h * PITCH(SIDE_A);
    __local const Packet *b = panel + PANEL_START(SIDE_B) + j + h * PITCH(SIDE_B);
    UNROLLED for (int run = 0; run < ITEM_M / RUN_M; run++)
        read_run(frags->a + run * RUN_M * PACKET_SIZE / 4, a + run * STEP_M, RUN_M);
    UNROLLED for (int run = 0; run < ITEM_N / SLICE_N; run++)
        read_run(frags->b + run * SLICE_N * PACKET_SIZE / 4, b + run * STEP_N, SLICE_N);
}

#if ACC_F16 && PTX
/* Two registers hold a 2 x 2 block of sums: one diagonal each, the second from A's halves
 * exchanged. Broadcasting a half instead would leave one of the two f16 pipes idle. */
typedef uint Sums;
#define SUMS_M WORDS_M

EMU_INLINE Sums madd_sums(Sums sums, const Fragments *frags, int i, int j) {
    uint a = frags->a[i];
    if (j % 2) asm("prmt.b32 %0, %0, %0, 0x1032;" : "+r"(a));
    asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(sums) : "r"(a), "r"(frags->b[j / 2]));
    return sums;
}

EMU_INLINE float output_of(const Sums *sums, int e) {
    int i = e % ITEM_M, j = e / ITEM_M;
    return widen(TYPE_f16, sums[(j / 2 * 2 + (i + j) % 2) * SUMS_M + i / 2] >> j % 2 * 16);
}
#else
typedef Value Sums;
#define SUMS_M ITEM_M

EMU_INLINE Value element_of(const uint *words, int index) {
    return unpack(PACKET_SIZE == 4 ? words[index] : words[index / 2] >> index % 2 * 16 & 0xFFFFu);
}

EMU_INLINE Sums madd_sums(Sums sum, const Fragments *frags, int i, int j) {
    return madd(sum, element_of(frags->a, i), element_of(frags->b, j));
}

EMU_INLINE float output_of(const Sums *sums, int e) { return sum_value(sums[e]); }
#endif

EMU_INLINE void multiply(Sums *sums, const Fragments *frags) {
    TILE_LOOP for (int j = 0; j < ITEM_N; j++) {
        TILE_LOOP for (int step = 0; step < SUMS_M; step++) {
            /* Serpentine order, so that each instruction reuses an operand of the one before. */
            int i = UNROLL_TILES && j % 2 ? SUMS_M - 1 - step : step;
            sums[j * SUMS_M + i] = madd_sums(sums[j * SUMS_M + i], frags, i, j);
        }
    }
}

/* Multiplies the fragments that are in registers, while those at h are read. */
EMU_INLINE void advance(
    Sums *sums, Fragments *frags, __local const Packet *panel, int i, int j, int h
) {
    Fragments next;
    read_frags(&next, panel, i, j, h);
    multiply(sums, frags);
    *frags = next;
}

/* The next panel is stored at this k index of the current one. Tuned on Hopper. */
#define STORE_AT (PACKET_SIZE == 4 ? DEPTH - 2 : DEPTH)

__kernel FULL_GROUP void gemm(PARAMETERS) {
    __local uint4 storage[2 * PANEL_SIZE * PACKET_SIZE / 16] __attribute__((aligned(128)));
    __local Packet *panels = (__local Packet *)storage;
    const Call call = THIS_CALL;
    int first_i = call.start_m + GROUP_M * TILE_M, first_j = call.start_n + GROUP_N * TILE_N;

    /* Pairs of lanes read the same A, which lets local memory serve both at once. */
    int pair = MIN_OF(LANES / LANES_M, 2);
    int i = THREAD_M * UNROLL_M + LANE / pair % LANES_M * RUN_M;
    int j = THREAD_N * UNROLL_N + (LANE % pair + LANE / (pair * LANES_M) * pair) * SLICE_N;

    Row rows_a[PASSES_ACROSS(SIDE_A)], rows_b[PASSES_ACROSS(SIDE_B)];
    uint4 pieces_a[LOADS(SIDE_A)], pieces_b[LOADS(SIDE_B)];
    Copier a = open_copier(&call, SIDE_A, first_i, rows_a);
    Copier b = open_copier(&call, SIDE_B, first_j, rows_b);
    int h = call.end_k - max(CEIL_DIV(call.end_k - call.start_k, DEPTH), 1) * DEPTH;
    fetch(&call, a, rows_a, SIDE_A, h, false, pieces_a);
    fetch(&call, b, rows_b, SIDE_B, h, false, pieces_b);

    Sums sums[SUMS_M * ITEM_N];
#if START
    TILE_LOOP for (int s = 0; s < ITEM_N / SLICE_N; s++) {
        Slice slice = {first_i + i, first_j + j + s * STEP_N, call.end_m, call.end_n};
        init_sums(&call, slice, sums + s * SLICE);
    }
#else
    TILE_LOOP for (int e = 0; e < SUMS_M * ITEM_N; e++) sums[e] = 0;
#endif

    store_panel(&call, a, rows_a, SIDE_A, h, false, pieces_a, panels);
    store_panel(&call, b, rows_b, SIDE_B, h, false, pieces_b, panels);
    h += DEPTH;
    if (h < call.end_k) {
        fetch(&call, a, rows_a, SIDE_A, h, true, pieces_a);
        fetch(&call, b, rows_b, SIDE_B, h, true, pieces_b);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    Fragments frags;
    int current = 0;
    read_frags(&frags, panels, i, j, 0);
    ROLLED do {
        int other = PANEL_SIZE - current;
        TILE_LOOP for (int t = 1; t < STORE_AT; t++)
            advance(sums, &frags, panels + current, i, j, t);
        if (h < call.end_k) {
            store_panel(&call, a, rows_a, SIDE_A, h, true, pieces_a, panels + other);
            store_panel(&call, b, rows_b, SIDE_B, h, true, pieces_b, panels + other);
        }
        TILE_LOOP for (int t = STORE_AT; t < DEPTH; t++)
            advance(sums, &frags, panels + current, i, j, t);
        /* These loads are for the next iteration, so the compiler cannot delay them to their
         * use. */
        h += DEPTH;
        if (h < call.end_k) {
            fetch(&call, a, rows_a, SIDE_A, h, true, pieces_a);
            fetch(&call, b, rows_b, SIDE_B, h, true, pieces_b);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        current = other;
        advance(sums, &frags, panels + current, i, j, 0);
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
