/* The kernels of row_kernels.h, over the vectors of one instruction set. */
#include "row_partials.h"

#include "row_conversions.h"

/* Deal to `vectors` of partial results, which stay in registers. `run` is 1 or a multiple of 4.
 * They must have equal counts, since they share each reciprocal. */
INLINE void deal_vectors(const int kind, const int vectors, emu_word *to, ptrdiff_t plane,
                         const emu_word *x, ptrdiff_t run, ptrdiff_t rounds, ptrdiff_t pitch) {
    partial s[4];
    UNROLL for (int v = 0; v < vectors; v++) {
        s[v] = read_partial(kind, to + v * LANES, plane, 1);
        if (kind == EMU_WELFORD_RECIPROCAL) s[v].count = s[0].count;
    }
    for (ptrdiff_t r = 0; r < rounds && run == 1; r++) {
        const vec reciprocal = next_reciprocal(s[0]);
        UNROLL for (int v = 0; v < vectors; v++)
            s[v] = take_element(kind, s[v], vec_load(x + r * pitch + v * LANES), reciprocal);
    }
    for (ptrdiff_t r = 0; r < rounds && run > 1; r++)
        for (ptrdiff_t i = 0; i < run; i += 4) {
            vec four[4][4], reciprocals[4];
            UNROLL for (int w = 0; w < 4; w++) reciprocals[w] = 1.0f / (s[0].count + (w + 1.0f));
            UNROLL for (int v = 0; v < vectors; v++) {
                const emu_word *first = x + r * pitch + v * LANES * run + i;
                vec_four_words(four[v], (const char *)first, 4 * run);
            }
            /* The vectors take turns, since each element waits for the one before it. */
            UNROLL for (int w = 0; w < 4; w++)
                UNROLL for (int v = 0; v < vectors; v++)
                    s[v] = take_element(kind, s[v], four[v][w], reciprocals[w]);
            if (kind == EMU_WELFORD_RECIPROCAL)
                UNROLL for (int v = 1; v < vectors; v++) s[v].count = s[0].count;
        }
    UNROLL for (int v = 0; v < vectors; v++) write_partial(kind, to + v * LANES, plane, s[v], 1);
}

INLINE void deal_as(const int kind, const emu_partials to, const emu_word *x, ptrdiff_t width,
                    ptrdiff_t run, ptrdiff_t rounds, ptrdiff_t pitch) {
    const int vectors = kind == EMU_WELFORD ? 2 : 4;
    ptrdiff_t p = 0;
    if (run == 1 || run % 4 == 0) {
        for (; p + vectors * LANES <= width; p += vectors * LANES)
            deal_vectors(kind, vectors, to.words + p, to.plane, x + p * run, run, rounds, pitch);
        for (; p + LANES <= width; p += LANES)
            deal_vectors(kind, 1, to.words + p, to.plane, x + p * run, run, rounds, pitch);
    }
    for (; p < width; p++) {
        partial s = read_partial(kind, to.words + p, to.plane, 0);
        for (ptrdiff_t r = 0; r < rounds; r++)
            for (ptrdiff_t i = 0; i < run; i++)
                s = take_element(kind, s, read_words(x + r * pitch + p * run + i, 0),
                                 next_reciprocal(s));
        write_partial(kind, to.words + p, to.plane, s, 0);
    }
}

KERNEL void deal(const emu_partials *to, const emu_word *x, ptrdiff_t width, ptrdiff_t run,
                 ptrdiff_t rounds, ptrdiff_t pitch) {
    switch (to->kind) {
    case EMU_SUM: return deal_as(EMU_SUM, *to, x, width, run, rounds, pitch);
    case EMU_SUM_ABS: return deal_as(EMU_SUM_ABS, *to, x, width, run, rounds, pitch);
    case EMU_SUM_SQUARES: return deal_as(EMU_SUM_SQUARES, *to, x, width, run, rounds, pitch);
    case EMU_MAX: return deal_as(EMU_MAX, *to, x, width, run, rounds, pitch);
    case EMU_WELFORD: return deal_as(EMU_WELFORD, *to, x, width, run, rounds, pitch);
    default: return deal_as(EMU_WELFORD_RECIPROCAL, *to, x, width, run, rounds, pitch);
    }
}

