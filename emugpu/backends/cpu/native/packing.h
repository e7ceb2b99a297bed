/* Several small integers in one word. An isa_*.c file includes it. */

INLINE float packed_word(const emu_word *first, ptrdiff_t apart, const int count) {
    emu_u32 word = 0;
    UNROLL for (int t = 0; t < count; t++)
        word |= (emu_bits(first[t * apart]) & ~0u >> (32 - 32 / count)) << t * (32 / count);
    return emu_float(word);
}

INLINE void pack_cols_by(const emu_block x, emu_word *restrict to, ptrdiff_t pitch,
                         const int count) {
    for (ptrdiff_t r = 0; r < x.rows; r++)
        for (ptrdiff_t c = 0; c < x.cols / count; c++)
            to[r * pitch + c] = packed_word(x.data + r * x.pitch + count * c, 1, count);
}

INLINE void pack_rows_by(const emu_block x, emu_word *restrict to, ptrdiff_t pitch,
                         const int count) {
    for (ptrdiff_t r = 0; r < x.rows / count; r++)
        for (ptrdiff_t c = 0; c < x.cols; c++)
            to[r * pitch + c] = packed_word(x.data + r * count * x.pitch + c, x.pitch, count);
}

KERNEL void pack_cols(const emu_block *from, emu_word *restrict to, ptrdiff_t pitch, int count) {
    if (count == 2) pack_cols_by(*from, to, pitch, 2);
    else pack_cols_by(*from, to, pitch, 4);
}

KERNEL void pack_rows(const emu_block *from, emu_word *restrict to, ptrdiff_t pitch, int count) {
    if (count == 2) pack_rows_by(*from, to, pitch, 2);
    else pack_rows_by(*from, to, pitch, 4);
}

KERNEL void unpack(const char *from, int odd, ptrdiff_t count, char *restrict to) {
    const uint8_t *bytes = (const uint8_t *)from;
    if (odd && count) *to++ = (char)(*bytes++ >> 4), count--;
    for (ptrdiff_t pair = 0; pair < count / 2; pair++) {
        to[2 * pair] = bytes[pair] & 15;
        to[2 * pair + 1] = (char)(bytes[pair] >> 4);
    }
    if (count % 2) to[count - 1] = bytes[count / 2] & 15;
}
