/* Kernels for AVX2 with FMA and F16C: a register tile of 6 rows by 16 lanes. */
#ifdef __x86_64__
#define TILE_VECTORS 2
#include "vec_avx2.h"

#include "loops.h"
#include "matrix_unit.h"

KERNEL void multiply_s16x2(const emu_strip *strip) { multiply_strip(strip, madd_s16x2); }

const emu_kernels emu_avx2 = {
    .name = "avx2",
    .usable = usable,
    .multiply = {multiply_f32, multiply_f16_rounding_down, multiply_s32, multiply_matrix,
                 multiply_s16x2},
    .gemv_int4 = gemv_int4,
    SHARED_KERNELS,
};
#endif
