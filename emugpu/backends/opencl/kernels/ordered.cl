/* Any Arithmetic. Only the Dot is compiled in: types, order and steps are read from a table.
 *
 * `stage` writes both factors as f32 or s32 in planes of [h][row], and `gemm` follows the
 * instructions of plans/reduction_program.py for one cell of ITEM_M x ITEM_N outputs at a time.
 */

/* `ordered.py` writes these. Each number that names a place counts words of the table. */
typedef struct { int op, form, operand; float alpha, beta; int alpha_from, alpha_times; } Step;
typedef struct { int kind, first, second; } Instruction;
typedef struct { int start[3], end[3], order, instructions, terms; } Region;
typedef struct { int start, stores_bits, regions, steps, first_step; } Block;
typedef struct { Staging stagings[2]; int unroll_m, unroll_n, lanes, m_first; } Header;

#define AT(type, place) ((__global const type *)(table + (place)))
#define ORDERED_PARAMETERS \
    __global uint *scratch, __global const int *restrict table, long4 place_a, long4 place_b, \
    int block_place

/* A `place` holds, in words, a factor's start, its pitch, the step to the next batch entry (0 if
 * all share one) and the step from its values to its exponents. */
EMU_INLINE Plane open_plane(const Call *call, __global uint *scratch, long4 place, int row) {
    Plane plane = {scratch + place.x + call->batch * place.z + row, place.y, place.w};
    return plane;
}

/* A work-item stages STAGED_TERMS terms of one row. Term k and the rows past the end are zero. */
__kernel void stage(PARAMETERS, ORDERED_PARAMETERS) {
    Call call = THIS_CALL;
    long pieces = call.end_k / STAGED_TERMS + 1, piece = get_global_id(0);
    int side = piece < pieces * place_a.y ? SIDE_A : SIDE_B;
    long4 place = EITHER(side, place_a, place_b);
    piece -= side * pieces * place_a.y;
    if (piece >= pieces * place.y || (call.batch && !place.z)) return;

    int row = piece % place.y, first = piece / place.y * STAGED_TERMS;
    Factor factor = open_factor(&call, side, AT(Header, 0)->stagings[side]);
    Plane plane = open_plane(&call, scratch, place, row);
    ROLLED for (int h = first; h < min(first + STAGED_TERMS, call.end_k + 1); h++) {
        bool inside = h < call.end_k && row < EITHER(side, call.end_m, call.end_n);
        float term = inside ? staged_term(&call, &factor, DOT_INTEGER, row, h) : 0.0f;
        store_term(plane, side, h, term);
    }
}

/* A cell's outputs may lie past dst's end, or in another work-item's tile. */
typedef struct { int i, j, start_m, end_m, start_n, end_n; } Cell;

#define EACH_OUTPUT(cell) \
    ROLLED for (int j = max(cell.j, cell.start_n); j < min(cell.j + ITEM_N, cell.end_n); j++) \
    ROLLED for (int i = max(cell.i, cell.start_m); i < min(cell.i + ITEM_M, cell.end_m); i++)
#define OUTPUT(cell) ((j - cell.j) * ITEM_M + i - cell.i)

APART void start_sums(const Call *call, int operand, Cell cell, float *sums) {
    Table start = open_table(call, operand);
    EACH_OUTPUT(cell) {
        uint code = code_at(start, i, j);
        sums[OUTPUT(cell)] = DOT_INTEGER ? carry(start.type, code) : widen(start.type, code);
    }
}

APART void open_level(const Call *call, Level level, Cell cell, float *sums) {
    for (int e = 0; e < OUTPUTS; e++) sums[e] = as_float(level.empty);
    if (!level.onto) return;
    Table old = open_table(call, level.onto);
    EACH_OUTPUT(cell) sums[OUTPUT(cell)] = opened_onto(level, old, i, j);
}

APART void join(const Call *call, Level level, int h, Cell cell, float *sums, float *part) {
    float fused[OUTPUTS];
    for (int e = 0; e < OUTPUTS; e++) part[e] = part_value(level, part[e]), fused[e] = 1.0f;
    ROLLED for (int number = 0; number < level.scales && h < call->end_k; number++) {
        Table scale = open_table(call, level.scale[number]);
        float *to = level.fused && number == level.scales - 1 ? fused : part;
        EACH_OUTPUT(cell) to[OUTPUT(cell)] *= level_scale(scale, level.along[number], i, j, h);
    }
    ROLLED for (int e = 0; e < OUTPUTS; e++) sums[e] = joined(level, sums[e], part[e], fused[e]);
}

APART float apply_step(int op, float x, float y, float alpha, float beta) {
#define STEP_CASE(name) case NUMBER_##name: return name(x, y, alpha, beta);
    switch (op) { EMU_EACH_STEP(STEP_CASE) }
    return x;
}

