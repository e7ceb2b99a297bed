/* Chains of fused multiply-adds in f32 or f16, and of integer products. */

#define DOT_ATTRIBUTES

EMU_INLINE void store_term(Plane plane, int side, int h, float x) {
    plane.data[h * plane.pitch] = emu_bits(x);
}

EMU_INLINE float link(float sum, uint a, uint b) {
    if (DOT_INTEGER) return emu_float(emu_bits(sum) + a * b);
    if (DOT_HALF && WIDER_FACTORS) return emu_fma_to_f16(emu_float(a), emu_float(b), sum);
    if (DOT_HALF) return emu_fma_f16(emu_float(a), emu_float(b), sum);
    return emu_fma(emu_float(a), emu_float(b), sum);
}

EMU_INLINE void continue_chain(float *kept, Plane a, Plane b, Chain chain) {
    float sums[OUTPUTS];
    UNROLLED for (int e = 0; e < OUTPUTS; e++) sums[e] = kept[e];
    for (int position = chain.begin; position < chain.end; position++) {
        int h = term_at(chain, position);
        uint terms_a[ITEM_M], terms_b[ITEM_N];
        read_rows(terms_a, a.data + h * a.pitch, ITEM_M);
        read_rows(terms_b, b.data + h * b.pitch, ITEM_N);
        UNROLLED for (int e = 0; e < OUTPUTS; e++)
            sums[e] = link(sums[e], terms_a[e % ITEM_M], terms_b[e / ITEM_M]);
    }
    UNROLLED for (int e = 0; e < OUTPUTS; e++) kept[e] = sums[e];
}
