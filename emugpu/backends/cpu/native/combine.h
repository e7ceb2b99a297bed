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

/* Run additions to the same slots, whose sums stay in registers. */
INLINE void add_in_turn(emu_word *slots, ptrdiff_t words, const emu_addition *first,
                        const emu_addition *end) {
    emu_word *to = slots + first->to * words;
    const ptrdiff_t size = first->count * words;
    ptrdiff_t at = 0;
    for (; at + 4 * LANES <= size; at += 4 * LANES) {
        vec sums[4];
        UNROLL for (int v = 0; v < 4; v++) sums[v] = vec_load(to + at + v * LANES);
        for (const emu_addition *add = first; add < end; add++)
            UNROLL for (int v = 0; v < 4; v++)
                sums[v] += vec_load(slots + add->addend * words + at + v * LANES);
        UNROLL for (int v = 0; v < 4; v++) vec_store(to + at + v * LANES, sums[v]);
    }
    for (; at < size && first < end; first++)
        add_words(to + at, slots + first->addend * words + at, size - at);
}

KERNEL void add_slots(emu_word *slots, ptrdiff_t words, const emu_addition *adds, ptrdiff_t count) {
    for (const emu_addition *next = adds, *end = adds + count; adds < end; adds = next) {
        while (next < end && next->to == adds->to && next->count == adds->count) next++;
        add_in_turn(slots, words, adds, next);
    }
}

KERNEL void add_along(const emu_block *given, const emu_addition *adds, ptrdiff_t count) {
    const emu_block sums = *given;
    for (ptrdiff_t index = 0; index < count; index++) {
        const emu_addition add = adds[index];
        emu_word *row = sums.data;
        ptrdiff_t at = 0;
        for (; at + LANES <= add.count; at += LANES) {
            row = sums.data + at;
            for (ptrdiff_t r = 0; r < sums.rows; r++, row += sums.pitch)
                add_words(row + add.to, row + add.addend, LANES);
        }
        row = sums.data + at;
        for (ptrdiff_t r = 0; at < add.count && r < sums.rows; r++, row += sums.pitch)
            add_words(row + add.to, row + add.addend, add.count - at);
    }
}

INLINE void fold_within_vectors(emu_word *words, ptrdiff_t count, const int distance) {
    for (const emu_word *from = words, *end = words + count; from < end; from += 2 * LANES) {
        vec_store(words, vec_fold(vec_load(from), vec_load(from + LANES), distance));
        words += LANES;
    }
}

/* Several folds in one pass, if each has half the distance of the one before. */
INLINE void fold_vectors(emu_word *words, ptrdiff_t count, ptrdiff_t least, const int folds) {
    const int size = 1 << folds;
    const ptrdiff_t group = least * size;
    for (const emu_word *first = words, *end = words + count; first < end; first += group)
        for (const emu_word *from = first; from < first + least; from += LANES, words += LANES) {
            vec sums[8];
            UNROLL for (int e = 0; e < size; e++) sums[e] = vec_load(from + e * least);
            UNROLL for (int half = size / 2; half; half /= 2)
                UNROLL for (int e = 0; e < half; e++) sums[e] += sums[e + half];
            vec_store(words, sums[0]);
        }
}

KERNEL void fold(emu_word *words, ptrdiff_t count, const int32_t *distances, int folds,
                 ptrdiff_t width) {
    for (int done; folds; folds -= done, distances += done, count >>= done) {
        ptrdiff_t least = distances[0] * width;
        for (done = 1; done < 3 && done < folds && least > LANES; done++, least /= 2)
            if (2 * distances[done] != distances[done - 1]) break;
        UNROLL for (int distance = 1; distance < LANES; distance *= 2)
            if (least == distance) fold_within_vectors(words, count, distance);
        UNROLL for (int fused = 1; fused <= 3; fused++)
            if (least >= LANES && done == fused) fold_vectors(words, count, least, fused);
    }
}
