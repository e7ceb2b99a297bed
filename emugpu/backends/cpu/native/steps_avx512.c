/* The steps of row plans, for AVX-512. */
#ifdef __x86_64__
#include "vec_avx512.h"

#include "row_step_loops.h"

const emu_step_kernel emu_steps_avx512 = run_step;
#endif
