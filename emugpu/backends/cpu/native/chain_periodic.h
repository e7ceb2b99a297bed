/* Sums very many short chains of one output, where index k belongs to chain k % period. */

enum { PERIODIC_VECTORS = 4, PERIODIC_WORDS = PERIODIC_VECTORS * LANES, PERIODIC_AHEAD = 1024 };

INLINE void add_periodic(vec *sums, const emu_word *a, const char *b, const int type) {
    UNROLL for (int v = 0; v < PERIODIC_VECTORS; v++) {
        vec b_value = vec_widen(b + v * LANES * emu_itemsize(type), type, 0);
        sums[v] = madd_f32(vec_load(a + v * LANES), b_value, sums[v]);
    }
}

/* Pad the last products with -0, since adding that changes no sum. */
INLINE void pad_products(const emu_chain_strip *strip, ptrdiff_t k, emu_word *a, emu_word *b,
                         const int type) {
    for (ptrdiff_t at = 0; at < PERIODIC_WORDS; at++) a[at] = -0.0f, b[at] = 0.0f;
    for (; k < strip->depth; k++) {
        *a++ = strip->a[k];
        *b++ = widen(strip->b.data + k * strip->b.row, type, 0, 0);
    }
}

INLINE void periodic_chains(const emu_chain_strip *given, ptrdiff_t period, int adds_pairs,
                            const int type) {
    const emu_chain_strip strip = *given;
    const ptrdiff_t size = emu_itemsize(type), end = strip.first_k + strip.pitch;
    emu_word *out = strip.sums;
    for (ptrdiff_t first = strip.first_k; first < end; first += PERIODIC_WORDS) {
        vec sums[PERIODIC_VECTORS];
        UNROLL for (int v = 0; v < PERIODIC_VECTORS; v++) sums[v] = vec_broadcast(0.0f);
        ptrdiff_t k = first;
        for (; k + PERIODIC_WORDS <= strip.depth; k += period) {
            UNROLL for (int byte = 0; byte < PERIODIC_WORDS * size; byte += 64)
                prefetch(strip.b.data, k * size + PERIODIC_AHEAD + byte);
            add_periodic(sums, strip.a + k, strip.b.data + k * size, type);
        }
        if (__builtin_expect(k < strip.depth, 0)) {
            emu_word a[PERIODIC_WORDS], b[PERIODIC_WORDS];
            pad_products(&strip, k, a, b, type);
            add_periodic(sums, a, (const char *)b, EMU_f32);
        }
        if (adds_pairs) {
            UNROLL for (int v = 0; v < PERIODIC_VECTORS; v += 2, out += LANES)
                vec_store(out, vec_fold(sums[v], sums[v + 1], 1));
        } else {
            UNROLL for (int v = 0; v < PERIODIC_VECTORS; v++, out += LANES) vec_store(out, sums[v]);
        }
    }
}

KERNEL void multiply_periodic(const emu_chain_strip *strip, ptrdiff_t period, int adds_pairs) {
    if (strip->b.type == EMU_f32) periodic_chains(strip, period, adds_pairs, EMU_f32);
    else if (strip->b.type == EMU_f16) periodic_chains(strip, period, adds_pairs, EMU_f16);
    else periodic_chains(strip, period, adds_pairs, EMU_bf16);
}
