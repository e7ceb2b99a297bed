/* Reading grouped and 4-bit operands, dequantizing A and B, and combining partial sums. */

typedef struct {
    __global uchar *data;
    long offset, i_step, j_step;
    Group i_group, j_group;
    int type, packed;
} Tensor;

/* The current batch entry of an operand. For A, B, their scales and their zero points, i is the row
 * and j is the k index. */
EMU_INLINE Tensor open_tensor(const Call *call, int operand) {
    __global const Layout *layout = &call->info->layouts[operand];
    Tensor tensor = {
        call->buffers[operand], entry_offset(call, operand), layout->i_step, layout->j_step,
        layout->i_group, layout->j_group, TYPE_OF(operand), IS_PACKED(operand)};
    return tensor;
}

EMU_INLINE uint load_raw(Tensor tensor, long offset) {
    if (tensor.packed) return tensor.data[offset >> 1] >> 4 * (offset & 1) & 15;
    return load_bits(tensor.data + offset, size_of(tensor.type));
}

EMU_INLINE long offset_of(Tensor tensor, int i, int j) {
    return tensor.offset + group_of(tensor.i_group, i) * tensor.i_step
           + group_of(tensor.j_group, j) * tensor.j_step;
}

EMU_INLINE uint raw_at(Tensor tensor, int i, int j) {
    return load_raw(tensor, offset_of(tensor, i, j));
}

EMU_INLINE float value_at(Tensor tensor, int i, int j) {
    return widen(tensor.type, raw_at(tensor, i, j));
}

EMU_INLINE float rounded(int rounding, float x) {
    if (rounding == ROUND_f16) return widen(TYPE_f16, narrow(TYPE_f16, x));
    if (rounding == ROUND_bf16) return emu_round_bf16(x);
    if (rounding == ROUND_tf32_away) return emu_round_tf32_away(x);
    return rounding == ROUND_tf32 ? emu_round_tf32(x) : x;
}

/* plans/arithmetic.py explains the fields. An operand number of 0 means that there is none. */
typedef struct { int zero_point, scale, difference_rounding, scale_rounding, rounding; } Staging;

EMU_INLINE float dequantized(Staging staging, float x, float zero_point, float scale) {
    x = rounded(staging.difference_rounding, staging.zero_point ? x - zero_point : x);
    return rounded(staging.rounding, staging.scale ? x * scale : x);
}

typedef struct { Tensor values, zero_point, scale; Staging staging; int side; } Input;

EMU_INLINE Input open_input(const Call *call, int side, Staging staging) {
    Input input = {
        open_tensor(call, side), open_tensor(call, staging.zero_point),
        open_tensor(call, staging.scale), staging, side};
    return input;
}

EMU_INLINE float zero_point_at(const Input *input, int row, int h) {
    return input->staging.zero_point ? value_at(input->zero_point, row, h) : 0.0f;
}

EMU_INLINE float scale_at(const Input *input, int row, int h) {
    if (!input->staging.scale) return 1.0f;
    return rounded(input->staging.scale_rounding, value_at(input->scale, row, h));
}

/* Reads an element's bits into `raw`. Returns false if it is in a convolution's padding. */
EMU_INLINE bool find_element(const Call *call, const Input *input, int index, int h, uint *raw) {
    Tensor values = input->values;
    long offset = values.offset + index * values.i_step + h * values.j_step;
    if (IS_WINDOW(input->side)) {
        View image = {values.data, values.i_step, 0};
        Row row = row_of(call, image, SIDE_B, index);
        if (!in_image(call, row, SIDE_B, h)) return false;
        offset = values.offset + (row.data - values.data) + tap_of(call, h)->offset;
    }
    *raw = load_raw(values, offset);
    return true;
}

/* An element as the multiplier takes it. An integer is returned as the bits of the float. */
EMU_INLINE float converted_element(
    const Call *call, const Input *input, bool integers, int row, int h
) {
    uint raw;
    if (!find_element(call, input, row, h, &raw)) return 0.0f;
    int type = input->values.type;
    if (integers) {
        Tensor points = input->zero_point;
        uint point = input->staging.zero_point ? integer(points.type, raw_at(points, row, h)) : 0;
        return emu_float((uint)integer(type, raw) - point);
    }
#if UNIT_exact_run
    return emu_with_scale(widen(type, raw), scale_at(input, row, h));
#else
    float point = zero_point_at(input, row, h);
    return dequantized(input->staging, widen(type, raw), point, scale_at(input, row, h));
#endif
}

/* plans/reduction.py explains the fields. `along` says whether each scale is indexed like A, B or
 * DST. `onto` is the operand from which the sum starts, the old dst or the bias, or else 0. */
typedef struct {
    int type, partial_type, stored_as, onto, fused, scales, scale[MAX_SCALES], along[MAX_SCALES];
    int initial; /* the bits of the sum before any partial sum is added */
    int beta;    /* the bits of the sum's factor in this addition */
} Level;

EMU_INLINE float initial_from_dst(Level level, Tensor old, int i, int j) {
    uint raw = raw_at(old, i, j);
    float x = widen(old.type, raw);
    if (level.type == TYPE_s32) return emu_float(old.type == TYPE_s32 ? raw : emu_to_s32(x));
    return widen(level.type, narrow(level.type, x));
}

EMU_INLINE float level_scale(Tensor scale, int along, int i, int j, int h) {
    return value_at(scale, along == SIDE_B ? j : i, along == DST ? j : h);
}

EMU_INLINE bool stays_integer(Level level) {
    return level.partial_type == TYPE_s32 && level.type == TYPE_s32 && !level.scales;
}

/* Converts an integer partial sum to f32, unless the level adds integers unscaled. */
EMU_INLINE float partial_value(Level level, float t) {
    return level.partial_type == TYPE_s32 && !stays_integer(level) ? (float)as_int(t) : t;
}

/* Adds the partial sum t to x. All of t's scales have been applied, except a fused one. */
EMU_INLINE float combined(Level level, float x, float t, float fused_scale) {
    if (stays_integer(level)) return emu_float(emu_bits(x) + emu_bits(t));
    t = widen(level.stored_as, narrow(level.stored_as, t));
    if (level.type == TYPE_s32) return emu_float(emu_bits(x) + (uint)emu_to_s32(t * fused_scale));
    if (as_float(level.beta) != 1.0f) return emu_fma(x, as_float(level.beta), t);
    return widen(level.type, narrow(level.type, level.fused ? emu_fma(t, fused_scale, x) : x + t));
}
