/* The arithmetic of each kind of reduction, on a vector of partial results. */
#include "row_kernels.h"

typedef struct {
    vec value, squares, count; /* In Welford's forms, `value` is the mean. */
} partial;

INLINE vec blend(ivec mask, vec yes, vec no) {
    return (vec)(((ivec)yes & mask) | ((ivec)no & ~mask));
}

INLINE partial blend_partials(ivec mask, partial yes, partial no) {
    return (partial){blend(mask, yes.value, no.value), blend(mask, yes.squares, no.squares),
                     blend(mask, yes.count, no.count)};
}

/* `reciprocal` is that of the new count, in the form that needs it. */
INLINE partial take_element(const int kind, partial s, vec x, vec reciprocal) {
    const vec deviation = x - s.value;
    switch (kind) {
    case EMU_SUM: s.value += x; break;
    case EMU_SUM_ABS: s.value += (vec)((ivec)x & INT32_MAX); break;
    case EMU_SUM_SQUARES: s.value = madd_f32(x, x, s.value); break;
    case EMU_MAX: s.value = blend(x > s.value, x, s.value); break;
    default:
        s.count += 1.0f;
        if (kind == EMU_WELFORD) s.value += deviation / s.count;
        else s.value = madd_f32(deviation, reciprocal, s.value);
        s.squares = madd_f32(deviation, x - s.value, s.squares);
    }
    return s;
}

INLINE vec next_reciprocal(partial s) { return 1.0f / (s.count + 1.0f); }

INLINE partial join_welford(partial a, partial b) {
    const vec gap = b.value - a.value, count = a.count + b.count, weight = b.count / count;
    const partial both = {madd_f32(gap, weight, a.value),
                          madd_f32(gap * gap * a.count, weight, a.squares + b.squares), count};
    return blend_partials(a.count == 0.0f, b, blend_partials(b.count == 0.0f, a, both));
}

INLINE partial join_welford_reciprocal(partial a, partial b) {
    const vec gap = a.value - b.value, count = a.count + b.count, reciprocal = 1.0f / count;
    const vec weight_a = a.count * reciprocal, weight_b = b.count * reciprocal;
    const vec mean = madd_f32(weight_b, b.value, weight_a * a.value);
    const vec squares = madd_f32(gap * gap * b.count, weight_a, a.squares + b.squares);
    const ivec has_any = count > 0.0f;
    return (partial){(vec)((ivec)mean & has_any), (vec)((ivec)squares & has_any), count};
}

INLINE partial join_pair(const int kind, partial a, partial b) {
    if (kind == EMU_WELFORD) return join_welford(a, b);
    if (kind == EMU_WELFORD_RECIPROCAL) return join_welford_reciprocal(a, b);
    return take_element(kind == EMU_MAX ? EMU_MAX : EMU_SUM, a, b.value, b.value);
}

/* What does not fill a vector is done one word at a time, in all lanes, by the same code. */
INLINE vec read_words(const emu_word *from, const int whole) {
    return whole ? vec_load(from) : vec_broadcast(*from);
}

INLINE void write_words(emu_word *to, vec words, const int whole) {
    if (whole) vec_store(to, words);
    else *to = words[0];
}

INLINE partial read_partial(const int kind, const emu_word *at, ptrdiff_t plane, const int whole) {
    partial s = {.value = read_words(at, whole)};
    if (emu_planes(kind) > 1) {
        s.squares = read_words(at + plane, whole);
        s.count = read_words(at + 2 * plane, whole);
    }
    return s;
}

INLINE void write_partial(const int kind, emu_word *at, ptrdiff_t plane, partial s,
                          const int whole) {
    write_words(at, s.value, whole);
    if (emu_planes(kind) > 1) {
        write_words(at + plane, s.squares, whole);
        write_words(at + 2 * plane, s.count, whole);
    }
}
