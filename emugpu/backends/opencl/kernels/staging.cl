/* Any operand, with its groups and its packing, and the whole of a Staging and of a Level. */

typedef struct {
    __global uchar *data;
    long offset, i_step, j_step;
    Group i_group, j_group;
    int type, packed;
} Table;

/* The call's batch entry. For a factor and its parameters, i is the row and j is h. */
EMU_INLINE Table open_table(const Call *call, int operand) {
    __global const Layout *layout = &call->numbers->layouts[operand];
    Table table = {
        call->buffers[operand], entry_offset(call, operand), layout->i_step, layout->j_step,
        layout->i_group, layout->j_group, TYPE_OF(operand), IS_PACKED(operand)};
    return table;
}

EMU_INLINE uint code_in(Table table, long place) {
    if (table.packed) return table.data[place >> 1] >> 4 * (place & 1) & 15;
    return load_bits(table.data + place, size_of(table.type));
}

EMU_INLINE long place_of(Table table, int i, int j) {
    return table.offset + group_of(table.i_group, i) * table.i_step
           + group_of(table.j_group, j) * table.j_step;
}

EMU_INLINE uint code_at(Table table, int i, int j) { return code_in(table, place_of(table, i, j)); }
EMU_INLINE float value_at(Table table, int i, int j) {
    return widen(table.type, code_at(table, i, j));
}

EMU_INLINE float rounded(int rounding, float x) {
    if (rounding == ROUND_f16) return widen(TYPE_f16, narrow(TYPE_f16, x));
    if (rounding == ROUND_bf16) return emu_round_bf16(x);
    return rounding == ROUND_tf32 ? emu_round_tf32(x) : x;
}

/* plans/arithmetic.py explains the fields. An operand number of 0 stands for none. */
typedef struct { int zero_point, scale, difference_rounding, scale_rounding, rounding; } Staging;

EMU_INLINE float dequantised(Staging staging, float x, float zero_point, float scale) {
    x = rounded(staging.difference_rounding, staging.zero_point ? x - zero_point : x);
    return rounded(staging.rounding, staging.scale ? x * scale : x);
}

typedef struct { Table values, zero_point, scale; Staging staging; int side; } Factor;

EMU_INLINE Factor open_factor(const Call *call, int side, Staging staging) {
    Factor factor = {
        open_table(call, side), open_table(call, staging.zero_point),
        open_table(call, staging.scale), staging, side};
    return factor;
}

EMU_INLINE float zero_point_at(const Factor *factor, int row, int h) {
    return factor->staging.zero_point ? value_at(factor->zero_point, row, h) : 0.0f;
}

EMU_INLINE float scale_at(const Factor *factor, int row, int h) {
    if (!factor->staging.scale) return 1.0f;
    return rounded(factor->staging.scale_rounding, value_at(factor->scale, row, h));
}

/* A term as it is stored. False if it lies in a window's padding. */
EMU_INLINE bool find_term(const Call *call, const Factor *factor, int index, int h, uint *code) {
    Table values = factor->values;
    long place = values.offset + index * values.i_step + h * values.j_step;
    if (IS_WINDOW(factor->side)) {
        View image = {values.data, values.i_step, 0};
        Row row = row_of(call, image, SIDE_B, index);
        if (!in_image(call, row, SIDE_B, h)) return false;
        place = values.offset + (row.data - values.data) + tap_of(call, h)->offset;
    }
    *code = code_in(values, place);
    return true;
}

/* A term as it reaches the multiplier. An integer is the bits of the float. */
EMU_INLINE float staged_term(
    const Call *call, const Factor *factor, bool integers, int row, int h
) {
    uint code;
    if (!find_term(call, factor, row, h, &code)) return 0.0f;
    int type = factor->values.type;
    if (integers) {
        Table points = factor->zero_point;
        uint point = factor->staging.zero_point ? integer(points.type, code_at(points, row, h)) : 0;
        return emu_float((uint)integer(type, code) - point);
    }
#if UNIT_exact_run
    return emu_with_scale(widen(type, code), scale_at(factor, row, h));
#else
    float point = zero_point_at(factor, row, h);
    return dequantised(factor->staging, widen(type, code), point, scale_at(factor, row, h));
#endif
}

/* plans/reduction.py explains the fields. `along` says of each scale whether it is indexed like
 * A, like B or like DST, and `onto` is the operand of the old dst, if the sum starts there. */
typedef struct {
    int type, part_type, stored_as, onto, fused, scales, scale[MAX_SCALES], along[MAX_SCALES];
    int empty; /* the bits of the sum before any part is added */
} Level;

EMU_INLINE float opened_onto(Level level, Table old, int i, int j) {
    uint code = code_at(old, i, j);
    float x = widen(old.type, code);
    if (level.type == TYPE_s32) return emu_float(old.type == TYPE_s32 ? code : emu_to_s32(x));
    return widen(level.type, narrow(level.type, x));
}

EMU_INLINE float level_scale(Table scale, int along, int i, int j, int h) {
    return value_at(scale, along == SIDE_B ? j : i, along == DST ? j : h);
}

EMU_INLINE bool stays_integer(Level level) {
    return level.part_type == TYPE_s32 && level.type == TYPE_s32 && !level.scales;
}

/* A part's sum as its scales take it. */
EMU_INLINE float part_value(Level level, float t) {
    return level.part_type == TYPE_s32 && !stays_integer(level) ? (float)as_int(t) : t;
}

/* x with a part added, of which every scale but a fused one has been applied. */
EMU_INLINE float joined(Level level, float x, float t, float fused_scale) {
    if (stays_integer(level)) return emu_float(emu_bits(x) + emu_bits(t));
    t = widen(level.stored_as, narrow(level.stored_as, t));
    if (level.type == TYPE_s32) return emu_float(emu_bits(x) + (uint)emu_to_s32(t * fused_scale));
    return widen(level.type, narrow(level.type, level.fused ? emu_fma(t, fused_scale, x) : x + t));
}
