/* Accumulation with Intel's DPAS instruction (cl_intel_subgroup_matrix_multiply_accumulate).
 *
 * A sub-group multiplies 8 rows of src by DOT_LANES rows of the weights, one for each lane. A lane
 * holds all of its row of the weights, and its share of each row of src. */

/* An instruction takes 8 words of each row. */
#define PER_WORD (DPAS_K / 8)

EMU_INLINE void store_element(Packed packed, int side, int h, float x) {
    packed.data[h * packed.pitch] = DOT_INTEGER ? emu_bits(x) & 255 : narrow(DPAS_TYPE, x);
}

/* Packs `count` elements of a row into a word, with the one at `position` in the lowest bits. */
EMU_INLINE uint gather(Packed packed, int row, KRange range, int position, int count) {
    uint word = 0;
    UNROLLED for (int elem = 0; elem < count; elem++) {
        uint raw = packed.data[k_index(range, position + elem) * packed.pitch + row];
        word |= raw << 32 / PER_WORD * elem;
    }
    return word;
}

/* With tf32 a row has 8 elements for 16 lanes, so each half of the lanes takes alternate rows. */
EMU_INLINE uint8 share_of_src(Packed src, KRange range, int position) {
    int lane = get_sub_group_local_id(), share = DPAS_K / DOT_LANES;
    uint words[8];
    UNROLLED for (int e = 0; e < 8; e++) {
        words[e] = share ? gather(src, e, range, position + lane * share, share)
                         : gather(src, e % 4 * 2 + lane / 8, range, position + lane % 8, 1);
    }
    return vload8(0, words);
}

#if DPAS_K == 8
#define AS_SRC(words) as_float4((words).lo)
#elif DOT_LANES == 8
#define AS_SRC(words) DPAS_AS_SRC(words)
#else
#define AS_SRC(words) DPAS_AS_SRC(convert_ushort8(words))
#endif

EMU_INLINE void accumulate(float *acc, Packed a, Packed b, KRange range) {
    float8 sums = vload8(0, acc);
    ROLLED for (int position = range.begin; position < range.end; position += DPAS_K) {
        uint weights[8];
        UNROLLED for (int e = 0; e < 8; e++)
            weights[e] = gather(a, 0, range, position + e * PER_WORD, PER_WORD);
        uint8 src = share_of_src(b, range, position);
        sums =
            as_float8(DPAS(AS_SRC(src), DPAS_AS_WEIGHTS(vload8(0, weights)), DPAS_AS_SUMS(sums)));
    }
    vstore8(sums, 0, acc);
}
