/* The DPAS micro-op, from the engine's matrix-unit kernels. Their `a` is src2 and their `b` is
 * src1. A tile is 16 lanes, which is one register of sums on all but Xe-HPG. */

#include "unit_exponents.h"
#include "unit_int32.h"
#include "unit_general.h"

#include "unit_dpas.h"

#include "vector_floats.h"

enum { DEPTH = 8, MAX_ROWS = 8, MAX_TERMS = 16, BLOCK_ROWS = 4 };

typedef struct {
    _Alignas(64) float b[MAX_TERMS][TILE_LANES];
    _Alignas(64) float a[MAX_ROWS * MAX_TERMS + 4 * LANES];
    _Alignas(
        64) float sums[MAX_ROWS][TILE_LANES]; /* only where a vector is wider than a register */
    _Alignas(64) float b_exponents[MAX_TERMS / 4][TILE_LANES];
    _Alignas(64) float a_exponents[MAX_ROWS * MAX_TERMS / 4 + LANES];
    dpas_tile tile;
    const emu_unit *unit;
    int b_in_range, is_b_widened; /* into the tile */
} dpas_operands;

INLINE int terms_of(int format) { return format == XE_DPAS_TF32 ? 8 : 16; }
INLINE int least_exponent(int format) { return format == XE_DPAS_F16 ? -14 : -126; }

/* Lanes past the register's end are zeros. */
INLINE uvec load_register(const uint8_t *from, const int lanes) {
    uvec words = {0};
    if (lanes >= LANES) return (uvec)vec_load((const emu_word *)from);
    return memcpy(&words, from, 4 * lanes), words;
}

INLINE vec truncated_to_tf32(uvec words) { return (vec)(words & ~0x1FFFu); }

INLINE void unpack_b(dpas_operands *x, const uint8_t *src1, const int format,
                     const int lanes, const int vectors) {
    const int registers = format == XE_DPAS_TF32 ? 4 : 2; /* that hold four terms */
    extremes seen = {(uvec)splat(-1), {0}};
    for (int h = 0; h < terms_of(format); h += 4, src1 += registers * 4 * lanes)
        UNROLL for (int v = 0; v < vectors; v++) {
            vec four[4];
            UNROLL for (int j = 0; j < registers; j++) {
                const uvec words = load_register(src1 + 4 * (j * lanes + v * LANES), lanes);
                if (format == XE_DPAS_TF32) four[j] = truncated_to_tf32(words);
                else if (format == XE_DPAS_F16) split_f16(words, &four[2 * j]);
                else four[2 * j] = (vec)(words << 16), four[2 * j + 1] = (vec)(words & 0xFFFF0000u);
            }
            UNROLL for (int t = 0; t < 4; t++) vec_store(&x->b[h + t][v * LANES], four[t]);
            vec_store(&x->b_exponents[h / 4][v * LANES],
                      (vec)scan_four(four, least_exponent(format), &seen));
        }
    x->b_in_range = all_in_fast_range(seen);
    x->is_b_widened = 0;
}

INLINE vec load_a(const uint8_t *src2, int at, const int format) {
    if (format == XE_DPAS_TF32) return truncated_to_tf32(load_register(src2 + 4 * at, LANES));
    return vec_widen((const char *)src2 + 2 * at, format == XE_DPAS_F16 ? EMU_f16 : EMU_bf16, 0);
}

/* src2's rows are contiguous, so they convert as one. Returns whether all are in the fast range. */
INLINE int unpack_a(dpas_operands *x, const uint8_t *src2, int rows, const int format) {
    const int count = rows * terms_of(format);
    extremes seen = {(uvec)splat(-1), {0}};
    for (int at = 0; at < count; at += LANES) vec_store(x->a + at, load_a(src2, at, format));
    if (count % (4 * LANES))
        UNROLL for (int v = 0; v < 4; v++) vec_store(x->a + count + v * LANES, (vec){0});
    for (int at = 0; at < count; at += 4 * LANES) {
        vec four[4];
        vec_four_words(four, (const char *)(x->a + at), 16);
        vec_store(x->a_exponents + at / 4, (vec)scan_four(four, least_exponent(format), &seen));
    }
    return all_in_fast_range(seen);
}

