/* Micro-ops on integers of one width. `result` sees a, b and c as vectors of the unsigned type U,
 * and S is the signed one. The form for one lane has vectors of one element. */

#define INTEGER_FORM(name, bits, bytes, result)                              \
    STEP(name) {                                                             \
        typedef uint##bits##_t Element __attribute__((unused));              \
        typedef LANES_OF(uint##bits##_t, bytes) U;                           \
        typedef LANES_OF(int##bits##_t, bytes) S __attribute__((unused));    \
        const xe_micro_op own = *op;                                         \
        size_t at = 0;                                                       \
        do AT(U, own.dst + at) = (U)(result);                                \
        while (bytes > 8 && (at += bytes) < own.lanes * (size_t)(bits / 8)); \
        return op + 1;                                                       \
    }
#define a AT(U, own.src[0] + at)
#define b AT(U, own.src[1] + at)
#define c AT(U, own.src[2] + at)
#define SPLAT(value) ((U){0} + (Element)(value))

/* bfn's result from rows of its truth table, starting at row n. */
#define TWO_ROWS(n) BLEND(a, SPLAT(-(own.detail >> (n + 1) & 1)), SPLAT(-(own.detail >> (n) & 1)))
#define FOUR_ROWS(n) BLEND(b, TWO_ROWS(n + 2), TWO_ROWS(n))

#define EACH_INTEGER_OP(X, bits)                                                     \
    X(COPY, bits, a)                                                                 \
    X(CONSTANT, bits, SPLAT(own.constant))                                           \
    X(BROADCAST, bits, SPLAT(xe_bytes_at(thread->registers + own.src[0], bits / 8))) \
    X(EXTRACT, bits, a << own.src[1] >> own.src[2])                                  \
    X(SIGNED_EXTRACT, bits, (S)(a << own.src[1]) >> own.src[2])                      \
    X(ADD, bits, a + b)                                                              \
    X(ADD3, bits, a + b + c)                                                         \
    X(MUL, bits, a * b)                                                              \
    X(MAD, bits, a + b * c)                                                          \
    X(NEGATE, bits, -a)                                                              \
    X(NOT, bits, ~a)                                                                 \
    X(AND, bits, a & b)                                                              \
    X(OR, bits, a | b)                                                               \
    X(XOR, bits, a ^ b)                                                              \
    X(BFN, bits, BLEND(c, FOUR_ROWS(4), FOUR_ROWS(0)))                               \
    X(MIN, bits, BLEND((U)((S)a < (S)b), a, b))                                      \
    X(MAX, bits, BLEND((U)((S)a < (S)b), b, a))                                      \
    X(EQ, bits, a == b)                                                              \
    X(NE, bits, a != b)                                                              \
    X(LT, bits, (S)a < (S)b)                                                         \
    X(LE, bits, (S)a <= (S)b)
#define EACH_SHIFT(X, bits)             \
    X(SHL, bits, a << (b & (bits - 1))) \
    X(SHR, bits, a >> (b & (bits - 1))) \
    X(ASR, bits, (S)a >> (S)(b & (bits - 1)))
#define EACH_INTEGER(X)                                                  \
    X(COPY, 8, a)                                                        \
    EACH_INTEGER_OP(X, 16) EACH_INTEGER_OP(X, 32) EACH_INTEGER_OP(X, 64) \
    EACH_SHIFT(X, 32) EACH_SHIFT(X, 64)

#define BOTH_FORMS(kind, bits, result)                      \
    INTEGER_FORM(kind##_##bits, bits, VECTOR_BYTES, result) \
    INTEGER_FORM(kind##_##bits##_one, bits, bits / 8, result)
EACH_INTEGER(BOTH_FORMS)
#undef a
#undef b
#undef c

#define INTEGER_ENTRY(kind, bits, result) PLACE(kind, bits) = {kind##_##bits, kind##_##bits##_one},
#define INTEGER_ENTRIES EACH_INTEGER(INTEGER_ENTRY)
