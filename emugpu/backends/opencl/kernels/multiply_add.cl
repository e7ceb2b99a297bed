/* One multiply-add, for each type of accumulator.
 *
 * A Packet is what one multiply-add takes from an input, as local memory stores it: one element, or
 * with ACC_DOT4 four 8-bit elements in ascending k. A Value is a packet or a sum in a register. */

/* k is padded with +0 in A and -0 in B. Their product is -0, which leaves any sum as it is. */
#define PADDING(side) ((side) == SIDE_B ? NEGATIVE_ZERO : 0u)

#if ACC_F32
typedef uint Packet;
typedef float Value;
#define PACKET_SIZE 4
#define NEGATIVE_ZERO EMU_SIGN
EMU_INLINE Value unpack(uint packet) { return emu_float(packet); }
EMU_INLINE Value madd(Value sum, Value a, Value b) { return emu_fma(a, b, sum); }
EMU_INLINE float sum_value(Value sum) { return sum; }

#elif ACC_F16
typedef ushort Packet;
#define PACKET_SIZE 2
#define NEGATIVE_ZERO 0x8000u
#if NATIVE_HALF
typedef half Value;
EMU_INLINE Value unpack(uint packet) { return as_half((ushort)packet); }
EMU_INLINE Value madd(Value sum, Value a, Value b) { return fma(a, b, sum); }
#else
typedef float Value;
EMU_INLINE Value unpack(uint packet) { return widen(TYPE_f16, packet); }
EMU_INLINE Value madd(Value sum, Value a, Value b) { return emu_fma_f16(a, b, sum); }
#endif
EMU_INLINE float sum_value(Value sum) { return (float)sum; }

#else
typedef uint Packet;
typedef uint Value;
#define PACKET_SIZE 4
#define NEGATIVE_ZERO 0u
EMU_INLINE Value unpack(uint packet) { return packet; }
EMU_INLINE float sum_value(Value sum) { return emu_float(sum); }

#if ACC_S32
EMU_INLINE Value madd(Value sum, Value a, Value b) { return sum + a * b; }
#elif PTX
EMU_INLINE Value madd(Value sum, Value a, Value b) {
    asm("dp4a." A_PTX_WORD "." B_PTX_WORD " %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}
#elif defined(INTEGER_DOT)
EMU_INLINE Value madd(Value sum, Value a, Value b) { return sum + INTEGER_DOT(a, b); }
#else
EMU_INLINE Value madd(Value sum, Value a, Value b) {
    int4 products = convert_int4(A_BYTES(a)) * convert_int4(B_BYTES(b));
    return sum + products.x + products.y + products.z + products.w;
}
#endif
#endif

#define K_PER_PACKET (ACC_DOT4 ? 4 : 1)
#define FOUR_ONES 0x01010101u