/* `rows` rows from `row` on. `in` and `out` are the sums of row 0. */
INLINE emu_strip strip_of(dpas_operands *x, const emu_word *in, emu_word *out, int row, int rows,
                          int terms, int vectors) {
    const ptrdiff_t pitch = vectors * LANES;
    return (emu_strip){
        .a = x->a + row * terms, .a_exponents = x->a_exponents + row * terms / 4, .a_pitch = terms,
        .b = x->b[0], .b_exponents = x->b_exponents[0], .b_pitch = TILE_LANES,
        .in = in ? in + row * pitch : NULL, .in_pitch = pitch,
        .out = out + row * pitch, .out_pitch = pitch,
        .rows = rows, .lanes = pitch, .depth = terms,
        .unit = {.terms = terms, .fraction_bits = x->unit->fraction_bits}};
}

/* Returns 0, and writes nothing, if the sums are outside the fast range. */
INLINE int multiply_rows(dpas_operands *x, const emu_strip strip, const int rows,
                         const int vectors) {
    /* Eight sums at a time hide the latency of an FMA. */
    const int halves = rows * 2 * vectors > 8 ? 8 / rows : 2 * vectors;
    dpas_tile *tile = &x->tile;
    if (!sums_in_range(&strip, 0, vectors)) return 0;
    if (rows > 1 && !x->is_b_widened) widen_b(tile->b, &strip, strip.b, 0, vectors);
    x->is_b_widened |= rows > 1;
    load_sums(tile->sums, &strip, 0, vectors);
    widen_a(tile->a, &strip, 0);
    UNROLL for (int r = 0; r < rows; r += 2)
        find_offsets(tile, &strip, strip.b_exponents, r, 0, rows > 1 ? 2 : 1, vectors);
    for (int half = 0; half < 2 * vectors; half += halves)
        dpas_instruction(tile, &strip, strip.b, 0, half, rows, halves, rows == 1);
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int half = 0; half < 2 * vectors; half++)
            store_f32(strip.out + r * strip.out_pitch + half * LANES / 2, tile->sums[r][half]);
    return 1;
}

#if LANES == 16
/* `unpack_a` and `widen_a` for eight rows, in registers: a load would wait for its store. */
INLINE int unpack_eight_rows(dpas_operands *x, double a[][EMU_MAX_UNIT_TERMS], const uint8_t *src2,
                             const int format) {
    const int terms = terms_of(format);
    extremes seen = {(uvec)splat(-1), {0}};
    UNROLL for (int first = 0; first < MAX_ROWS * terms; first += 4 * LANES) {
        vec four[4];
        UNROLL for (int v = 0; v < 4; v++) {
            four[v] = load_a(src2, first + v * LANES, format);
            UNROLL for (int half = 0; half < 2; half++) {
                const int at = first + v * LANES + half * LANES / 2;
                const __m256 words = half ? _mm512_extractf32x8_ps(four[v], 1)
                                          : _mm512_castps512_ps256(four[v]);
                _mm512_store_pd(&a[at / terms][at % terms], _mm512_cvtps_pd(words));
            }
        }
        TRANSPOSE_FOURS(_mm512, four);
        const ivec order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
        const vec bytes = (vec)scan_four(four, least_exponent(format), &seen);
        vec_store(x->a_exponents + first / 4, _mm512_permutexvar_ps((__m512i)order, bytes));
    }
    return all_in_fast_range(seen);
}

