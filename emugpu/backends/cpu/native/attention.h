/* The inner loops of attention that no table of kernels has. A GPU's warp sums a row in four lanes,
 * so these need only vectors of four words, which every CPU has. plans/attention_plan.py defines
 * the arithmetic. */
#ifndef EMU_ATTENTION_H
#define EMU_ATTENTION_H

#include <string.h>

#include "host.h"
#include "kernels.h"

/* A row of scores is a whole number of spans. */
enum { EMU_SPAN = 16, EMU_WARP_KEYS = 32, EMU_WARPS = 4, EMU_SUM_LANES = 4 };
enum { EMU_TF32_TERMS = 8, EMU_STAGE_TERMS = 32 };
enum emu_sum { EMU_SUM_BY_LANES, EMU_SUM_BY_WARPS, EMU_SUM_RUNNING, EMU_SUM_WHOLE };

typedef float emu_quad __attribute__((vector_size(16)));
typedef int32_t emu_quad_bits __attribute__((vector_size(16)));

#ifdef __clang__
#define EMU_SHUFFLE __builtin_shufflevector
#else
#define EMU_SHUFFLE(x, y, ...) __builtin_shuffle(x, y, (emu_quad_bits){__VA_ARGS__})
#endif

static inline emu_quad emu_load_quad(const float *from) {
    emu_quad words;
    memcpy(&words, from, sizeof words);
    return words;
}

/* The larger of each pair, and `top` where x is NaN. */
static inline emu_quad emu_max_quad(emu_quad x, emu_quad top) {
#ifdef __x86_64__
    return _mm_max_ps(x, top);
#else
    const emu_quad_bits is_larger = x > top;
    return (emu_quad)((is_larger & (emu_quad_bits)x) | (~is_larger & (emu_quad_bits)top));
#endif
}

/* The largest of `top` and the words, without NaNs. */
static inline float emu_row_max(const float *x, ptrdiff_t count, float top) {
    emu_quad tops[EMU_SPAN / 4];
    for (int q = 0; q < EMU_SPAN / 4; q++) tops[q] = (emu_quad){top, top, top, top};
    for (ptrdiff_t j = 0; j < count; j += EMU_SPAN)
        for (int q = 0; q < EMU_SPAN / 4; q++)
            tops[q] = emu_max_quad(emu_load_quad(x + j + 4 * q), tops[q]);
    emu_quad all = emu_max_quad(emu_max_quad(tops[0], tops[1]), emu_max_quad(tops[2], tops[3]));
    all = emu_max_quad(all, EMU_SHUFFLE(all, all, 2, 3, 0, 1));
    return all[0] > all[1] ? all[0] : all[1];
}

/* The largest magnitude, or NaN if any word is not finite. */
static inline float emu_peak(const float *x, ptrdiff_t count) {
    emu_s32 peak = 0;
    for (ptrdiff_t j = 0; j < count; j++)
        peak = emu_larger(peak, (emu_s32)(emu_bits(x[j]) & ~EMU_SIGN));
    return emu_float((emu_u32)peak) < EMU_INFINITY ? emu_float((emu_u32)peak) : EMU_NAN;
}

/* Turn a bool mask's ones and zeros into what it adds to the scores. */
static inline void emu_bias_of_bools(float *x, ptrdiff_t count, float masked_value) {
    for (ptrdiff_t j = 0; j < count; j++) x[j] = x[j] != 0.0f ? 0.0f : masked_value;
}

/* Each lane's first or second weight among eight. */
static inline emu_quad emu_lane_weights(const float *p, const int second) {
    const emu_quad low = emu_load_quad(p), high = emu_load_quad(p + 4);
    return second ? EMU_SHUFFLE(low, high, 1, 3, 5, 7) : EMU_SHUFFLE(low, high, 0, 2, 4, 6);
}

static inline emu_quad emu_continue_runs(emu_quad runs, const float *p, ptrdiff_t from,
                                         ptrdiff_t to) {
    for (ptrdiff_t j = from; j < to; j += 2 * EMU_SUM_LANES)
        runs = (runs + emu_lane_weights(p + j, 0)) + emu_lane_weights(p + j, 1);
    return runs;
}

static inline emu_quad emu_warp_runs(const float *p, ptrdiff_t count, int warp) {
    const ptrdiff_t from = (ptrdiff_t)warp * EMU_WARP_KEYS, to = from + EMU_WARP_KEYS;
    return emu_continue_runs((emu_quad){0}, p, from, to < count ? to : count);
}

static inline emu_quad emu_rescale_and_add(const float *sums, float rescale, emu_quad addends) {
    if (rescale == 1.0f) return emu_load_quad(sums) + addends;
    for (int l = 0; l < EMU_SUM_LANES; l++) addends[l] = emu_fma(sums[l], rescale, addends[l]);
    return addends;
}

/* Add one tile's weights to a query's four sums. Only the first is used by EMU_SUM_WHOLE. */
static inline void emu_add_weights(int order, const int *warp_order, float *sums, float rescale,
                                   const float *p, ptrdiff_t count) {
    emu_quad runs = {0};
    switch (order) {
    case EMU_SUM_BY_LANES:
        runs = emu_rescale_and_add(sums, rescale, emu_continue_runs(runs, p, 0, count));
        break;
    case EMU_SUM_BY_WARPS:
        for (int w = 0; w < EMU_WARPS; w++) runs += emu_warp_runs(p, count, warp_order[w]);
        runs = emu_rescale_and_add(sums, rescale, runs);
        break;
    case EMU_SUM_RUNNING:
        runs = emu_rescale_and_add(sums, rescale, emu_lane_weights(p, 0)) + emu_lane_weights(p, 1);
        runs = emu_continue_runs(runs, p, 2 * EMU_SUM_LANES, count);
        break;
    default:
        runs[0] = sums[0] * rescale;
        for (int w = 0; w * EMU_WARP_KEYS < count; w++) {
            const emu_quad of_warp = emu_warp_runs(p, count, w);
            runs[0] += (of_warp[0] + of_warp[1]) + (of_warp[2] + of_warp[3]);
        }
    }
    memcpy(sums, &runs, sizeof runs);
}

static inline float emu_total_weight(int order, const float *sums) {
    return order == EMU_SUM_RUNNING ? (sums[0] + sums[2]) + (sums[1] + sums[3])
                                    : (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/* Expand each `run` of f32 words in place to three runs of tf32 parts. The small parts go to the
 * run numbered `small_at`, and the big ones to the other two. */
static inline void emu_split_tf32(float *words, ptrdiff_t count, ptrdiff_t run, int small_at) {
    for (ptrdiff_t start = count - run; start >= 0; start -= run)
        for (ptrdiff_t j = 0; j < run; j += EMU_TF32_TERMS) {
            float big[EMU_TF32_TERMS], small[EMU_TF32_TERMS];
            for (int l = 0; l < EMU_TF32_TERMS; l++) {
                big[l] = emu_truncate_tf32(words[start + j + l]);
                small[l] = emu_round_tf32_away(words[start + j + l] - big[l]);
            }
            float *to = words + 3 * start + j;
            memcpy(to + small_at * run, small, sizeof small);
            memcpy(to + (1 - small_at) * run, big, sizeof big);
            memcpy(to + 2 * run, big, sizeof big);
        }
}

#endif
