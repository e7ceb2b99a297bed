/* Elementwise kernels: the epilogue and conversion steps of numerics/, and dropout's random mask.
 * They are plain loops, which the compiler vectorises. */

#define STEP_LOOP(step)                                                          \
    case EMU_##step:                                                             \
        for (ptrdiff_t r = 0; r < rows; r++) {                                   \
            emu_word *restrict x_row = data + r * pitch;                         \
            const emu_word *restrict y_row = y + r * y_pitch;                    \
            for (ptrdiff_t c = 0; c < cols; c++)                                 \
                x_row[c] = step(x_row[c], y_row[c], alpha, beta);                \
        }                                                                        \
        break;

KERNEL void apply(int number, const emu_block *x, const emu_word *restrict y, ptrdiff_t y_pitch,
                  float alpha, float beta) {
    emu_word *data = x->data;
    const ptrdiff_t rows = x->rows, cols = x->cols, pitch = x->pitch;
    switch (number) { EMU_EACH_STEP(STEP_LOOP) }
}

KERNEL void random_bits(const emu_block *to, uint32_t first, uint32_t row, uint32_t col,
                        uint32_t seed) {
    const emu_block bits = *to;
    for (ptrdiff_t r = 0; r < bits.rows; r++) {
        uint32_t position = first + (uint32_t)r * row;
        for (ptrdiff_t c = 0; c < bits.cols; c++, position += col)
            bits.data[r * bits.pitch + c] = emu_float(emu_random(position, seed));
    }
}

KERNEL void dropout_mask(const emu_block *given, uint32_t threshold) {
    const emu_block bits = *given;
    EACH_WORD(bits, emu_bits(x) > threshold ? 1.0f : 0.0f)
}
