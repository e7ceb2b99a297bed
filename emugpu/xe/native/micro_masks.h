/* Micro-ops that follow a mask of lanes, or that make one. They take whole vectors if they can. */

/* A vector whose lanes are all ones where `bits` has a one. This needs a bit for each lane in an
 * element, so longer vectors bring their own. */
#ifndef LANE_MASK
#define LANE_MASK(Vector, bits)                                                          \
    ({                                                                                   \
        Vector weights;                                                                  \
        UNROLL for (size_t i = 0; i < sizeof weights / sizeof weights[0]; i++)           \
            weights[i] = 1u << i;                                                        \
        (Vector)((weights & (__typeof__(weights[0]))(bits)) == weights);                 \
    })
#endif

#define MASKED_FORMS(narrow, bits)                                                                 \
    typedef LANES_OF(uint##bits##_t, VECTOR_BYTES) Lanes##bits;                                    \
    INLINE void blend_##bits(xe_thread *thread, size_t to, size_t yes, size_t no, size_t lanes,    \
                             uint32_t mask) {                                                      \
        for (size_t at = 0; at < lanes * bits / 8; at += VECTOR_BYTES) {                           \
            const Lanes##bits chosen = LANE_MASK(Lanes##bits, mask >> at / (bits / 8));            \
            AT(Lanes##bits, to + at) =                                                             \
                BLEND(chosen, AT(Lanes##bits, yes + at), AT(Lanes##bits, no + at));                \
        }                                                                                          \
    }                                                                                              \
    STEP(INSERT_##bits) {                                                                          \
        typedef LANES_OF(uint##narrow##_t, VECTOR_BYTES / 2) From;                                 \
        const xe_micro_op own = *op;                                                               \
        const uint32_t enabled = xe_enabled_lanes(thread, &thread->kernel->code[own.pc]);          \
        const uint##bits##_t field = ((1ull << own.detail) - 1) << own.src[1];                     \
        for (size_t at = 0; at < own.lanes * bits / 8u; at += VECTOR_BYTES) {                      \
            const From given = AT(From, own.src[0] + at / 2);                                      \
            const Lanes##bits x = __builtin_convertvector(given, Lanes##bits),                     \
                              chosen = LANE_MASK(Lanes##bits, enabled >> at / (bits / 8)) & field; \
            AT(Lanes##bits, own.dst + at) =                                                        \
                BLEND(chosen, x << own.src[1], AT(Lanes##bits, own.dst + at));                     \
        }                                                                                          \
        return op + 1;                                                                             \
    }                                                                                              \
    STEP(MOVE_FIELD_##bits) {                                                                      \
        const xe_micro_op own = *op;                                                               \
        const uint##bits##_t others = ~(((1ull << own.detail) - 1) << own.src[1]);                 \
        for (size_t at = 0; at < own.lanes * bits / 8u; at += VECTOR_BYTES) {                      \
            const Lanes##bits x = AT(Lanes##bits, own.src[0] + at) >> own.src[2] & own.src[3];     \
            AT(Lanes##bits, own.dst + at) =                                                        \
                (AT(Lanes##bits, own.dst + at) & others) | x << own.src[1];                        \
        }                                                                                          \
        return op + 1;                                                                             \
    }
MASKED_FORMS(8, 16) MASKED_FORMS(16, 32) MASKED_FORMS(32, 64)

/* Returns 0, and does nothing, unless the lanes fill whole vectors. */
INLINE int blended(xe_thread *thread, size_t to, size_t yes, size_t no, size_t lanes, uint32_t mask,
                   const size_t size) {
    if (size == 1 || lanes * size < VECTOR_BYTES) return 0;
    if (size == 2) blend_16(thread, to, yes, no, lanes, mask);
    else if (size == 4) blend_32(thread, to, yes, no, lanes, mask);
    else blend_64(thread, to, yes, no, lanes, mask);
    return 1;
}

ANY_WIDTH(STORE) {
    typedef LANES_OF(uint8_t, VECTOR_BYTES) Bytes;
    const size_t stride = in->dst.hstride, bytes = op.lanes * size;
    const uint32_t enabled = xe_enabled_lanes(thread, in);
    if (enabled == xe_all_lanes(op.lanes) && stride == 1 && bytes >= VECTOR_BYTES) {
        for (size_t at = 0; at < bytes; at += VECTOR_BYTES) {
            AT(Bytes, op.dst + at) = AT(Bytes, op.src[0] + at);
            __asm__ volatile(""); /* or this loop becomes a call of memmove */
        }
    } else if (stride > 1 || !blended(thread, op.dst, op.src[0], op.dst, op.lanes, enabled, size)) {
        XE_EACH_LANE(lane, enabled)
            set_lane(thread, op.dst, lane * stride, size, lane_at(thread, op.src[0], lane, size));
    }
}

ANY_WIDTH(SELECT) {
    const uint32_t firsts = xe_predicate(thread, in);
    if (blended(thread, op.dst, op.src[0], op.src[1], op.lanes, firsts, size)) return;
    for (uint32_t lane = 0; lane < op.lanes; lane++)
        set_lane(thread, op.dst, lane, size,
                 lane_at(thread, firsts >> lane & 1 ? op.src[0] : op.src[1], lane, size));
}

ANY_WIDTH(SET_FLAGS) {
    uint32_t flags = 0;
    if (size == 4 && op.lanes >= LANES) {
        Lanes32 weights, found = {0};
        UNROLL for (int i = 0; i < LANES; i++) weights[i] = 1u << i;
        for (uint32_t lane = 0; lane < op.lanes; lane += LANES)
            found |= AT(Lanes32, op.src[0] + 4 * lane) & weights << lane;
        UNROLL for (int i = 0; i < LANES; i++) flags |= found[i];
    } else {
        for (uint32_t lane = 0; lane < op.lanes; lane++)
            flags |= (uint32_t)(lane_at(thread, op.src[0], lane, size) & 1) << lane;
    }
    xe_write_flags(thread, in, flags, xe_enabled_lanes(thread, in));
}

#define EACH_MASKED_AT(X, bits) X(STORE, bits) X(SELECT, bits) X(SET_FLAGS, bits)
#define EACH_MASKED(X) \
    EACH_MASKED_AT(X, 8) EACH_MASKED_AT(X, 16) EACH_MASKED_AT(X, 32) EACH_MASKED_AT(X, 64)
EACH_MASKED(AT_WIDTH)

#define FIELD_ENTRIES(bits) ENTRY(INSERT, bits) ENTRY(MOVE_FIELD, bits)
#define MASK_ENTRIES FIELD_ENTRIES(16) FIELD_ENTRIES(32) FIELD_ENTRIES(64) EACH_MASKED(ENTRY)
