/* The steps of row plans for any CPU, and the choice among the instruction sets. */
#include "vec_portable.h"

#include "row_step_loops.h"

extern const emu_step_kernel emu_steps_avx512, emu_steps_avx2, emu_steps_neon;

emu_step_kernel emu_step_kernel_for(const char *isa) {
#ifdef __x86_64__
    if (strstr(isa, "avx512")) return emu_steps_avx512;
    if (strstr(isa, "avx2")) return emu_steps_avx2;
#elif defined(__aarch64__)
    if (strstr(isa, "neon")) return emu_steps_neon;
#endif
    return run_step;
}

#define NAME(name, operands, value) #name,
const char *const emu_row_step_names[] = {EMU_EACH_ROW_STEP(NAME)};

#define OPERANDS(name, operands, value) operands,
const int emu_row_step_operands[] = {EMU_EACH_ROW_STEP(OPERANDS)};
