/* Kernels for any CPU, and the list of all the tables. */
#define TARGET
#ifdef __AVX2__ /* when built for the host */
#define LANES 8
#else
#define LANES 4
#endif
#define TILE_VECTORS 2
#include "isa.h"

typedef float vec __attribute__((vector_size(4 * LANES)));

INLINE vec vec_load(const emu_word *from) {
    vec words;
    memcpy(&words, from, sizeof words);
    return words;
}

INLINE void vec_store(emu_word *to, vec words) { memcpy(to, &words, sizeof words); }
INLINE vec vec_broadcast(float word) { return (vec)((uvec){0} + emu_bits(word)); }

INLINE vec widen_strided(const char *from, ptrdiff_t step, const int type, const int as_integers) {
    vec words;
    UNROLL for (int l = 0; l < LANES; l++) words[l] = widen(from + l * step, type, 0, as_integers);
    return words;
}

INLINE vec vec_widen(const char *from, const int type, const int as_integers) {
    return widen_strided(from, emu_itemsize(type), type, as_integers);
}

INLINE void vec_widen_square(vec square[LANES], const char *from, ptrdiff_t step, const int type,
                             const int as_integers) {
    UNROLL for (int i = 0; i < LANES; i++)
        square[i] = widen_strided(from + i * emu_itemsize(type), step, type, as_integers);
}

INLINE void vec_four_words(vec words[4], const char *from, ptrdiff_t step) {
    UNROLL for (int w = 0; w < 4; w++) words[w] = widen_strided(from + 4 * w, step, EMU_f32, 0);
}

INLINE uvec vec_nibbles(const char *from) {
    uvec values;
    UNROLL for (int l = 0; l < LANES; l++) values[l] = (uint8_t)from[l / 2] >> l % 2 * 4;
    return values;
}

#define KEEP_IN_REGISTER(vector)

INLINE int any(ivec mask) { return memcmp(&mask, &(ivec){0}, sizeof mask) != 0; }
INLINE vec vec_from_integers(ivec x) { return __builtin_convertvector(x, vec); }

INLINE vec vec_round_f16(vec x) {
    for (int l = 0; l < LANES; l++) x[l] = emu_round_f16(x[l]);
    return x;
}

static inline vec madd_f32(vec a, vec b, vec sum) {
    vec result;
    UNROLL for (int l = 0; l < LANES; l++) result[l] = emu_fma(a[l], b[l], sum[l]);
    return result;
}

static vec madd_f16(vec a, vec b, vec sum) {
    for (int l = 0; l < LANES; l++) sum[l] = emu_fma_to_f16(a[l], b[l], sum[l]);
    return sum;
}

static inline vec madd_f16_inputs(vec a, vec b, vec sum) {
    for (int l = 0; l < LANES; l++) sum[l] = emu_fma_f16(a[l], b[l], sum[l]);
    return sum;
}

static inline vec madd_s32(vec a, vec b, vec sum) {
    return (vec)((uvec)sum + (uvec)a * (uvec)b);
}

#include "loops.h"

KERNEL void multiply_f16_inputs(const emu_strip *strip) { multiply_strip(strip, madd_f16_inputs); }

/* The matrix unit by its scalar definition, one output at a time. It uses no exponent bytes. */
KERNEL void multiply_matrix(const emu_strip *strip) {
    for (ptrdiff_t lane = 0; lane < strip->lanes; lane++) {
        const emu_word *column = strip->b + lane / TILE_LANES * strip->b_panel + lane % TILE_LANES;
        for (ptrdiff_t r = 0; r < strip->rows; r++) {
            float sum = strip->in ? strip->in[r * strip->in_pitch + lane] : 0.0f;
            for (ptrdiff_t h = 0; h < strip->depth; h += strip->unit.terms) {
                float a[EMU_MAX_SCALED_TERMS], b[EMU_MAX_SCALED_TERMS];
                for (int t = 0; t < strip->unit.terms; t++) {
                    a[t] = strip->a[r * strip->a_pitch + h + t];
                    b[t] = column[(h + t) * strip->b_pitch];
                }
                sum = strip->unit.exact_run ? emu_block_scaled_dot(strip->unit, a, b, sum)
                                            : emu_unit_dot(strip->unit, a, b, sum);
            }
            strip->out[r * strip->out_pitch + lane] = sum;
        }
    }
}

static int scan_exponents_a(const emu_strip *strip, emu_word *exponents) { return 0; }
static int scan_exponents_b(const emu_strip *strip, emu_word *exponents) { return 0; }

static int usable(void) { return 1; }

static const emu_kernels portable = {
    .name = "portable",
    .usable = usable,
    .multiply = {multiply_f32, multiply_f16, multiply_s32, multiply_matrix,
                 [EMU_DOT_F16_INPUTS] = multiply_f16_inputs},
    SHARED_KERNELS,
};

extern const emu_kernels emu_avx512_vnni, emu_avx512, emu_avx2, emu_neon_dot, emu_neon;

const emu_kernels *const emu_all_kernels[] = {
#ifdef __x86_64__
    &emu_avx512_vnni, &emu_avx512, &emu_avx2,
#elif defined(__aarch64__)
    &emu_neon_dot, &emu_neon,
#endif
    &portable, NULL,
};

#define TYPE_NAME(name, bits) #name,
const char *const emu_type_names[] = {EMU_EACH_TYPE(TYPE_NAME) NULL};

#define NAME(name) #name,
const char *const emu_step_names[] = {EMU_EACH_STEP(NAME) NULL};
const char *const emu_dot_names[] = {EMU_EACH_DOT(NAME) NULL};
