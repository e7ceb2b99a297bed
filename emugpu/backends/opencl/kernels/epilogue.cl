/* The epilogue with its steps compiled in. It takes one slice of a work-item's outputs at a time.
 *
 * A slice has SLICE_N columns, COLUMN_STEP apart. Each has ITEM_M outputs, in runs of RUN_M that
 * begin STEP_M apart. A step is applied to the whole slice at once, so that its loads overlap. */

#define SLICE (ITEM_M * SLICE_N)
#define C_NARROW(x) (STORES_BITS ? emu_bits(x) : narrow(TYPE_OF(DST), x))

/* Unrolling a long epilogue would take long to compile, and gain nothing. */
#if UNROLL_STEPS
#define SLICE_LOOP UNROLLED
#else
#define SLICE_LOOP ROLLED
#endif

typedef struct { int i, j, end_m, end_n; } Slice;

EMU_INLINE int output_i(Slice slice, int e) {
    return slice.i + e % ITEM_M / RUN_M * STEP_M + e % RUN_M;
}

EMU_INLINE int output_j(Slice slice, int e) { return slice.j + e / ITEM_M * COLUMN_STEP; }

EMU_INLINE bool is_inside(Slice slice, int e) {
    return output_i(slice, e) < slice.end_m && output_j(slice, e) < slice.end_n;
}

EMU_INLINE __global uchar *output_address(View view, Slice slice, int e) {
    return address(view, slice.i, slice.j) + (output_i(slice, e) - slice.i) * view.i_step
           + (output_j(slice, e) - slice.j) * view.j_step;
}

EMU_INLINE uint operand_bits(View view, int size, Slice slice, int e) {
    return is_inside(slice, e) ? load_bits(output_address(view, slice, e), size) : 0;
}

typedef struct {
    View views[OPERANDS];
    float alpha[STEPS + 1], beta[STEPS + 1];
    uint m, first_row, seed, threshold, rounding_seed;
    bool first, last;
} Epilogue;

/* The value of a scalar operand. READ_ALPHAS uses it to set the alphas that come from scales. */
#define SCALAR(operand) \
    widen(TYPE_OF(operand), load_bits(epilogue->views[operand].data, SIZE_OF(operand)))

EMU_INLINE void open_epilogue(Epilogue *epilogue, const Call *call) {
    __global const CallInfo *info = call->info;
    UNROLLED for (int operand = DST; operand < OPERANDS; operand++)
        epilogue->views[operand] = open_view(call, operand);
    UNROLLED for (int step = 0; step < STEPS; step++) {
        epilogue->alpha[step] = info->scalars[step][0];
        epilogue->beta[step] = info->scalars[step][1];
    }
    READ_ALPHAS
    epilogue->m = info->m;
    epilogue->first_row = call->batch * (uint)info->n;
    epilogue->seed = info->seed;
    epilogue->threshold = info->threshold;
    epilogue->rounding_seed = info->rounding_seed;
    epilogue->first = call->start_k == 0;
    epilogue->last = call->end_k == info->k;
}

EMU_INLINE uint random_of(const Epilogue *epilogue, uint seed, Slice slice, int e) {
    return random_at(
        seed, epilogue->m, epilogue->first_row, output_i(slice, e), output_j(slice, e));
}

/* 1 if dropout keeps an output, and otherwise 0. This is also written to the mask, if any. */
EMU_INLINE float keep(const Epilogue *epilogue, Slice slice, int e) {
    bool kept = random_of(epilogue, epilogue->seed, slice, e) > epilogue->threshold;
    if (MASK && is_inside(slice, e)) *output_address(epilogue->views[MASK], slice, e) = kept;
    return kept ? 1.0f : 0.0f;
}

/* APPLY_STEPS is a list of these macros, which differ in where a step's second input comes from.
 * `number` is the step's index. */
#define APPLY(step, number, e, y) \
    x[e] = step(x[e], y, epilogue->alpha[number], epilogue->beta[number])
#define WITH_VALUE(step, number, y) \
    SLICE_LOOP for (int e = 0; e < SLICE; e++) APPLY(step, number, e, y);
#define WITH_SCALAR(step, number) WITH_VALUE(step, number, epilogue->alpha[number])
#define WITH_KEEP(step, number) WITH_VALUE(step, number, keep(epilogue, slice, e))
#define WITH_RANDOM(step, number) \
    WITH_VALUE(step, number, emu_float(random_of(epilogue, epilogue->rounding_seed, slice, e)))
#define WITH_OPERAND(step, number, operand, read) WITH_VALUE(step, number, \
    read(TYPE_OF(operand), operand_bits(epilogue->views[operand], SIZE_OF(operand), slice, e)))

#if C_VEC4
EMU_INLINE __global uchar *vec4_address(View view, Slice slice, int e) {
    view.i_step = C_SIZE;
    return output_address(view, slice, e);
}

#define WITH_OLD(step, number, operand, read) \
    SLICE_LOOP for (int e = 0; e < SLICE; e += 4) { \
        uint4 old = (uint4)(0, 0, 0, 0); \
        if (is_inside(slice, e)) \
            old = load_vec4(vec4_address(epilogue->views[operand], slice, e), C_SIZE); \
        UNROLLED for (int q = 0; q < 4; q++) \
            APPLY(step, number, e + q, read(TYPE_OF(DST), vec4_element(old, q, C_SIZE))); \
    }
#else
#define WITH_OLD WITH_OPERAND
#endif

EMU_INLINE void apply_steps(const Epilogue *epilogue, Slice slice, float *x) { APPLY_STEPS }

EMU_INLINE void store_slice(View dst, Slice slice, const float *x) {
#if C_VEC4
    SLICE_LOOP for (int e = 0; e < SLICE; e += 4) {
        uint4 bits =
            (uint4)(C_NARROW(x[e]), C_NARROW(x[e + 1]), C_NARROW(x[e + 2]), C_NARROW(x[e + 3]));
        if (is_inside(slice, e)) store_vec4(vec4_address(dst, slice, e), C_SIZE, bits);
    }
#else
    SLICE_LOOP for (int e = 0; e < SLICE; e++)
        if (is_inside(slice, e)) store_bits(output_address(dst, slice, e), C_SIZE, C_NARROW(x[e]));
#endif
}

EMU_INLINE void finish(const Epilogue *epilogue, Slice slice, float *x) {
    apply_steps(epilogue, slice, x);
    store_slice(epilogue->views[DST], slice, x);
}
