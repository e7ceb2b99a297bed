/* Micro-ops for 64-bit Arm. */
#ifdef __aarch64__
#define TILE_VECTORS 4
#include "vec_neon.h"

#include "micro_ops.h"

INLINE void store_f16(uint8_t *to, vec x) { vst1_u8(to, (uint8x8_t)vcvt_f16_f32(x)); }

/* The low and the high f16 of each word. */
INLINE void split_f16(uvec words, vec halves[2]) {
    halves[0] = vcvt_f32_f16((float16x4_t)vmovn_u32((uint32x4_t)words));
    halves[1] = vcvt_f32_f16((float16x4_t)vshrn_n_u32((uint32x4_t)words, 16));
}

INLINE vec madd_s16x2(vec a, vec b, vec sum) {
    const int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
    const int32x4_t pairs = vpaddq_s32(low, vmull_high_s16((int16x8_t)a, (int16x8_t)b));
    return (vec)((uvec)sum + (uvec)pairs);
}

#include "dpas_kernel.h"

#define TABLE xe_neon_table
#include "micro_kernels.h"

const xe_isa xe_neon = {"neon", usable, &xe_neon_table, dpas};
#endif
