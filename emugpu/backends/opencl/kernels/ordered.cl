/* Runs any Arithmetic. Only the multiply-add instruction is compiled in: the types, the order of
 * summation and the epilogue are read from a table.
 *
 * `pack` writes both inputs as 32-bit words indexed [h][row]. `gemm` then interprets the program of
 * plans/reduction_program.py, for one micro-tile of ITEM_M x ITEM_N outputs at a time. */

/* `ordered_table.py` writes these structs. They refer to each other by word offsets in the
 * table. */
typedef struct { int op, form, operand; float alpha, beta; int alpha_from, alpha_times; } Step;
typedef struct { int kind, first, second; } Instruction;
typedef struct { int start[3], end[3], order, instructions, indices; } Region;
typedef struct { int start, stores_bits, regions, steps, first_step; } Block;
typedef struct { Staging stagings[2]; int unroll_m, unroll_n, lanes, m_first; } Header;

#define AT(type, offset) ((__global const type *)(table + (offset)))
#define ORDERED_PARAMETERS \
    __global uint *scratch, __global const int *restrict table, long4 desc_a, long4 desc_b, \
    int block_offset

/* A `desc` holds a packed input's start, pitch and batch stride (0 if it is broadcast), and then
 * the offset from its values to its exponents. All count words. */
EMU_INLINE Packed open_packed(const Call *call, __global uint *scratch, long4 desc, int row) {
    Packed packed = {scratch + desc.x + call->batch * desc.z + row, desc.y, desc.w};
    return packed;
}

/* A work-item packs PACK_K elements of one row. Index k and the rows past the end get zeros. */
__kernel void pack(PARAMETERS, ORDERED_PARAMETERS) {
    Call call = THIS_CALL;
    long panels = call.end_k / PACK_K + 1, panel = get_global_id(0);
    int side = panel < panels * desc_a.y ? SIDE_A : SIDE_B;
    long4 desc = A_OR_B(side, desc_a, desc_b);
    panel -= side * panels * desc_a.y;
    if (panel >= panels * desc.y || (call.batch && !desc.z)) return;

    int row = panel % desc.y, first = panel / desc.y * PACK_K;
    Input input = open_input(&call, side, AT(Header, 0)->stagings[side]);
    Packed packed = open_packed(&call, scratch, desc, row);
    ROLLED for (int h = first; h < min(first + PACK_K, call.end_k + 1); h++) {
        bool inside = h < call.end_k && row < A_OR_B(side, call.end_m, call.end_n);
        float x = inside ? converted_element(&call, &input, DOT_INTEGER, row, h) : 0.0f;
        store_element(packed, side, h, x);
    }
}

/* A micro-tile at (i, j). Only its outputs within the bounds belong to this work-item. */
typedef struct { int i, j, start_m, end_m, start_n, end_n; } MicroTile;

#define EACH_OUTPUT(tile) \
    ROLLED for (int j = max(tile.j, tile.start_n); j < min(tile.j + ITEM_N, tile.end_n); j++) \
    ROLLED for (int i = max(tile.i, tile.start_m); i < min(tile.i + ITEM_M, tile.end_m); i++)
#define OUTPUT(tile) ((j - tile.j) * ITEM_M + i - tile.i)

NOINLINE void init_sums(const Call *call, int operand, MicroTile tile, float *sums) {
    Tensor start = open_tensor(call, operand);
    EACH_OUTPUT(tile) {
        uint raw = raw_at(start, i, j);
        sums[OUTPUT(tile)] = DOT_INTEGER ? int_bits(start.type, raw) : widen(start.type, raw);
    }
}

NOINLINE void init_level(const Call *call, Level level, MicroTile tile, float *sums) {
    for (int e = 0; e < OUTPUTS; e++) sums[e] = as_float(level.initial);
    if (!level.onto) return;
    Tensor old = open_tensor(call, level.onto);
    EACH_OUTPUT(tile) sums[OUTPUT(tile)] = initial_from_dst(level, old, i, j);
}

NOINLINE void combine(
    const Call *call, Level level, int h, MicroTile tile, float *sums, float *partial
) {
    float fused[OUTPUTS];
    for (int e = 0; e < OUTPUTS; e++)
        partial[e] = partial_value(level, partial[e]), fused[e] = 1.0f;
    ROLLED for (int number = 0; number < level.scales && h < call->end_k; number++) {
        Tensor scale = open_tensor(call, level.scale[number]);
        float *to = level.fused && number == level.scales - 1 ? fused : partial;
        EACH_OUTPUT(tile) to[OUTPUT(tile)] *= level_scale(scale, level.along[number], i, j, h);
    }
    ROLLED for (int e = 0; e < OUTPUTS; e++)
        sums[e] = combined(level, sums[e], partial[e], fused[e]);
}

NOINLINE float apply_step(int op, float x, float y, float alpha, float beta) {
#define STEP_CASE(name) case NUMBER_##name: return name(x, y, alpha, beta);
    switch (op) { EMU_EACH_STEP(STEP_CASE) }
    return x;
}

EMU_INLINE float step_operand(const Call *call, Step step, Tensor operand, int i, int j) {
    __global const CallInfo *info = call->info;
    if (step.form == FORM_scalar) return step.alpha;
    if (step.form == FORM_widen) return value_at(operand, i, j);
    if (step.form == FORM_int_bits) return int_bits(operand.type, raw_at(operand, i, j));
    uint seed = step.form == FORM_keep ? info->seed : info->rounding_seed;
    uint random = random_at(seed, info->m, call->batch * (uint)info->n, i, j);
    if (step.form == FORM_random) return emu_float(random);
    bool kept = random > info->threshold;
    if (step.operand) operand.data[offset_of(operand, i, j)] = kept;
    return kept ? 1.0f : 0.0f;
}

