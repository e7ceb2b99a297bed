/* The hardware's codes, as they stand in a decoded instruction. */
#ifndef XE_CODES_H
#define XE_CODES_H

enum xe_opcode {
    XE_ILLEGAL = 0x00, XE_SYNC = 0x01, XE_NOP = 0x60,
    XE_JMPI = 0x20, XE_IF = 0x22, XE_ELSE = 0x24, XE_ENDIF = 0x25, XE_WHILE = 0x27,
    XE_BREAK = 0x28, XE_CONT = 0x29, XE_HALT = 0x2A, XE_CALL = 0x2C, XE_RET = 0x2D,
    XE_GOTO = 0x2E, XE_JOIN = 0x2F,
    XE_SEND = 0x31, XE_SENDC = 0x32, XE_MATH = 0x38,
    XE_ADD = 0x40, XE_MUL = 0x41, XE_AVG = 0x42, XE_FRC = 0x43, XE_RNDU = 0x44, XE_RNDD = 0x45,
    XE_RNDE = 0x46, XE_RNDZ = 0x47, XE_MAC = 0x48, XE_MACH = 0x49, XE_LZD = 0x4A, XE_FBH = 0x4B,
    XE_FBL = 0x4C, XE_CBIT = 0x4D, XE_ADDC = 0x4E, XE_SUBB = 0x4F, XE_ADD3 = 0x52, XE_MACL = 0x53,
    XE_SRND = 0x54, XE_DP4A = 0x58, XE_DPAS = 0x59, XE_DPASW = 0x5A, XE_MAD = 0x5B, XE_MADM = 0x5D,
    XE_MOV = 0x61, XE_SEL = 0x62, XE_MOVI = 0x63, XE_NOT = 0x64, XE_AND = 0x65, XE_OR = 0x66,
    XE_XOR = 0x67, XE_SHR = 0x68, XE_SHL = 0x69, XE_BFN = 0x6B, XE_ASR = 0x6C, XE_ROR = 0x6E,
    XE_ROL = 0x6F, XE_CMP = 0x70, XE_CMPN = 0x71, XE_CSEL = 0x72, XE_BFREV = 0x77, XE_BFE = 0x78,
    XE_BFI1 = 0x79, XE_BFI2 = 0x7A,
};

/* The hardware gives the three packed immediates the codes of byte types. The decoder adds 16. */
enum xe_type {
    XE_UB, XE_UW, XE_UD, XE_UQ, XE_B, XE_W, XE_D, XE_Q,
    XE_BF8, XE_HF, XE_F, XE_DF, XE_HF8, XE_BF, XE_TF32,
    XE_UV = 16, XE_V = 20, XE_VF = 24,
};

/* Those of 32-byte registers, and then the two that 64-byte registers have in their place. */
enum xe_predicate {
    XE_UNPREDICATED, XE_PER_LANE, XE_ANYV, XE_ALLV, XE_ANY2H, XE_ALL32H = 13, XE_ANY, XE_ALL,
};

enum xe_condition { XE_EQ = 1, XE_NE, XE_GT, XE_GE, XE_LT, XE_LE, XE_OV = 8, XE_UN };

enum xe_math {
    XE_INV = 1, XE_LOG, XE_EXP, XE_SQT, XE_RSQT, XE_SIN, XE_COS,
    XE_FDIV = 9, XE_POW, XE_IDIV, XE_IQOT, XE_IREM, XE_INVM, XE_RSQTM,
};

enum xe_sync {
    XE_SYNC_NOP,
    XE_SYNC_ALLRD = 2,
    XE_SYNC_ALLWR,
    XE_SYNC_FLUSH = 12,
    XE_SYNC_BAR = 14
};

enum xe_shared_function {
    XE_UGML = 1, XE_GATEWAY = 3, XE_DC0 = 10, XE_DC1 = 12, XE_SLM = 14, XE_UGM = 15,
};

/* The high four bits of an architecture register's number. */
enum xe_register_kind {
    XE_NULL, XE_A, XE_ACC, XE_FLAG, XE_CE, XE_MSG, XE_S, XE_SR, XE_CR, XE_N, XE_IP, XE_TDR, XE_TM,
};

#endif