EMU_INLINE float step_operand(const Call *call, Step step, Table operand, int i, int j) {
    __global const Numbers *numbers = call->numbers;
    if (step.form == FORM_scalar) return step.alpha;
    if (step.form == FORM_widen) return value_at(operand, i, j);
    if (step.form == FORM_carry) return carry(operand.type, code_at(operand, i, j));
    uint seed = step.form == FORM_keep ? numbers->seed : numbers->rounding_seed;
    uint random = random_at(seed, numbers->m, call->batch * (uint)numbers->n, i, j);
    if (step.form == FORM_random) return emu_float(random);
    bool kept = random > numbers->threshold;
    if (step.operand) operand.data[place_of(operand, i, j)] = kept;
    return kept ? 1.0f : 0.0f;
}

APART void finish(const Call *call, Block block, __global const Step *steps, Cell cell, float *x) {
    ROLLED for (int number = 0; number < block.steps; number++) {
        Step step = steps[number];
        if (step.alpha_from) step.alpha = value_at(open_table(call, step.alpha_from), 0, 0);
        if (step.alpha_times) step.alpha *= value_at(open_table(call, step.alpha_times), 0, 0);
        Table operand = open_table(call, step.operand);
        EACH_OUTPUT(cell) {
            float y = step_operand(call, step, operand, i, j);
            x[OUTPUT(cell)] = apply_step(step.op, x[OUTPUT(cell)], y, step.alpha, step.beta);
        }
    }
    Table dst = open_table(call, DST);
    EACH_OUTPUT(cell) {
        float value = x[OUTPUT(cell)];
        uint code = block.stores_bits ? emu_bits(value) : narrow(dst.type, value);
        store_bits(dst.data + place_of(dst, i, j), size_of(dst.type), code);
    }
}

EMU_INLINE void compute_cell(
    const Call *call, __global const int *table, __global const Block *block,
    __global const Region *region, Plane a, Plane b, Cell cell
) {
    float stack[STACK_DEPTH][OUTPUTS];
    int top = -1;
    ROLLED for (int number = 0; number < region->instructions; number++) {
        Instruction next = AT(Instruction, region->order)[number];
        if (next.kind == KIND_open) {
            open_level(call, *AT(Level, next.first), cell, stack[++top]);
        } else if (next.kind == KIND_join) {
            int h = call->start_k + next.second;
            top--;
            join(call, *AT(Level, next.first), h, cell, stack[top], stack[top + 1]);
        } else {
            top++;
            for (int e = 0; e < OUTPUTS; e++) stack[top][e] = 0.0f;
            if (next.kind == KIND_first_chain && block->start)
                start_sums(call, block->start, cell, stack[top]);
            Chain chain = {
                next.first, next.second, call->start_k, (int)call->numbers->k,
                region->terms != 0, table + region->terms};
            continue_chain(stack[top], a, b, chain);
        }
    }
    finish(call, *block, AT(Step, block->first_step), cell, stack[0]);
}

/* In a tiled launch a thread's lanes share the cells of its tile. In the launch of a reference
 * implementation, which has no `lanes`, all work-items share those of all of dst. */
DOT_ATTRIBUTES __kernel void gemm(PARAMETERS, ORDERED_PARAMETERS) {
    Call call = THIS_CALL;
    Header header = *AT(Header, 0);
    __global const Block *block = AT(Block, block_place);
    long start_m = call.start_m, start_n = call.start_n, end_m = call.end_m, end_n = call.end_n;
    long first = get_global_id(1) * get_global_size(0) + get_global_id(0);
    long stride = get_global_size(0) * get_global_size(1);
    long entries = get_global_size(2) == 1 ? numbers->batch : 1;
    if (header.lanes) {
        long along_0 = get_global_id(0) / header.lanes, along_1 = get_global_id(1);
        start_m += (header.m_first ? along_0 : along_1) * header.unroll_m;
        start_n += (header.m_first ? along_1 : along_0) * header.unroll_n;
        end_m = min(end_m, start_m + header.unroll_m);
        end_n = min(end_n, start_n + header.unroll_n);
        first = get_global_id(0) % header.lanes / CELL_LANES, stride = header.lanes / CELL_LANES;
        if (start_m >= end_m || start_n >= end_n) return;
    }

    int first_x = start_m / CELL_M, across = CEIL_DIV(end_m, CELL_M) - first_x;
    int first_y = start_n / ITEM_N, down = CEIL_DIV(end_n, ITEM_N) - first_y;
    ROLLED for (long number = first; number < entries * across * down; number += stride) {
        call.batch = get_group_id(2) + number / across / down;
        int i = (first_x + number % across) * CELL_M;
        int j = (first_y + number / across % down) * ITEM_N;
        int own_i = i + get_local_id(0) % CELL_LANES * ITEM_M;
        Plane a = open_plane(&call, scratch, place_a, own_i);
        Plane b = open_plane(&call, scratch, place_b, j);
        ROLLED for (int index = 0; index < block->regions; index++) {
            __global const Region *region = (__global const Region *)(block + 1) + index;
            Cell cell = {
                own_i, j, max((int)start_m, region->start[2]), min((int)end_m, region->end[2]),
                max((int)start_n, region->start[1]), min((int)end_n, region->end[1])};
            if (call.batch >= region->start[0] && call.batch < region->end[0]
                && i < cell.end_m && i + CELL_M > cell.start_m
                && j < cell.end_n && j + ITEM_N > cell.start_n)
                compute_cell(&call, table, block, region, a, b, cell);
        }
    }
}
