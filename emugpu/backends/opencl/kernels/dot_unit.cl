/* Chains of any GPU's matrix instruction, on a device that has no such unit.
 *
 * numerics/unit.h is the definition. Where every factor is zero or within 2^+-32, a product and
 * its alignment are exact in f32, and one conversion cuts it; that gives the same bits in a few
 * instructions. Any other instruction goes through the definition.
 */

#define DOT_ATTRIBUTES

/* Exponents are staged beside the values. With these two, a sum of exponents is below any real one
 * if a factor is zero, and above any if a factor is out of range, whatever the other may be. */
#define OF_ZERO (-1000)
#define OUT_OF_RANGE 4000
#define LEAST_TOP (-90)
#define MOST_TOP 64

/* So many cut products fit in an s32. */
#define RUN LESSER(1 << (29 - UNIT_fraction_bits), UNIT_terms)

EMU_INLINE void store_term(Plane plane, int side, int h, float x) {
    emu_unit unit = UNIT_FIELDS;
    x = emu_unit_factor(unit, x);
    int own = emu_exponent(x), exponent = max(own, EITHER(side, unit.least_b, unit.least_a));
    plane.data[h * plane.pitch] = emu_bits(x);
    plane.data[h * plane.pitch + plane.exponents] =
        x == 0.0f ? OF_ZERO : own < -32 || own > 32 ? OUT_OF_RANGE : exponent;
}

APART float by_definition(Plane a, Plane b, Chain chain, int position, int e, float c) {
    emu_unit unit = UNIT_FIELDS;
    float src[UNIT_terms], weights[UNIT_terms];
    ROLLED for (int term = 0; term < UNIT_terms; term++) {
        int h = term_at(chain, position + term);
        weights[term] = emu_float(a.data[h * a.pitch + e % ITEM_M]);
        src[term] = emu_float(b.data[h * b.pitch + e / ITEM_M]);
    }
    return emu_unit_dot(unit, src, weights, c);
}

EMU_INLINE float power_of_two(int exponent) { return emu_float((uint)(exponent + 127) << 23); }

