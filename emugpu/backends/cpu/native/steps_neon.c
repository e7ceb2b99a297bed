/* The steps of row plans, for 64-bit Arm. */
#ifdef __aarch64__
#include "vec_neon.h"

#include "row_step_loops.h"

const emu_step_kernel emu_steps_neon = run_step;
#endif
