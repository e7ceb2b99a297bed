/* Loads blocks from the user's arrays into words, and stores them back, converting their types. */

/* A last vector that would overhang is moved back, to overlap the one before it. */
INLINE ptrdiff_t vector_start(ptrdiff_t start, ptrdiff_t count) {
    return start + LANES <= count ? start : count - LANES;
}

/* Gather at least a vector of narrow elements, so that they too are widened in vectors. */
INLINE void load_strided(const char *from, ptrdiff_t step, emu_word *to, ptrdiff_t count,
                         const int type, const int integers) {
    enum { MOST = 128 };
    const ptrdiff_t size = emu_itemsize(type);
    char gathered[2 * MOST];
    for (ptrdiff_t next = 0; next < count; next += MOST) {
        const ptrdiff_t first = vector_start(next, count);
        const ptrdiff_t taken = count - first < MOST ? count - first : MOST;
        _Pragma("GCC unroll 4") for (ptrdiff_t c = 0; c < taken; c++)
            memcpy(gathered + c * size, from + (first + c) * step, (size_t)size);
        for (ptrdiff_t c = 0; c < taken; c += LANES) {
            const ptrdiff_t at = vector_start(c, taken);
            vec_store(to + first + at, vec_widen(gathered + at * size, type, integers));
        }
    }
}

/* Load elements of one type. The cases are row-major, broadcast along rows, column-major, and any
 * other strides. */
INLINE void load_as(const emu_view view, const emu_block to, const int type, const int integers) {
    const ptrdiff_t size = emu_itemsize(type);
    const int vectors = !view.byteswapped && to.cols >= LANES;
    if (vectors && view.col == size) {
        const ptrdiff_t last = to.cols - LANES;
        for (ptrdiff_t r = 0; r < to.rows; r++) {
            const char *from = view.data + r * view.row;
            emu_word *row = to.data + r * to.pitch;
            for (ptrdiff_t c = 0; c < last; c += LANES)
                vec_store(row + c, vec_widen(from + c * size, type, integers));
            vec_store(row + last, vec_widen(from + last * size, type, integers));
        }
    } else if (view.col == 0) {
        for (ptrdiff_t r = 0; r < to.rows; r++) {
            float word = widen(view.data + r * view.row, type, view.byteswapped, integers);
            for (ptrdiff_t c = 0; c < to.cols; c++) to.data[r * to.pitch + c] = word;
        }
    } else if (vectors && view.row == size && to.rows >= LANES) {
        for (ptrdiff_t next_c = 0; next_c < to.cols; next_c += LANES)
            for (ptrdiff_t next_r = 0; next_r < to.rows; next_r += LANES) {
                ptrdiff_t c = vector_start(next_c, to.cols), r = vector_start(next_r, to.rows);
                const char *from = view.data + r * size + c * view.col;
                vec square[LANES];
                vec_widen_square(square, from, view.col, type, integers);
                UNROLL for (int l = 0; l < LANES; l++)
                    vec_store(to.data + (r + l) * to.pitch + c, square[l]);
            }
    } else if (vectors && size < 4) {
        for (ptrdiff_t r = 0; r < to.rows; r++)
            load_strided(view.data + r * view.row, view.col, to.data + r * to.pitch, to.cols, type,
                         integers);
    } else {
        for (ptrdiff_t r = 0; r < to.rows; r++)
            for (ptrdiff_t c = 0; c < to.cols; c++) {
                const char *from = view.data + r * view.row + c * view.col;
                to.data[r * to.pitch + c] = widen(from, type, view.byteswapped, integers);
            }
    }
}

/* x = expression, for each word x of a block. */
#define EACH_WORD(block, expression)                                      \
    for (ptrdiff_t r = 0; r < (block).rows; r++)                          \
        for (ptrdiff_t c = 0; c < (block).cols; c++) {                    \
            const float x = (block).data[r * (block).pitch + c];          \
            (block).data[r * (block).pitch + c] = (expression);           \
        }

#define WIDEN_TO_F32(name, bits) \
    case EMU_##name: EACH_WORD(raw, emu_from_##name(emu_bits(x))) break;
#define EXTEND_TO_S32(name, bits) \
    case EMU_##name: EACH_WORD(raw, emu_float((emu_u32)emu_int_##name(emu_bits(x)))) break;
#define NARROW_WORDS(name, bits) \
    case EMU_##name: EACH_WORD(words, emu_float((emu_u32)emu_to_##name(x))) break;

/* The commonest types are widened as they are loaded. For any other, the raw bits are loaded first
 * and then converted in place. */
KERNEL void load(const emu_view *from, const emu_block *to, int as_integers) {
    const int type = from->type;
    if (type == EMU_f32 || (type == EMU_s32 && as_integers)) return load_as(*from, *to, EMU_f32, 0);
    if (type == EMU_f16) return load_as(*from, *to, EMU_f16, 0);
    if (type == EMU_bf16) return load_as(*from, *to, EMU_bf16, 0);
    if (type == EMU_s8 && as_integers) return load_as(*from, *to, EMU_s8, 1);
    if (type == EMU_s8) return load_as(*from, *to, EMU_s8, 0);
    if (type == EMU_u8 && !as_integers) return load_as(*from, *to, EMU_u8, 0);

    const emu_block raw = *to;
    emu_view plain = *from;
    if (emu_itemsize(type) == 1) {
        load_as(plain, raw, EMU_u8, 1);
    } else {
        plain.type = emu_itemsize(type) == 2 ? EMU_bf16 : EMU_f32;
        load(&plain, to, 0);
        if (plain.type == EMU_bf16) EACH_WORD(raw, emu_float(emu_bits(x) >> 16))
    }
    if (!as_integers) switch (type) { EMU_EACH_TYPE(WIDEN_TO_F32) }
    else if (type != EMU_u8) switch (type) { EMU_EACH_INTEGER_TYPE(EXTEND_TO_S32) }
}

INLINE void write_at(const emu_block x, const emu_view to, ptrdiff_t r, ptrdiff_t c,
                     const ptrdiff_t col, const ptrdiff_t size, int byteswapped) {
    emu_u32 bits = emu_bits(x.data[r * x.pitch + c]);
    write_bits(to.data + r * to.row + c * col, bits, size, byteswapped);
}

INLINE void write_block(const emu_block x, const emu_view to, const ptrdiff_t size) {
    if (to.col == size && !to.byteswapped) {
        for (ptrdiff_t r = 0; r < x.rows; r++)
            for (ptrdiff_t c = 0; c < x.cols; c++) write_at(x, to, r, c, size, size, 0);
    } else if (x.rows == EMU_STRIP_ROWS && !to.byteswapped) {
        for (ptrdiff_t c = 0; c < x.cols; c++)
            UNROLL for (int r = 0; r < EMU_STRIP_ROWS; r++) write_at(x, to, r, c, to.col, size, 0);
    } else {
        for (ptrdiff_t r = 0; r < x.rows; r++)
            for (ptrdiff_t c = 0; c < x.cols; c++)
                write_at(x, to, r, c, to.col, size, to.byteswapped);
    }
}

KERNEL void store(const emu_block *from, const emu_view *to, int as_bits) {
    const emu_block words = *from;
    if (!as_bits && to->type != EMU_f32) switch (to->type) { EMU_EACH_TYPE(NARROW_WORDS) }
    switch (emu_itemsize(to->type)) {
    case 1: write_block(*from, *to, 1); break;
    case 2: write_block(*from, *to, 2); break;
    default: write_block(*from, *to, 4);
    }
}
