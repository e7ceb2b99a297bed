/* Reading and writing one element, at any alignment and in either byte order. */

INLINE emu_u32 read_bits(const char *from, const ptrdiff_t size, int byteswapped) {
    uint32_t four;
    uint16_t two;
    if (size == 1) return (unsigned char)*from;
    if (size == 2) return memcpy(&two, from, 2), byteswapped ? __builtin_bswap16(two) : two;
    return memcpy(&four, from, 4), byteswapped ? __builtin_bswap32(four) : four;
}

INLINE void write_bits(char *to, emu_u32 bits, const ptrdiff_t size, int byteswapped) {
    uint32_t four = byteswapped ? __builtin_bswap32(bits) : bits;
    uint16_t two = byteswapped ? __builtin_bswap16((uint16_t)bits) : (uint16_t)bits;
    if (size == 1) *to = (char)bits;
    else if (size == 2) memcpy(to, &two, 2);
    else memcpy(to, &four, 4);
}

/* Read an f32, f16, bf16, s8 or u8 element as an f32 word, or as an s32 word if `as_integers`. */
INLINE float widen(const char *from, const int type, int byteswapped, const int as_integers) {
    emu_u32 bits = read_bits(from, emu_itemsize(type), byteswapped);
    if (type == EMU_f32) return emu_float(bits);
    if (type == EMU_f16) return emu_from_f16(bits);
    if (type == EMU_bf16) return emu_from_bf16(bits);
    emu_s32 integer = type == EMU_s8 ? (int8_t)bits : (emu_s32)bits;
    return as_integers ? emu_float((emu_u32)integer) : (float)integer;
}
