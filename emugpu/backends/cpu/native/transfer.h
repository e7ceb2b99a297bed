/* Moving blocks between the user's memory and words. An isa_*.c file includes it. */

/* A last vector that would overhang is moved back, to overlap the one before it. */
INLINE ptrdiff_t vector_start(ptrdiff_t start, ptrdiff_t count) {
    return start + LANES <= count ? start : count - LANES;
}

INLINE void load_as(const emu_view view, const emu_block to, const int type, const int integers) {
    const ptrdiff_t size = emu_itemsize(type);
    const int vectors = !view.byteswapped && to.cols >= LANES;
    if (vectors && view.col == size) {
        for (ptrdiff_t r = 0; r < to.rows; r++)
            for (ptrdiff_t next = 0; next < to.cols; next += LANES) {
                ptrdiff_t c = vector_start(next, to.cols);
                vec words = vec_widen(view.data + r * view.row + c * size, type, integers);
                vec_store(to.data + r * to.pitch + c, words);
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
    } else {
        for (ptrdiff_t r = 0; r < to.rows; r++)
            for (ptrdiff_t c = 0; c < to.cols; c++) {
                const char *from = view.data + r * view.row + c * view.col;
                to.data[r * to.pitch + c] = widen(from, type, view.byteswapped, integers);
            }
    }
}

KERNEL void load(const emu_view *from, const emu_block *to, int as_integers) {
    switch (as_integers ? -from->type : from->type) {
    case -EMU_S32:
    case EMU_F32: load_as(*from, *to, EMU_F32, 0); break;
    case EMU_F16: load_as(*from, *to, EMU_F16, 0); break;
    case EMU_BF16: load_as(*from, *to, EMU_BF16, 0); break;
    case EMU_S32: load_as(*from, *to, EMU_S32, 0); break;
    case EMU_S8: load_as(*from, *to, EMU_S8, 0); break;
    case EMU_U8: load_as(*from, *to, EMU_U8, 0); break;
    case -EMU_S8: load_as(*from, *to, EMU_S8, 1); break;
    case -EMU_U8: load_as(*from, *to, EMU_U8, 1); break;
    }
}

INLINE void narrow(const emu_block x, const int type) {
    for (ptrdiff_t r = 0; r < x.rows; r++)
        for (ptrdiff_t c = 0; c < x.cols; c++) {
            float value = x.data[r * x.pitch + c];
            emu_u32 bits = type == EMU_F16    ? emu_to_f16(value)
                           : type == EMU_BF16 ? emu_to_bf16(value)
                           : type == EMU_S32  ? (emu_u32)emu_to_s32(value)
                           : type == EMU_S8   ? (emu_u32)emu_to_s8(value)
                                              : (emu_u32)emu_to_u8(value);
            x.data[r * x.pitch + c] = emu_float(bits);
        }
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
    switch (as_bits ? EMU_F32 : to->type) {
    case EMU_F16: narrow(*from, EMU_F16); break;
    case EMU_BF16: narrow(*from, EMU_BF16); break;
    case EMU_S32: narrow(*from, EMU_S32); break;
    case EMU_S8: narrow(*from, EMU_S8); break;
    case EMU_U8: narrow(*from, EMU_U8); break;
    }
    switch (emu_itemsize(to->type)) {
    case 1: write_block(*from, *to, 1); break;
    case 2: write_block(*from, *to, 2); break;
    default: write_block(*from, *to, 4);
    }
}

INLINE float pair(float low, float high) {
    return emu_float((emu_bits(low) & 0xFFFFu) | emu_bits(high) << 16);
}

KERNEL void pair_cols(const emu_block *from, emu_word *restrict to, ptrdiff_t pitch) {
    const emu_block x = *from;
    for (ptrdiff_t r = 0; r < x.rows; r++) {
        const emu_word *row = x.data + r * x.pitch;
        for (ptrdiff_t c = 0; c < x.cols / 2; c++)
            to[r * pitch + c] = pair(row[2 * c], row[2 * c + 1]);
        if (x.cols % 2) to[r * pitch + x.cols / 2] = pair(row[x.cols - 1], 0.0f);
    }
}

KERNEL void pair_rows(const emu_block *from, emu_word *restrict to, ptrdiff_t pitch) {
    const emu_block x = *from;
    for (ptrdiff_t r = 0; r < x.rows; r += 2) {
        const emu_word *row = x.data + r * x.pitch;
        emu_word *paired = to + r / 2 * pitch;
        if (r + 1 < x.rows)
            for (ptrdiff_t c = 0; c < x.cols; c++) paired[c] = pair(row[c], row[x.pitch + c]);
        else
            for (ptrdiff_t c = 0; c < x.cols; c++) paired[c] = pair(row[c], 0.0f);
    }
}
