/* Kernels for any CPU, and the list of all the tables. */
#define TILE_VECTORS 2
#include "vec_portable.h"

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
