/* One link of an output's chain, in each kind of accumulator.
 *
 * A Cell is a staged term as memory holds it, and a Value is a term or a sum in a register.
 * With CHAIN_DOT a cell holds four 8-bit terms, in ascending k.
 */

/* k is padded with +0 in A and -0 in B. Their product is -0, which leaves any sum as it is. */
#define PADDING(side) ((side) == SIDE_B ? NEGATIVE_ZERO : 0u)

#if CHAIN_F32
typedef uint Cell;
typedef float Value;
#define CELL_SIZE 4
#define NEGATIVE_ZERO EMU_SIGN
EMU_INLINE Value cell_value(uint cell) { return emu_float(cell); }
EMU_INLINE Value link(Value sum, Value a, Value b) { return emu_fma(a, b, sum); }
EMU_INLINE float sum_value(Value sum) { return sum; }

#elif CHAIN_F16
typedef ushort Cell;
#define CELL_SIZE 2
#define NEGATIVE_ZERO 0x8000u
#if NATIVE_HALF
typedef half Value;
EMU_INLINE Value cell_value(uint cell) { return as_half((ushort)cell); }
EMU_INLINE Value link(Value sum, Value a, Value b) { return fma(a, b, sum); }
#else
typedef float Value;
EMU_INLINE Value cell_value(uint cell) { return widen(TYPE_f16, cell); }
EMU_INLINE Value link(Value sum, Value a, Value b) { return emu_fma_f16(a, b, sum); }
#endif
EMU_INLINE float sum_value(Value sum) { return (float)sum; }

#else
typedef uint Cell;
typedef uint Value;
#define CELL_SIZE 4
#define NEGATIVE_ZERO 0u
EMU_INLINE Value cell_value(uint cell) { return cell; }
EMU_INLINE float sum_value(Value sum) { return emu_float(sum); }

#if CHAIN_S32
EMU_INLINE Value link(Value sum, Value a, Value b) { return sum + a * b; }
#elif PTX
EMU_INLINE Value link(Value sum, Value a, Value b) {
    asm("dp4a." A_PTX_WORD "." B_PTX_WORD " %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}
#elif defined(INTEGER_DOT)
EMU_INLINE Value link(Value sum, Value a, Value b) { return sum + INTEGER_DOT(a, b); }
#else
EMU_INLINE Value link(Value sum, Value a, Value b) {
    int4 products = convert_int4(A_BYTES(a)) * convert_int4(B_BYTES(b));
    return sum + products.x + products.y + products.z + products.w;
}
#endif
#endif

#define TERMS_PER_CELL (CHAIN_DOT ? 4 : 1)
#define FOUR_ONES 0x01010101u
