/* Micro-ops for any CPU. DPAS runs by its definition. */
#define TILE_VECTORS 1
#include "vec_portable.h"

#include "micro_ops.h"

INLINE void store_f16(uint8_t *to, vec x) {
    for (int lane = 0; lane < LANES; lane++) xe_put_bytes(to + 2 * lane, emu_to_f16(x[lane]), 2);
}

#define TABLE xe_portable_table
#include "micro_kernels.h"

const xe_isa xe_portable = {"portable", usable, &xe_portable_table, NULL};