EMU_INLINE int cut(float x) {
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

/* total * 2^place + c, rounded once: Boldo and Melquiond's sum of three. */
EMU_INLINE float add_nearest(long total, int place, float c) {
    float high = (float)(int)(total >> 12) * power_of_two(place + 12);
    float2 first = two_sum((float)(int)(total & 4095) * power_of_two(place), c);
    float2 second = two_sum(high, first.x), rest = two_sum(second.y, first.y);
    uint bits = emu_bits(rest.x), odd = (bits - ((bits ^ emu_bits(rest.y)) >> 31)) | 1u;
    return second.x + emu_float(rest.y != 0.0f ? odd : bits);
}

EMU_INLINE float result_of(long total, int place, float c) {
    emu_unit unit = UNIT_FIELDS;
    bool nearest_f32 = unit.rounds_nearest && unit.result_bits == 23 && !unit.sums_f16;
    if (unit.adds_late && nearest_f32) return add_nearest(total, place, c);
    if (unit.adds_late) return emu_unit_add_late(unit, total, place, c);
    total += cut(c * power_of_two(-place));
    if (unit.rounds_nearest || unit.sums_f16) return emu_unit_result(unit, total, place);
    bool narrow_sum = (4L * UNIT_terms + 2) << UNIT_fraction_bits <= 1L << 31;
    float whole = narrow_sum ? convert_float_rtz((int)total) : convert_float_rtz(total);
    return emu_float(emu_bits(whole) & ~0u << (23 - unit.result_bits)) * power_of_two(place);
}

/* A GPU overlaps the loads of an unrolled loop. A CPU only takes longer to compile it. */
#if UNROLL_TILES
#define TERM_LOOP UNROLLED
#else
#define TERM_LOOP ROLLED
#endif

/* An instruction's terms, all found before any is loaded, so that no branch lies between loads. */
EMU_INLINE void find_terms(uint *terms, Chain chain, int position) {
    if (chain.listed || position + UNIT_terms > chain.end) {
        TERM_LOOP for (int term = 0; term < UNIT_terms; term++)
            terms[term] = term_at(chain, position + term);
    } else {
        TERM_LOOP for (int term = 0; term < UNIT_terms; term++)
            terms[term] = chain.start_k + position + term;
    }
}

EMU_INLINE __global const uint *row_at(Plane plane, uint h) {
    return plane.data + (ulong)h * (uint)plane.pitch;
}

EMU_INLINE void continue_chain(float *kept, Plane a, Plane b, Chain chain) {
    Plane exponents_a = {a.data + a.exponents, a.pitch, 0};
    Plane exponents_b = {b.data + b.exponents, b.pitch, 0};
    float sums[OUTPUTS];
    TILE_LOOP for (int e = 0; e < OUTPUTS; e++) sums[e] = kept[e];
    ROLLED for (int position = chain.begin; position < chain.end; position += UNIT_terms) {
        uint terms[UNIT_terms], terms_a[ITEM_M], terms_b[ITEM_N];
        find_terms(terms, chain, position);
        int tops[OUTPUTS], highest = 0;
        TILE_LOOP for (int e = 0; e < OUTPUTS; e++) {
            int own = sums[e] == 0.0f ? LEAST_TOP : emu_exponent(sums[e]);
            int joint = UNIT_sums_f16 ? max(own, sums[e] == 0.0f ? own : -14) : own;
            highest = max(highest, own < LEAST_TOP ? OUT_OF_RANGE : own);
            tops[e] =
                max(GREATER(UNIT_least_exponent, LEAST_TOP), UNIT_adds_late ? LEAST_TOP : joint);
        }
        TERM_LOOP for (int term = 0; term < UNIT_terms; term++) {
            read_rows(terms_a, row_at(exponents_a, terms[term]), ITEM_M);
            read_rows(terms_b, row_at(exponents_b, terms[term]), ITEM_N);
            UNROLLED for (int e = 0; e < OUTPUTS; e++)
                tops[e] = max(tops[e], (int)(terms_a[e % ITEM_M] + terms_b[e / ITEM_M]));
        }
        TILE_LOOP for (int e = 0; e < OUTPUTS; e++) highest = max(highest, tops[e]);
        if (highest > MOST_TOP) {
            TILE_LOOP for (int e = 0; e < OUTPUTS; e++) kept[e] = sums[e];
            ROLLED for (int e = 0; e < OUTPUTS; e++)
                kept[e] = by_definition(a, b, chain, position, e, kept[e]);
            TILE_LOOP for (int e = 0; e < OUTPUTS; e++) sums[e] = kept[e];
            continue;
        }

        float scales[OUTPUTS];
        long totals[OUTPUTS];
        TILE_LOOP for (int e = 0; e < OUTPUTS; e++)
            scales[e] = power_of_two(UNIT_fraction_bits - tops[e]), totals[e] = 0;
        TERM_LOOP for (int first = 0; first < UNIT_terms; first += RUN) {
            int runs[OUTPUTS];
            UNROLLED for (int e = 0; e < OUTPUTS; e++) runs[e] = 0;
            TERM_LOOP for (int term = first; term < LESSER(first + RUN, UNIT_terms); term++) {
                read_rows(terms_a, row_at(a, terms[term]), ITEM_M);
                read_rows(terms_b, row_at(b, terms[term]), ITEM_N);
                UNROLLED for (int e = 0; e < OUTPUTS; e++) {
                    float product = emu_float(terms_a[e % ITEM_M]) * emu_float(terms_b[e / ITEM_M]);
                    runs[e] += cut(product * scales[e]);
                }
            }
            UNROLLED for (int e = 0; e < OUTPUTS; e++) totals[e] += runs[e];
        }
        TILE_LOOP for (int e = 0; e < OUTPUTS; e++)
            sums[e] = result_of(totals[e], tops[e] - UNIT_fraction_bits, sums[e]);
    }
    TILE_LOOP for (int e = 0; e < OUTPUTS; e++) kept[e] = sums[e];
}
