/* What the float instructions compute, in the CPU's current rounding mode.
 *
 * A double has over twice the bits of an f, so rounding a sum, product, quotient or square root to
 * double and then to f or hf is the same as rounding it once. */
#include <math.h>

#include "operands.h"

static double fused(double a, double b, double c, unsigned precision) {
    return precision == XE_F ? fmaf((float)a, (float)b, (float)c) : fma(a, b, c);
}

/* The hardware's approximations are not published, so these are rounded correctly. */
static double math(unsigned function, double a, double b, unsigned precision) {
    switch (function) {
    case XE_INV: return 1 / a;
    case XE_LOG: return precision == XE_F ? emu_log2_rounded((float)a) : log2(a);
    case XE_EXP: return precision == XE_F ? emu_exp2_rounded((float)a) : exp2(a);
    case XE_RSQT: return 1 / sqrt(a);
    case XE_SIN: return sin(a);
    case XE_COS: return cos(a);
    case XE_POW: return pow(fabs(a), b);
    /* invm and rsqtm start a sequence of madm that refines a quotient or a square root. They may
     * instead give the final result and set their flag, which skips it. Here they always do. */
    case XE_FDIV:
    case XE_INVM: return a / b;
    default: return sqrt(a);
    }
}

double xe_float_result(const xe_instruction *in, const double sources[3], double accumulator,
                       unsigned precision) {
    const double a = sources[0], b = sources[1], c = sources[2];
    switch (in->opcode) {
    case XE_ADD: return a + b;
    case XE_MUL: return a * b;
    case XE_MAD: return fused(b, c, a, precision);
    case XE_MAC: return fused(a, b, accumulator, precision);
    case XE_FRC: return a - floor(a);
    case XE_RNDU: return ceil(a);
    case XE_RNDD: return floor(a);
    case XE_RNDZ: return trunc(a);
    case XE_RNDE: return copysign(fabs(a) < 0x1p52 ? a - remainder(a, 1) : a, a);
    case XE_MATH: return math(in->function, a, b, precision);
    default: return a;
    }
}

double xe_integer_to_float(xe_wide value, unsigned type) {
    if (type == XE_DF) return value < 0 ? (double)(int64_t)value : (double)(uint64_t)value;
    return value < 0 ? (float)(int64_t)value : (float)(uint64_t)value;
}
