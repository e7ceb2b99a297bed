/* What each atomic operation leaves in memory. */
#include <math.h>

#include "memory.h"

unsigned xe_atomic_operands(enum xe_atomic atomic) {
    return atomic == XE_ICAS || atomic == XE_FCAS ? 2 : atomic > XE_ATOMIC_LOAD;
}

static uint64_t float_result(enum xe_atomic atomic, unsigned size, uint64_t old, uint64_t a,
                             uint64_t b) {
    const uint32_t ieee = XE_KEEPS_SUBNORMALS;
    const unsigned type = size == 8 ? XE_DF : size == 4 ? XE_F : XE_HF;
    const double x = xe_float_value(old, type, ieee), y = xe_float_value(a, type, ieee);
    switch (atomic) {
    case XE_FADD: return xe_float_bits(x + y, type, ieee);
    case XE_FSUB: return xe_float_bits(x - y, type, ieee);
    case XE_FMIN: return y < x || x != x || (y == x && signbit(y)) ? a : old;
    case XE_FMAX: return y > x || x != x || (y == x && !signbit(y)) ? a : old;
    default: return x == y ? b : old;
    }
}

uint64_t xe_atomic_result(enum xe_atomic atomic, unsigned size, uint64_t old, uint64_t a,
                          uint64_t b) {
    const unsigned signed_type = XE_B + __builtin_ctz(size);
    const int is_less = xe_integer_value(a, signed_type) < xe_integer_value(old, signed_type);
    switch (atomic) {
    case XE_IINC: return old + 1;
    case XE_IDEC: return old - 1;
    case XE_ATOMIC_LOAD: return old;
    case XE_ATOMIC_STORE: return a;
    case XE_IADD: return old + a;
    case XE_ISUB: return old - a;
    case XE_SMIN: return is_less ? a : old;
    case XE_SMAX: return is_less ? old : a;
    case XE_UMIN: return xe_least(old, a);
    case XE_UMAX: return xe_most(old, a);
    case XE_ICAS: return old == a ? b : old;
    case XE_ATOMIC_AND: return old & a;
    case XE_ATOMIC_OR: return old | a;
    case XE_ATOMIC_XOR: return old ^ a;
    default: return float_result(atomic, size, old, a, b);
    }
}
