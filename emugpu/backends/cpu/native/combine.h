/* The combine step: scales a partial sum, and adds it to the running total. */

INLINE vec scale_at(emu_scale scale, vec of_row, ptrdiff_t lane) {
    return scale.by_row ? of_row : vec_load(scale.data + lane);
}

KERNEL void combine(const emu_combine *given) {
    const emu_combine args = *given;
    for (ptrdiff_t r = 0; r < args.partial.rows; r++) {
        vec of_row[2];
        UNROLL for (int s = 0; s < 2; s++) {
            const emu_scale scale = args.scales[s];
            of_row[s] = vec_broadcast(scale.by_row && scale.data ? scale.data[r] : 1.0f);
        }
        for (ptrdiff_t lane = 0; lane < args.partial.cols; lane += LANES) {
            const ptrdiff_t at = r * args.partial.pitch + lane;
            vec partial = vec_load(args.partial.data + at);
            if (args.from_s32) partial = vec_from_integers((ivec)partial);
            partial *= scale_at(args.scales[0], of_row[0], lane);
            vec last = scale_at(args.scales[1], of_row[1], lane);
            if (!args.sum) vec_store(args.partial.data + at, partial * last);
            else if (args.fused)
                vec_store(args.sum + at, madd_f32(partial, last, vec_load(args.sum + at)));
            else vec_store(args.sum + at, partial * last + vec_load(args.sum + at));
        }
    }
}

INLINE void add_words(emu_word *to, const emu_word *addend, ptrdiff_t count) {
    ptrdiff_t at = 0;
    for (; at + LANES <= count; at += LANES)
        vec_store(to + at, vec_load(to + at) + vec_load(addend + at));
    for (; at < count; at++) to[at] += addend[at];
}

KERNEL void add_slots(emu_word *slots, ptrdiff_t words, const emu_addition *adds, ptrdiff_t count) {
    for (const emu_addition *add = adds; add < adds + count; add++)
        add_words(slots + add->to * words, slots + add->addend * words, add->count * words);
}

KERNEL void add_along(const emu_block *given, const emu_addition *adds, ptrdiff_t count) {
    const emu_block sums = *given;
    for (ptrdiff_t index = 0; index < count; index++) {
        const emu_addition add = adds[index];
        emu_word *row = sums.data;
        for (ptrdiff_t r = 0; r < sums.rows; r++, row += sums.pitch)
            add_words(row + add.to, row + add.addend, add.count);
    }
}
