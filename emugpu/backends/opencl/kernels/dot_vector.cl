/* Accumulation with fused multiply-adds in f32 or f16, or with integer products. */

EMU_INLINE float madd(float sum, uint a, uint b) {
    if (DOT_INTEGER) return emu_float(emu_bits(sum) + a * b);
    if (DOT_HALF && WIDER_INPUTS) return emu_fma_to_f16(emu_float(a), emu_float(b), sum);
    if (DOT_HALF) return emu_fma_f16(emu_float(a), emu_float(b), sum);
    return emu_fma(emu_float(a), emu_float(b), sum);
}

EMU_INLINE void accumulate(float *acc, Packed a, Packed b, KRange range) {
    float sums[OUTPUTS];
    UNROLLED for (int e = 0; e < OUTPUTS; e++) sums[e] = acc[e];
    for (int position = range.begin; position < range.end; position++) {
        int h = k_index(range, position);
        uint elems_a[ITEM_M], elems_b[ITEM_N];
        read_rows(elems_a, a.data + h * a.pitch, ITEM_M);
        read_rows(elems_b, b.data + h * b.pitch, ITEM_N);
        UNROLLED for (int e = 0; e < OUTPUTS; e++)
            sums[e] = madd(sums[e], elems_a[e % ITEM_M], elems_b[e / ITEM_M]);
    }
    UNROLLED for (int e = 0; e < OUTPUTS; e++) acc[e] = sums[e];
}
