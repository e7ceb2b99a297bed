/* Kernels for 64-bit Arm: a register tile of 6 rows by 16 lanes. The second table adds native f16
 * and the integer dot product. */
#ifdef __aarch64__
#define TILE_VECTORS 4
#include "vec_neon.h"

#include "neon_tile.h"

#include "loops.h"
#include "matrix_unit.h"

#define COMMON_DOTS                                                           \
    [EMU_DOT_F32] = multiply_f32, [EMU_DOT_F16] = multiply_f16_rounding_down, \
    [EMU_DOT_S32] = multiply_s32, [EMU_DOT_MATRIX] = multiply_matrix

const emu_kernels emu_neon = {
    .name = "neon",
    .usable = usable,
    .multiply = {COMMON_DOTS},
    .gemv_int4 = gemv_int4,
    SHARED_KERNELS,
};

/* Apple's compilers may always use both extensions. */
#if defined(__ARM_FEATURE_DOTPROD) && defined(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC)
#define TARGET_DOT
#define usable_dot usable
#else
#include <sys/auxv.h>
#define TARGET_DOT __attribute__((target("arch=armv8.2-a+dotprod+fp16")))
static int usable_dot(void) {
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP && getauxval(AT_HWCAP) & HWCAP_ASIMDHP;
}
#endif

TARGET_DOT static inline vec madd_s8x4(vec a, vec b, vec sum) {
    return (vec)vdotq_s32((int32x4_t)sum, (int8x16_t)a, (int8x16_t)b);
}

TARGET_DOT static void multiply_s8x4(const emu_strip *strip) { multiply_strip(strip, madd_s8x4); }

/* Convert two f32 vectors, `second` words apart, to one f16 vector. */
INLINE float16x8_t load_as_f16(const emu_word *from, ptrdiff_t second) {
    return vcvt_high_f16_f32(vcvt_f16_f32(vec_load(from)), vec_load(from + second));
}

/* The micro-kernel on native f16 FMAs. A short strip repeats its last row, so that the loops have
 * constant bounds. */
TARGET_DOT static void multiply_f16_inputs(const emu_strip *given) {
    const emu_strip strip = *given;
    for (ptrdiff_t lane = 0; lane < strip.lanes; lane += 2 * LANES) {
        const ptrdiff_t second = lane + LANES < strip.lanes ? LANES : 0;
        const emu_word *b = strip.b + lane / TILE_LANES * strip.b_panel + lane % TILE_LANES;
        const emu_word *a[EMU_STRIP_ROWS];
        float16x8_t sums[EMU_STRIP_ROWS] = {0};
        UNROLL for (int r = 0; r < EMU_STRIP_ROWS; r++) {
            const ptrdiff_t row = r < strip.rows ? r : strip.rows - 1;
            a[r] = strip.a + row * strip.a_pitch;
            if (strip.in) sums[r] = load_as_f16(strip.in + row * strip.in_pitch + lane, second);
        }
        for (ptrdiff_t h = 0; h < strip.depth; h++) {
            const float16x8_t b_values = load_as_f16(b + h * strip.b_pitch, second);
            UNROLL for (int r = 0; r < EMU_STRIP_ROWS; r++)
                sums[r] = vfmaq_n_f16(sums[r], b_values, (float16_t)a[r][h]);
        }
        UNROLL for (int r = 0; r < EMU_STRIP_ROWS; r++)
            if (r < strip.rows) {
                emu_word *out = strip.out + r * strip.out_pitch + lane;
                vec_store(out, vcvt_f32_f16(vget_low_f16(sums[r])));
                vec_store(out + second, vcvt_high_f32_f16(sums[r]));
            }
    }
}

const emu_kernels emu_neon_dot = {
    .name = "neon_dot",
    .usable = usable_dot,
    .multiply = {COMMON_DOTS, [EMU_DOT_F16_INPUTS] = multiply_f16_inputs,
                 [EMU_DOT_S8X4] = multiply_s8x4},
    .gemv_int4 = gemv_int4,
    SHARED_KERNELS,
};
#endif