NOINLINE float scalar_of(const Call *call, int operand) {
    int type = TYPE_OF(operand);
    long offset = call->info->layouts[operand].offset;
    return widen(type, load_bits(call->buffers[operand] + offset, size_of(type)));
}

NOINLINE void finish(
    const Call *call, Block block, __global const Step *steps, MicroTile tile, float *x
) {
    ROLLED for (int number = 0; number < block.steps; number++) {
        Step step = steps[number];
        if (step.alpha_from) step.alpha = scalar_of(call, step.alpha_from);
        if (step.alpha_times) step.alpha *= scalar_of(call, step.alpha_times);
        Tensor operand = open_tensor(call, step.operand);
        EACH_OUTPUT(tile) {
            float y = step_operand(call, step, operand, i, j);
            x[OUTPUT(tile)] = apply_step(step.op, x[OUTPUT(tile)], y, step.alpha, step.beta);
        }
    }
    Tensor dst = open_tensor(call, DST);
    EACH_OUTPUT(tile) {
        float value = x[OUTPUT(tile)];
        uint raw = block.stores_bits ? emu_bits(value) : narrow(dst.type, value);
        store_bits(dst.data + offset_of(dst, i, j), size_of(dst.type), raw);
    }
}

EMU_INLINE void compute_tile(
    const Call *call, __global const int *table, __global const Block *block,
    __global const Region *region, Packed a, Packed b, MicroTile tile
) {
    float stack[STACK_DEPTH][OUTPUTS];
    int top = -1;
    ROLLED for (int number = 0; number < region->instructions; number++) {
        Instruction next = AT(Instruction, region->order)[number];
        if (next.kind == KIND_init) {
            init_level(call, *AT(Level, next.first), tile, stack[++top]);
        } else if (next.kind == KIND_combine) {
            int h = call->start_k + next.second;
            top--;
            combine(call, *AT(Level, next.first), h, tile, stack[top], stack[top + 1]);
        } else {
            if (next.kind != KIND_accumulate_more) {
                top++;
                for (int e = 0; e < OUTPUTS; e++) stack[top][e] = 0.0f;
            }
            if (next.kind == KIND_accumulate_first && block->start)
                init_sums(call, block->start, tile, stack[top]);
            KRange range = {
                next.first, next.second, call->start_k, (int)call->info->k,
                region->indices != 0, table + region->indices};
            accumulate(stack[top], a, b, range);
        }
    }
    finish(call, *block, AT(Step, block->first_step), tile, stack[0]);
}

/* In a tiled launch, a thread's lanes share the micro-tiles of its tile. In a reference
 * implementation's launch `lanes` is 0, and all the work-items share those of the whole dst. */
#ifdef DPAS
__attribute__((intel_reqd_sub_group_size(DOT_LANES)))
#endif
__kernel void gemm(PARAMETERS, ORDERED_PARAMETERS) {
    Call call = THIS_CALL;
    Header header = *AT(Header, 0);
    __global const Block *block = AT(Block, block_offset);
    long start_m = call.start_m, start_n = call.start_n, end_m = call.end_m, end_n = call.end_n;
    long first = get_global_id(1) * get_global_size(0) + get_global_id(0);
    long stride = get_global_size(0) * get_global_size(1);
    long entries = get_global_size(2) == 1 ? info->batch : 1;
    if (header.lanes) {
        long along_0 = get_global_id(0) / header.lanes, along_1 = get_global_id(1);
        start_m += (header.m_first ? along_0 : along_1) * header.unroll_m;
        start_n += (header.m_first ? along_1 : along_0) * header.unroll_n;
        end_m = min(end_m, start_m + header.unroll_m);
        end_n = min(end_n, start_n + header.unroll_n);
        first = get_global_id(0) % header.lanes / DOT_LANES, stride = header.lanes / DOT_LANES;
        if (start_m >= end_m || start_n >= end_n) return;
    }

    int first_x = start_m / MICRO_M, across = CEIL_DIV(end_m, MICRO_M) - first_x;
    int first_y = start_n / ITEM_N, down = CEIL_DIV(end_n, ITEM_N) - first_y;
    ROLLED for (long number = first; number < entries * across * down; number += stride) {
        call.batch = get_group_id(2) + number / across / down;
        int i = (first_x + number % across) * MICRO_M;
        int j = (first_y + number / across % down) * ITEM_N;
        int own_i = i + get_local_id(0) % DOT_LANES * ITEM_M;
        Packed a = open_packed(&call, scratch, desc_a, own_i);
        Packed b = open_packed(&call, scratch, desc_b, j);
        ROLLED for (int index = 0; index < block->regions; index++) {
            __global const Region *region = (__global const Region *)(block + 1) + index;
            MicroTile tile = {
                own_i, j, max((int)start_m, region->start[2]), min((int)end_m, region->end[2]),
                max((int)start_n, region->start[1]), min((int)end_n, region->end[1])};
            if (call.batch >= region->start[0] && call.batch < region->end[0]
                && i < tile.end_m && i + MICRO_M > tile.start_m
                && j < tile.end_n && j + ITEM_N > tile.start_n)
                compute_tile(&call, table, block, region, a, b, tile);
        }
    }
}
