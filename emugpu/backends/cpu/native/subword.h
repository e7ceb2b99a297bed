/* Converts between one integer per word or byte and several: s16x2, s8x4, and nibbles. */

/* The low bits of `count` words, `stride` apart, side by side in one word. */
INLINE float merged_word(const emu_word *first, ptrdiff_t stride, const int count) {
    emu_u32 word = 0;
    UNROLL for (int t = 0; t < count; t++)
        word |= (emu_bits(first[t * stride]) & ~0u >> (32 - 32 / count)) << t * (32 / count);
    return emu_float(word);
}

INLINE void merge_cols_by(const emu_block x, emu_word *restrict to, ptrdiff_t pitch,
                          const int count) {
    for (ptrdiff_t r = 0; r < x.rows; r++)
        for (ptrdiff_t c = 0; c < x.cols / count; c++)
            to[r * pitch + c] = merged_word(x.data + r * x.pitch + count * c, 1, count);
}

INLINE void merge_rows_by(const emu_block x, emu_word *restrict to, ptrdiff_t pitch,
                          const int count) {
    for (ptrdiff_t r = 0; r < x.rows / count; r++)
        for (ptrdiff_t c = 0; c < x.cols; c++)
            to[r * pitch + c] = merged_word(x.data + r * count * x.pitch + c, x.pitch, count);
}

KERNEL void merge_cols(const emu_block *from, emu_word *restrict to, ptrdiff_t pitch, int count) {
    if (count == 2) merge_cols_by(*from, to, pitch, 2);
    else merge_cols_by(*from, to, pitch, 4);
}

KERNEL void merge_rows(const emu_block *from, emu_word *restrict to, ptrdiff_t pitch, int count) {
    if (count == 2) merge_rows_by(*from, to, pitch, 2);
    else merge_rows_by(*from, to, pitch, 4);
}

KERNEL void split_nibbles(const char *from, int odd, ptrdiff_t count, char *restrict to) {
    const uint8_t *bytes = (const uint8_t *)from;
    if (odd && count) *to++ = (char)(*bytes++ >> 4), count--;
    for (ptrdiff_t pair = 0; pair < count / 2; pair++) {
        to[2 * pair] = bytes[pair] & 15;
        to[2 * pair + 1] = (char)(bytes[pair] >> 4);
    }
    if (count % 2) to[count - 1] = bytes[count / 2] & 15;
}