/* `multiply_rows` for all eight rows at once, since AVX-512 has registers for their sums. */
INLINE int multiply_eight_rows(dpas_operands *x, const emu_strip strip, const uint8_t *src2,
                               const int format) {
    dpas_tile *tile = &x->tile;
    _Alignas(64) double a[MAX_ROWS][EMU_MAX_UNIT_TERMS];
    dvec offsets[MAX_ROWS][2], totals[MAX_ROWS][2];
    if (!unpack_eight_rows(x, a, src2, format) || !sums_in_range(&strip, 0, 1)) return 0;
    if (!x->is_b_widened) widen_b(tile->b, &strip, strip.b, 0, 1);
    x->is_b_widened = 1;
    __asm__("" : "+m"(x->a_exponents)); /* or GCC broadcasts them with shuffles, not loads */
    UNROLL for (int r = 0; r < MAX_ROWS; r++) {
        emu_strip row = strip;
        row.a_exponents += r * strip.depth / 4;
        find_offsets(tile, &row, strip.b_exponents, 0, 0, 1, 1);
        UNROLL for (int v = 0; v < 2; v++) totals[r][v] = offsets[r][v] = tile->offsets[0][v];
    }
    __asm__("" : "+m"(offsets), "+m"(a)); /* or they stay in registers, and the totals spill */
    _Pragma("GCC unroll 2") for (int t = 0; t < strip.depth; t++)
        UNROLL for (int r = 0; r < MAX_ROWS; r++)
            UNROLL for (int v = 0; v < 2; v++)
                totals[r][v] = fma_f64(broadcast_f64(a[r][t]), tile->b[t][v], totals[r][v]);
    UNROLL for (int r = 0; r < MAX_ROWS; r++)
        UNROLL for (int v = 0; v < 2; v++) {
            const ptrdiff_t at = r * LANES + v * LANES / 2;
            const dvec sum = strip.in ? load_f64(strip.in + at) : broadcast_f64(0.0);
            store_sum(strip.out + at, sum, totals[r][v], offsets[r][v]);
        }
    return 1;
}
#endif

/* Infinities, NaNs, and values far from 1. */
KERNEL void multiply_any(dpas_operands *x, const emu_word *in, emu_word *out, int row, int rows,
                         int vectors) {
    emu_strip strip = strip_of(x, in, out, row, rows, x->unit->terms, vectors);
    /* Kernels multiply registers that they never loaded, for the rows past a matrix's end. */
    int is_poison = 1;
    for (int r = 0; r < rows; r++) is_poison &= __builtin_isnan(strip.a[r * strip.depth]) != 0;
    if (is_poison) {
        for (int at = 0; at < rows * strip.lanes; at += LANES)
            vec_store(strip.out + at, vec_broadcast(EMU_NAN));
        return;
    }
    strip.unit = *x->unit;
    for (int h = 0; strip.unit.flushes && h < strip.depth; h++) {
        for (float *a = x->a + row * strip.depth + h; a < strip.a + rows * strip.depth;
             a += strip.depth)
            *a = emu_unit_input(strip.unit, *a);
        for (int lane = 0; lane < strip.lanes; lane++)
            x->b[h][lane] = emu_unit_input(strip.unit, x->b[h][lane]);
    }
    multiply_general(&strip, 0, vectors);
    for (emu_word *sums = strip.out; sums < strip.out + rows * strip.lanes; sums += LANES)
        vec_store(sums, quiet(vec_load(sums)));
}

INLINE void multiply_floats(dpas_operands *x, const xe_micro_op *op, xe_thread *thread, int keeps_b,
                            const int format, const int lanes) {
    const int vectors = (lanes + LANES - 1) / LANES, terms = terms_of(format), rows = op->detail;
    emu_word *out = (emu_word *)(thread->registers + op->dst);
    const emu_word *in = (const emu_word *)(thread->registers + op->src[0]);
    x->unit = &thread->kernel->units[format];
    if (lanes < LANES) {
        for (int r = 0; r < rows; r++)
            vec_store(x->sums[r], (vec)load_register((const uint8_t *)(in + r * lanes), lanes));
        in = out = x->sums[0];
    }
    if (op->src[3] & XE_DPAS_FROM_ZERO) in = NULL;
    if (!keeps_b) unpack_b(x, thread->registers + op->src[1], format, lanes, vectors);
    const uint8_t *src2 = thread->registers + op->src[2];
    int row = 0;
#if LANES == 16
    if (x->b_in_range && rows == MAX_ROWS &&
        multiply_eight_rows(x, strip_of(x, in, out, 0, MAX_ROWS, terms, 1), src2, format))
        row = MAX_ROWS;
#endif
    const int in_range = row < rows && unpack_a(x, src2, rows, format) && x->b_in_range;
    for (; row + BLOCK_ROWS <= rows; row += BLOCK_ROWS)
        if (!in_range || !multiply_rows(x, strip_of(x, in, out, row, BLOCK_ROWS, terms, vectors),
                                        BLOCK_ROWS, vectors))
            multiply_any(x, in, out, row, BLOCK_ROWS, vectors);
    for (; row < rows; row++)
        if (!in_range ||
            !multiply_rows(x, strip_of(x, in, out, row, 1, terms, vectors), 1, vectors))
            multiply_any(x, in, out, row, 1, vectors);
    for (int r = 0; lanes < LANES && r < rows; r++)
        memcpy(thread->registers + op->dst + 4 * r * lanes, x->sums[r], 4 * lanes);
}