INLINE void join_as(const int kind, const emu_partials to, const emu_partials from,
                    ptrdiff_t groups, ptrdiff_t count, ptrdiff_t stride) {
    UNROLL for (int whole = 1; whole >= 0; whole--) {
        const ptrdiff_t vectors_end = stride / LANES * LANES;
        const ptrdiff_t begin = whole ? 0 : vectors_end, end = whole ? vectors_end : stride;
        /* Only a single group may have a rest: another would overwrite it before it is read. */
        for (ptrdiff_t g = 0; g < groups && begin < end; g++)
            for (ptrdiff_t p = begin; p < end; p += whole ? LANES : 1) {
                const emu_word *first = from.words + g * count * stride + p;
                partial s = read_partial(kind, first, from.plane, whole);
                for (ptrdiff_t i = 1; i < count; i++)
                    s = join_pair(kind, s,
                                  read_partial(kind, first + i * stride, from.plane, whole));
                write_partial(kind, to.words + g * stride + p, to.plane, s, whole);
            }
    }
}

KERNEL void join_into(const emu_partials *to, const emu_partials *from, ptrdiff_t groups,
                      ptrdiff_t count, ptrdiff_t stride) {
    switch (to->kind) {
    case EMU_MAX: return join_as(EMU_MAX, *to, *from, groups, count, stride);
    case EMU_WELFORD: return join_as(EMU_WELFORD, *to, *from, groups, count, stride);
    case EMU_WELFORD_RECIPROCAL:
        return join_as(EMU_WELFORD_RECIPROCAL, *to, *from, groups, count, stride);
    default: return join_as(EMU_SUM, *to, *from, groups, count, stride);
    }
}

INLINE void unzip_as(emu_word *restrict to, const emu_word *restrict from, ptrdiff_t groups,
                     const ptrdiff_t count, const ptrdiff_t stride) {
    for (ptrdiff_t g = 0; g < groups; g++)
        for (ptrdiff_t i = 0; i < count; i++)
            for (ptrdiff_t p = 0; p < stride; p++)
                to[(i * groups + g) * stride + p] = from[(g * count + i) * stride + p];
}

/* Copy an array [groups][count][stride] to [count][groups][stride]. */
KERNEL void unzip(emu_word *restrict to, const emu_word *restrict from, ptrdiff_t groups,
                  ptrdiff_t count, ptrdiff_t stride) {
    if (stride == 1 && count % 4 == 0 && groups % LANES == 0) {
        for (ptrdiff_t g = 0; g < groups; g += LANES)
            for (ptrdiff_t i = 0; i < count; i += 4) {
                vec four[4];
                vec_four_words(four, (const char *)(from + g * count + i), 4 * count);
                UNROLL for (int w = 0; w < 4; w++) vec_store(to + (i + w) * groups + g, four[w]);
            }
    } else if (count == 2 && stride == 1) unzip_as(to, from, groups, 2, 1);
    else if (count == 2 && stride == 2) unzip_as(to, from, groups, 2, 2);
    else if (count == 2 && stride == 4) unzip_as(to, from, groups, 2, 4);
    else if (count == 2 && stride == 8) unzip_as(to, from, groups, 2, 8);
    else unzip_as(to, from, groups, count, stride);
}

enum { UNZIPPED_WORDS = 512 };

/* Groups that are narrower than a vector are first laid side by side, as one wide group. */
KERNEL void join(const emu_partials *partials, ptrdiff_t groups, ptrdiff_t count,
                 ptrdiff_t stride) {
    if (groups == 1 || stride % LANES == 0)
        return join_into(partials, partials, groups, count, stride);
    emu_word words[3 * UNZIPPED_WORDS];
    const emu_partials unzipped = {words, UNZIPPED_WORDS, partials->kind};
    const ptrdiff_t at_once = stride > 2 * LANES ? 0 : UNZIPPED_WORDS / (count * stride);
    for (ptrdiff_t g = 0, some; g < groups; g += some) {
        emu_partials to = *partials, from = *partials;
        to.words += g * stride, from.words += g * count * stride;
        some = at_once < groups - g ? at_once : groups - g;
        if (some) {
            for (int plane = 0; plane < emu_planes(to.kind); plane++)
                unzip(words + plane * UNZIPPED_WORDS, from.words + plane * from.plane, some, count,
                      stride);
            from = unzipped;
        } else some = 1;
        join_into(&to, &from, 1, count, some * stride);
    }
}
