/* The loads and stores of row_kernels.h, over the vectors of one instruction set. */

INLINE void widen_as(const int type, const emu_view from, const emu_block to) {
    for (ptrdiff_t r = 0; r < to.rows; r++) {
        const char *line = from.data + r * from.row;
        emu_word *words = to.data + r * to.pitch;
        const ptrdiff_t last = to.cols - LANES;
        _Pragma("GCC unroll 4") for (ptrdiff_t i = 0; i < last; i += LANES)
            vec_store(words + i, vec_widen(line + 2 * i, type, 0));
        vec_store(words + last, vec_widen(line + 2 * last, type, 0));
    }
}

KERNEL void load_halves(const emu_view *from, const emu_block *to) {
    if (from->type == EMU_f16) widen_as(EMU_f16, *from, *to);
    else widen_as(EMU_bf16, *from, *to);
}

typedef uint16_t half_vec __attribute__((vector_size(2 * LANES)));

INLINE half_vec to_f16(vec x) {
#ifdef MM /* x86 has an instruction, which keeps a NaN's leading bits. */
    return (half_vec)MM(cvtps_ph)(x, _MM_FROUND_TO_NEAREST_INT);
#else
    half_vec halves = {0};
    for (int l = 0; l < LANES; l++) halves[l] = x[l] == x[l] ? emu_to_f16(x[l]) : 0x7FFF;
    return halves;
#endif
}

/* Write a vector's elements, or only its first. */
INLINE void write_rounded(const int type, char *to, vec x, const int whole) {
    const vec nan = (vec)((ivec){0} + INT32_MAX);
    const ivec is_number = x == x;
    if (type == EMU_f32) return write_words((emu_word *)to, blend(is_number, x, nan), whole);
    const uvec raised = (uvec)x + 0x7FFFu + ((uvec)x >> 16 & 1u);
    const half_vec halves =
        type == EMU_f16
            ? to_f16(blend(is_number, x, nan))
            : __builtin_convertvector((uvec)blend(is_number, (vec)raised, nan) >> 16, half_vec);
    memcpy(to, &halves, whole ? sizeof halves : 2);
}

INLINE void store_as(const int type, const emu_block from, const emu_view to) {
    const ptrdiff_t size = emu_itemsize(type);
    for (ptrdiff_t r = 0; r < from.rows; r++) {
        const emu_word *line = from.data + r * from.pitch;
        char *address = to.data + r * to.row;
        ptrdiff_t i = 0;
        for (; to.col == size && i + LANES <= from.cols; i += LANES)
            write_rounded(type, address + i * size, vec_load(line + i), 1);
        for (; i + LANES <= from.cols; i += LANES) {
            char rounded[sizeof(vec)];
            write_rounded(type, rounded, vec_load(line + i), 1);
            UNROLL for (int l = 0; l < LANES; l++)
                memcpy(address + (i + l) * to.col, rounded + l * size, size);
        }
        for (; i < from.cols; i++)
            write_rounded(type, address + i * to.col, read_words(line + i, 0), 0);
    }
}

KERNEL void store(const emu_block *from, const emu_view *to) {
    if (to->type == EMU_f32) store_as(EMU_f32, *from, *to);
    else if (to->type == EMU_f16) store_as(EMU_f16, *from, *to);
    else store_as(EMU_bf16, *from, *to);
}

INLINE vec scaled(const int divides, vec x, vec shift, vec scale, vec weight, vec bias) {
    if (divides) return madd_f32((x - shift) / scale, weight, bias);
    return madd_f32((x - shift) * scale, weight, bias);
}

INLINE void store_scaled_as(const int type, const int divides, emu_scaled line, char *to) {
    const ptrdiff_t size = emu_itemsize(type);
    const vec shift = vec_broadcast(line.shift), scale = vec_broadcast(line.scale);
    emu_word one_weight[LANES], one_bias[LANES];
    vec_store(one_weight, vec_broadcast(*line.weight));
    vec_store(one_bias, vec_broadcast(*line.bias));
    const emu_word *weight = line.weight_step ? line.weight : one_weight;
    const emu_word *bias = line.bias_step ? line.bias : one_bias;
    ptrdiff_t i = 0;
    UNROLL for (int whole = 1; whole >= 0; whole--)
        for (const int step = whole ? LANES : 1; i + step <= line.count; i += step) {
            const vec y = scaled(divides, read_words(line.x + i, whole), shift, scale,
                                 read_words(weight, whole), read_words(bias, whole));
            write_rounded(type, to + i * size, y, whole);
            weight += step * line.weight_step, bias += step * line.bias_step;
        }
}

INLINE void store_scaled_to(const int type, const emu_scaled *line, char *to) {
    if (line->divides) store_scaled_as(type, 1, *line, to);
    else store_scaled_as(type, 0, *line, to);
}

KERNEL void store_scaled(const emu_scaled *line, char *to, int type) {
    if (type == EMU_f32) store_scaled_to(EMU_f32, line, to);
    else if (type == EMU_f16) store_scaled_to(EMU_f16, line, to);
    else store_scaled_to(EMU_bf16, line, to);
}