/* Bytes 0 and 2 of each word as two s16, or bytes 1 and 3. */
INLINE vec byte_pairs(uvec words, int odd, int is_signed) {
    const uvec high = odd ? words : words << 8;
    return is_signed ? (vec)((shorts)high >> 8) : (vec)(high >> 8 & 0x00FF00FFu);
}

INLINE void multiply_bytes(const xe_micro_op *op, xe_thread *thread, const int lanes) {
    const int flags = op->src[3], rows = op->detail;
    uint8_t *registers = thread->registers;
    _Alignas(64) float a[2][MAX_ROWS * DEPTH];
    UNROLL for (int odd = 0; odd < 2; odd++)
        for (int at = 0; at < rows * DEPTH; at += LANES)
            vec_store(a[odd] + at, byte_pairs(load_register(registers + op->src[2] + 4 * at, LANES),
                                              odd, flags & XE_DPAS_SIGNED_SRC2));
    for (int lane = 0; lane < lanes; lane += LANES) {
        vec b[DEPTH][2];
        UNROLL for (int j = 0; j < DEPTH; j++)
            UNROLL for (int odd = 0; odd < 2; odd++)
                b[j][odd] = byte_pairs(
                    load_register(registers + op->src[1] + 4 * (j * lanes + lane), lanes), odd,
                    flags & XE_DPAS_SIGNED_SRC1);
        for (int r = 0; r < rows; r++) {
            const size_t at = 4 * (r * lanes + lane);
            vec sum = flags & XE_DPAS_FROM_ZERO
                          ? (vec){0}
                          : (vec)load_register(registers + op->src[0] + at, lanes);
            UNROLL for (int j = 0; j < DEPTH; j++)
                UNROLL for (int odd = 0; odd < 2; odd++)
                    sum = madd_s16x2(vec_broadcast(a[odd][r * DEPTH + j]), b[j][odd], sum);
            if (lanes < LANES) memcpy(registers + op->dst + at, &sum, 4 * lanes);
            else vec_store((emu_word *)(registers + op->dst + at), sum);
        }
    }
}

INLINE void bytes_by_16(const xe_micro_op *op, xe_thread *thread) {
#ifdef HAS_VNNI
    if (HAS_VNNI) return multiply_bytes_vnni(op, thread);
#endif
    multiply_bytes(op, thread, 16);
}

#define FLOAT_DPAS(name, format, lanes)                                                          \
    KERNEL void name(dpas_operands *x, const xe_micro_op *op, xe_thread *thread, int keeps_b) { \
        multiply_floats(x, op, thread, keeps_b, format, lanes);                                  \
    }
FLOAT_DPAS(f16_by_16, XE_DPAS_F16, 16)
FLOAT_DPAS(f16_by_8, XE_DPAS_F16, 8)
FLOAT_DPAS(bf16_by_16, XE_DPAS_BF16, 16)
FLOAT_DPAS(bf16_by_8, XE_DPAS_BF16, 8)
FLOAT_DPAS(tf32_by_16, XE_DPAS_TF32, 16)

TARGET static const xe_micro_op *dpas(const xe_micro_op *first, xe_thread *thread) {
    const xe_micro_op *op = first;
    dpas_operands operands;
    emu_round_towards(EMU_FLOOR);
    do {
        const int keeps_b = op != first && op->src[3] & XE_DPAS_SAME_SRC1, is_16 = op->lanes == 16;
        switch (op->src[3] & XE_DPAS_FORMAT_MASK) {
        case XE_DPAS_F16: (is_16 ? f16_by_16 : f16_by_8)(&operands, op, thread, keeps_b); break;
        case XE_DPAS_BF16: (is_16 ? bf16_by_16 : bf16_by_8)(&operands, op, thread, keeps_b); break;
        case XE_DPAS_TF32: tf32_by_16(&operands, op, thread, keeps_b); break;
        default: is_16 ? bytes_by_16(op, thread) : multiply_bytes(op, thread, 8);
        }
    } while ((++op)->run == dpas);
    emu_round_towards(EMU_NEAREST);
    return op;
}
