/* Accumulation with any GPU's matrix instruction, emulated with ordinary instructions.
 *
 * numerics/unit.h and block_scaled.h define the result. Without block scales there is a fast path:
 * if every input is zero or within 2^+-32, a product and its alignment are exact in f32, and one
 * conversion to an integer truncates it. */

/* One instruction for output e, by its definition in numerics/. */
EMU_INLINE float by_definition(Packed a, Packed b, KRange range, int position, int e, float c) {
    emu_unit unit = UNIT_FIELDS;
    float src[UNIT_terms], weights[UNIT_terms];
    ROLLED for (int elem = 0; elem < UNIT_terms; elem++) {
        int h = k_index(range, position + elem);
        weights[elem] = emu_float(a.data[h * a.pitch + e % ITEM_M]);
        src[elem] = emu_float(b.data[h * b.pitch + e / ITEM_M]);
    }
    if (UNIT_exact_run) return emu_block_scaled_dot(unit, src, weights, c);
    return emu_unit_dot(unit, src, weights, c);
}

#if UNIT_exact_run
EMU_INLINE void accumulate(float *acc, Packed a, Packed b, KRange range) {
    ROLLED for (int position = range.begin; position < range.end; position += UNIT_terms)
        ROLLED for (int e = 0; e < OUTPUTS; e++)
            acc[e] = by_definition(a, b, range, position, e, acc[e]);
}
#else
/* Exponents are stored beside the values. With these two stand-ins, a product's exponent is below
 * all real ones if an input is zero, and above them all if either input is out of range. */
#define EXP_OF_ZERO (-1000)
#define OUT_OF_RANGE 4000
#define MIN_EXP (-90)
#define MAX_EXP 64

/* This many truncated products can be added in an s32 without overflow. */
#define RUN MIN_OF(1 << (29 - UNIT_fraction_bits), UNIT_terms)

EMU_INLINE void store_element(Packed packed, int side, int h, float x) {
    emu_unit unit = UNIT_FIELDS;
    x = emu_unit_input(unit, x);
    int own = emu_exponent(x), exponent = max(own, A_OR_B(side, unit.least_b, unit.least_a));
    packed.data[h * packed.pitch] = emu_bits(x);
    packed.data[h * packed.pitch + packed.exponents] =
        x == 0.0f ? EXP_OF_ZERO : own < -32 || own > 32 ? OUT_OF_RANGE : exponent;
}

NOINLINE float slow_path(Packed a, Packed b, KRange range, int position, int e, float c) {
    return by_definition(a, b, range, position, e, c);
}

EMU_INLINE float power_of_two(int exponent) { return emu_float((uint)(exponent + 127) << 23); }

EMU_INLINE int to_integer(float x) {
#if PTX
    int whole;
    if (UNIT_floors) asm("cvt.rmi.s32.f32 %0, %1;" : "=r"(whole) : "f"(x));
    else asm("cvt.rzi.s32.f32 %0, %1;" : "=r"(whole) : "f"(x));
    return whole;
#else
    int whole = (int)x;
    return whole - (UNIT_floors && (float)whole > x);
#endif
}

/* The rounded sum, and what the rounding lost. */
EMU_INLINE float2 two_sum(float a, float b) {
    float sum = a + b, from_b = sum - a;
    return (float2)(sum, (a - (sum - from_b)) + (b - from_b));
}

/* total * 2^lsb + c, rounded once: Boldo and Melquiond's sum of three. */
EMU_INLINE float add_nearest(long total, int lsb, float c) {
    float high = (float)(int)(total >> 12) * power_of_two(lsb + 12);
    float2 first = two_sum((float)(int)(total & 4095) * power_of_two(lsb), c);
    float2 second = two_sum(high, first.x), rest = two_sum(second.y, first.y);
    uint bits = emu_bits(rest.x), odd = (bits - ((bits ^ emu_bits(rest.y)) >> 31)) | 1u;
    return second.x + emu_float(rest.y != 0.0f ? odd : bits);
}

EMU_INLINE float result_of(long total, int lsb, float c) {
    emu_unit unit = UNIT_FIELDS;
    bool nearest_f32 = unit.rounds_nearest && unit.result_bits == 23 && !unit.sums_f16;
    if (unit.adds_late && nearest_f32) return add_nearest(total, lsb, c);
    if (unit.adds_late) return emu_unit_add_late(unit, total, lsb, c);
    total += to_integer(c * power_of_two(-lsb));
    if (unit.rounds_nearest || unit.sums_f16) return emu_unit_result(unit, total, lsb);
    bool narrow_sum = (4L * UNIT_terms + 2) << UNIT_fraction_bits <= 1L << 31;
    float whole = narrow_sum ? convert_float_rtz((int)total) : convert_float_rtz(total);
    return emu_float(emu_bits(whole) & ~0u << (23 - unit.result_bits)) * power_of_two(lsb);
}

