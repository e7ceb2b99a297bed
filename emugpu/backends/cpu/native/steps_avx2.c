/* The steps of row plans, for AVX2. */
#ifdef __x86_64__
#include "vec_avx2.h"

#include "row_step_loops.h"

const emu_step_kernel emu_steps_avx2 = run_step;
#endif
