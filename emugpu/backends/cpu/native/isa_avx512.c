/* Kernels for AVX-512, with and without VNNI: a register tile of 6 rows by 64 lanes. */
#ifdef __x86_64__
#define TILE_VECTORS 4
#include "vec_avx512.h"

#include "loops.h"
#include "matrix_unit.h"

KERNEL void multiply_s16x2(const emu_strip *strip) { multiply_strip(strip, madd_s16x2); }

TARGET_VNNI static void multiply_s16x2_vnni(const emu_strip *strip) {
    multiply_strip(strip, madd_s16x2_vnni);
}

static int usable_vnni(void) { return usable() && __builtin_cpu_supports("avx512vnni"); }

const emu_kernels emu_avx512 = {
    .name = "avx512",
    .usable = usable,
    .multiply = {multiply_f32, multiply_f16, multiply_s32, multiply_matrix, multiply_s16x2},
    .gemv_int4 = gemv_int4,
    SHARED_KERNELS,
};

const emu_kernels emu_avx512_vnni = {
    .name = "avx512_vnni",
    .usable = usable_vnni,
    .multiply = {multiply_f32, multiply_f16, multiply_s32, multiply_matrix, multiply_s16x2_vnni},
    .gemv_int4 = gemv_int4,
    SHARED_KERNELS,
};
#endif
