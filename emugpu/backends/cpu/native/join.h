/* Adding a part's sums to the sums before it. An isa_*.c file includes it. */

INLINE vec scale_at(emu_scale scale, vec of_row, ptrdiff_t lane) {
    return scale.by_row ? of_row : vec_load(scale.data + lane);
}

KERNEL void join(const emu_join *given) {
    const emu_join all = *given;
    for (ptrdiff_t r = 0; r < all.part.rows; r++) {
        vec of_row[2];
        UNROLL for (int s = 0; s < 2; s++) {
            const emu_scale scale = all.scales[s];
            of_row[s] = vec_broadcast(scale.by_row && scale.data ? scale.data[r] : 1.0f);
        }
        for (ptrdiff_t lane = 0; lane < all.part.cols; lane += LANES) {
            const ptrdiff_t at = r * all.part.pitch + lane;
            vec part = vec_load(all.part.data + at);
            if (all.from_s32) part = vec_from_integers((ivec)part);
            part *= scale_at(all.scales[0], of_row[0], lane);
            vec last = scale_at(all.scales[1], of_row[1], lane);
            if (!all.sum) vec_store(all.part.data + at, part * last);
            else if (all.fused)
                vec_store(all.sum + at, term_f32(part, last, vec_load(all.sum + at)));
            else vec_store(all.sum + at, part * last + vec_load(all.sum + at));
        }
    }
}