/* A GPU overlaps the loads of an unrolled loop. A CPU only takes longer to compile it. */
#if UNROLL_TILES
#define K_LOOP UNROLLED
#else
#define K_LOOP ROLLED
#endif

/* Finds an instruction's k indices before any load, so that no branch lies between the loads. */
EMU_INLINE void find_indices(uint *indices, KRange range, int position) {
    if (range.listed || position + UNIT_terms > range.end) {
        K_LOOP for (int elem = 0; elem < UNIT_terms; elem++)
            indices[elem] = k_index(range, position + elem);
    } else {
        K_LOOP for (int elem = 0; elem < UNIT_terms; elem++)
            indices[elem] = range.start_k + position + elem;
    }
}

EMU_INLINE __global const uint *row_at(Packed packed, uint h) {
    return packed.data + (ulong)h * (uint)packed.pitch;
}

EMU_INLINE void accumulate(float *acc, Packed a, Packed b, KRange range) {
    Packed exponents_a = {a.data + a.exponents, a.pitch, 0};
    Packed exponents_b = {b.data + b.exponents, b.pitch, 0};
    float sums[OUTPUTS];
    TILE_LOOP for (int e = 0; e < OUTPUTS; e++) sums[e] = acc[e];
    ROLLED for (int position = range.begin; position < range.end; position += UNIT_terms) {
        uint indices[UNIT_terms], elems_a[ITEM_M], elems_b[ITEM_N];
        find_indices(indices, range, position);
        int max_exps[OUTPUTS], highest = 0;
        TILE_LOOP for (int e = 0; e < OUTPUTS; e++) {
            int own = sums[e] == 0.0f ? MIN_EXP : emu_exponent(sums[e]);
            int joint = UNIT_sums_f16 ? max(own, sums[e] == 0.0f ? own : -14) : own;
            highest = max(highest, own < MIN_EXP ? OUT_OF_RANGE : own);
            max_exps[e] =
                max(MAX_OF(UNIT_least_exponent, MIN_EXP), UNIT_adds_late ? MIN_EXP : joint);
        }
        K_LOOP for (int elem = 0; elem < UNIT_terms; elem++) {
            read_rows(elems_a, row_at(exponents_a, indices[elem]), ITEM_M);
            read_rows(elems_b, row_at(exponents_b, indices[elem]), ITEM_N);
            UNROLLED for (int e = 0; e < OUTPUTS; e++)
                max_exps[e] = max(max_exps[e], (int)(elems_a[e % ITEM_M] + elems_b[e / ITEM_M]));
        }
        TILE_LOOP for (int e = 0; e < OUTPUTS; e++) highest = max(highest, max_exps[e]);
        if (highest > MAX_EXP) {
            TILE_LOOP for (int e = 0; e < OUTPUTS; e++) acc[e] = sums[e];
            ROLLED for (int e = 0; e < OUTPUTS; e++)
                acc[e] = slow_path(a, b, range, position, e, acc[e]);
            TILE_LOOP for (int e = 0; e < OUTPUTS; e++) sums[e] = acc[e];
            continue;
        }

        float scales[OUTPUTS];
        long totals[OUTPUTS];
        TILE_LOOP for (int e = 0; e < OUTPUTS; e++)
            scales[e] = power_of_two(UNIT_fraction_bits - max_exps[e]), totals[e] = 0;
        K_LOOP for (int first = 0; first < UNIT_terms; first += RUN) {
            int runs[OUTPUTS];
            UNROLLED for (int e = 0; e < OUTPUTS; e++) runs[e] = 0;
            K_LOOP for (int elem = first; elem < MIN_OF(first + RUN, UNIT_terms); elem++) {
                read_rows(elems_a, row_at(a, indices[elem]), ITEM_M);
                read_rows(elems_b, row_at(b, indices[elem]), ITEM_N);
                UNROLLED for (int e = 0; e < OUTPUTS; e++) {
                    float product = emu_float(elems_a[e % ITEM_M]) * emu_float(elems_b[e / ITEM_M]);
                    runs[e] += to_integer(product * scales[e]);
                }
            }
            UNROLLED for (int e = 0; e < OUTPUTS; e++) totals[e] += runs[e];
        }
        TILE_LOOP for (int e = 0; e < OUTPUTS; e++)
            sums[e] = result_of(totals[e], max_exps[e] - UNIT_fraction_bits, sums[e]);
    }
    TILE_LOOP for (int e = 0; e < OUTPUTS; e++) acc[e] = sums[e];
}
#endif
