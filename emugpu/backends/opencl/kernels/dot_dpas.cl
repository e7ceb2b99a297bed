/* Chains of Intel's DPAS, by the instruction itself (cl_intel_subgroup_matrix_multiply_accumulate).
 *
 * A sub-group multiplies 8 rows of src by CELL_LANES rows of the weights, one for each lane.
 * A lane holds all the terms of its row of the weights, and its share of each row of src.
 */

#define DOT_ATTRIBUTES __attribute__((intel_reqd_sub_group_size(CELL_LANES)))

/* An instruction takes 8 words of each row. */
#define PER_WORD (DPAS_TERMS / 8)

EMU_INLINE void store_term(Plane plane, int side, int h, float x) {
    plane.data[h * plane.pitch] = DOT_INTEGER ? emu_bits(x) & 255 : narrow(DPAS_TYPE, x);
}

/* `count` terms of a row, from `position` on, the first in the lowest bits. */
EMU_INLINE uint gather(Plane plane, int row, Chain chain, int position, int count) {
    uint word = 0;
    UNROLLED for (int term = 0; term < count; term++) {
        uint code = plane.data[term_at(chain, position + term) * plane.pitch + row];
        word |= code << 32 / PER_WORD * term;
    }
    return word;
}

/* With tf32 a row has fewer terms than there are lanes, so half of them take every other row. */
EMU_INLINE uint8 share_of_src(Plane src, Chain chain, int position) {
    int lane = get_sub_group_local_id(), share = DPAS_TERMS / CELL_LANES;
    uint words[8];
    UNROLLED for (int e = 0; e < 8; e++) {
        words[e] = share ? gather(src, e, chain, position + lane * share, share)
                         : gather(src, e % 4 * 2 + lane / 8, chain, position + lane % 8, 1);
    }
    return vload8(0, words);
}

#if DPAS_TERMS == 8
#define AS_SRC(words) as_float4((words).lo)
#elif CELL_LANES == 8
#define AS_SRC(words) DPAS_AS_SRC(words)
#else
#define AS_SRC(words) DPAS_AS_SRC(convert_ushort8(words))
#endif

EMU_INLINE void continue_chain(float *kept, Plane a, Plane b, Chain chain) {
    float8 sums = vload8(0, kept);
    ROLLED for (int position = chain.begin; position < chain.end; position += DPAS_TERMS) {
        uint weights[8];
        UNROLLED for (int e = 0; e < 8; e++)
            weights[e] = gather(a, 0, chain, position + e * PER_WORD, PER_WORD);
        uint8 src = share_of_src(b, chain, position);
        sums =
            as_float8(DPAS(AS_SRC(src), DPAS_AS_WEIGHTS(vload8(0, weights)), DPAS_AS_SUMS(sums)));
    }
    vstore8(sums, 0, kept);
}
