/* Chains of a block-scaled matrix instruction, by its definition in numerics/block_scaled.h. */

#define DOT_ATTRIBUTES

EMU_INLINE void store_term(Plane plane, int side, int h, float x) {
    plane.data[h * plane.pitch] = emu_bits(x);
}

EMU_INLINE void continue_chain(float *kept, Plane a, Plane b, Chain chain) {
    emu_unit unit = UNIT_FIELDS;
    float src[UNIT_terms], weights[UNIT_terms];
    ROLLED for (int position = chain.begin; position < chain.end; position += UNIT_terms)
        ROLLED for (int e = 0; e < OUTPUTS; e++) {
            ROLLED for (int term = 0; term < UNIT_terms; term++) {
                int h = term_at(chain, position + term);
                weights[term] = emu_float(a.data[h * a.pitch + e % ITEM_M]);
                src[term] = emu_float(b.data[h * b.pitch + e / ITEM_M]);
            }
            kept[e] = emu_block_scaled_dot(unit, src, weights, kept[e]);
        }
}
