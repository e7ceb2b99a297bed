/* The sources and the types that each arithmetic instruction takes. */
#include "operands.h"

enum {
    INTEGERS = XE_TAKES_INTEGERS,
    FLOATS = XE_TAKES_FLOATS,
    BOTH = INTEGERS | FLOATS,
    LOGIC = INTEGERS | XE_IS_LOGIC,
};

static const xe_signature OPCODES[128] = {
    [XE_MOV] = {1, BOTH},       [XE_MOVI] = {1, BOTH},     [XE_SEL] = {2, BOTH},
    [XE_CSEL] = {3, BOTH},      [XE_CMP] = {2, BOTH},      [XE_CMPN] = {2, BOTH},
    [XE_ADD] = {2, BOTH},       [XE_MUL] = {2, BOTH},      [XE_MAD] = {3, BOTH},
    [XE_MAC] = {2, BOTH},       [XE_ADD3] = {3, INTEGERS}, [XE_AVG] = {2, INTEGERS},
    [XE_ADDC] = {2, INTEGERS},  [XE_SUBB] = {2, INTEGERS}, [XE_MACH] = {2, INTEGERS},
    [XE_MACL] = {2, INTEGERS},  [XE_DP4A] = {3, INTEGERS}, [XE_SHL] = {2, INTEGERS},
    [XE_SHR] = {2, INTEGERS},   [XE_ASR] = {2, INTEGERS},  [XE_ROL] = {2, INTEGERS},
    [XE_ROR] = {2, INTEGERS},   [XE_LZD] = {1, INTEGERS},  [XE_FBH] = {1, INTEGERS},
    [XE_FBL] = {1, INTEGERS},   [XE_CBIT] = {1, INTEGERS}, [XE_BFREV] = {1, INTEGERS},
    [XE_BFE] = {3, INTEGERS},   [XE_BFI1] = {2, INTEGERS}, [XE_BFI2] = {3, INTEGERS},
    [XE_NOT] = {1, LOGIC},      [XE_AND] = {2, LOGIC},     [XE_OR] = {2, LOGIC},
    [XE_XOR] = {2, LOGIC},      [XE_BFN] = {3, LOGIC},     [XE_FRC] = {1, FLOATS},
    [XE_RNDU] = {1, FLOATS},    [XE_RNDD] = {1, FLOATS},   [XE_RNDE] = {1, FLOATS},
    [XE_RNDZ] = {1, FLOATS},
};

static const xe_signature MATH[16] = {
    [XE_INV] = {1, FLOATS},   [XE_LOG] = {1, FLOATS},    [XE_EXP] = {1, FLOATS},
    [XE_SQT] = {1, FLOATS},   [XE_RSQT] = {1, FLOATS},   [XE_SIN] = {1, FLOATS},
    [XE_COS] = {1, FLOATS},   [XE_FDIV] = {2, FLOATS},   [XE_POW] = {2, FLOATS},
    [XE_INVM] = {2, FLOATS},  [XE_RSQTM] = {1, FLOATS},  [XE_IQOT] = {2, INTEGERS},
    [XE_IREM] = {2, INTEGERS},
};

xe_signature xe_signature_of(const xe_instruction *in) {
    if (in->opcode == XE_MATH) return MATH[in->function < 16 ? in->function : 0];
    return OPCODES[in->opcode < 128 ? in->opcode : 0];
}
