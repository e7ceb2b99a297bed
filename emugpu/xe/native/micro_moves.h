/* Micro-ops that change the width of lanes, or that follow a region or a mask. */

/* A step fills one vector of the wider type. `result` sees the converted source as x. */
#define RESIZE(name, from, to, result)                                                            \
    STEP(name) {                                                                                  \
        enum { COUNT = VECTOR_BYTES / (sizeof(from) > sizeof(to) ? sizeof(from) : sizeof(to)) };  \
        typedef LANES_OF(from, COUNT * sizeof(from)) From;                                        \
        typedef LANES_OF(to, COUNT * sizeof(to)) To;                                              \
        const xe_micro_op own = *op;                                                              \
        for (size_t lane = 0; lane < own.lanes; lane += COUNT) {                                  \
            const To x = __builtin_convertvector(AT(From, own.src[0] + lane * sizeof(from)), To); \
            To *dst = &AT(To, own.dst + lane * sizeof(to));                                       \
            *dst = result;                                                                        \
        }                                                                                         \
        return op + 1;                                                                            \
    }
#define FIELD(type) ((To){0} + (type)(((1ull << own.detail) - 1) << own.src[1]))
#define RESIZES(narrow, wide)                                      \
    RESIZE(WIDEN_##wide, uint##narrow##_t, uint##wide##_t, x)      \
    RESIZE(SIGNED_WIDEN_##wide, int##narrow##_t, int##wide##_t, x) \
    RESIZE(NARROW_##narrow, uint##wide##_t, uint##narrow##_t, x)   \
    RESIZE(INSERT_##wide, uint##narrow##_t, uint##wide##_t,        \
           BLEND(FIELD(uint##wide##_t), x << own.src[1], *dst))
RESIZES(8, 16) RESIZES(16, 32) RESIZES(32, 64)

INLINE uint64_t lane_at(const xe_thread *thread, size_t offset, size_t lane, size_t size) {
    return xe_bytes_at(thread->registers + offset + lane * size, size);
}

INLINE void set_lane(xe_thread *thread, size_t offset, size_t lane, size_t size, uint64_t bits) {
    xe_put_bytes(thread->registers + offset + lane * size, bits, size);
}

/* These have one definition for all widths. `in` is the micro-op's instruction. */
#define ANY_WIDTH(name) \
    INLINE void name(xe_micro_op op, xe_thread *thread, const xe_instruction *in, const size_t size)

ANY_WIDTH(SCALAR) { set_lane(thread, op.dst, 0, 8, lane_at(thread, op.src[0], 0, size)); }

ANY_WIDTH(SIGNED_SCALAR) {
    const int unused = 64 - 8 * (int)size;
    const int64_t at_top = (int64_t)(lane_at(thread, op.src[0], 0, size) << unused);
    set_lane(thread, op.dst, 0, 8, at_top >> unused);
}

ANY_WIDTH(GATHER) {
    const xe_operand source = in->src[op.detail];
    for (uint32_t lane = 0; lane < op.lanes; lane++)
        set_lane(thread, op.dst, lane, size,
                 lane_at(thread, source.value, xe_element(&source, lane), size));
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
    } else {
        XE_EACH_LANE(lane, enabled)
            set_lane(thread, op.dst, lane * stride, size, lane_at(thread, op.src[0], lane, size));
    }
}

ANY_WIDTH(SELECT) {
    const uint32_t firsts = xe_predicate(thread, in);
    for (uint32_t lane = 0; lane < op.lanes; lane++)
        set_lane(thread, op.dst, lane, size,
                 lane_at(thread, firsts >> lane & 1 ? op.src[0] : op.src[1], lane, size));
}

ANY_WIDTH(SET_FLAGS) {
    uint32_t flags = 0;
    for (uint32_t lane = 0; lane < op.lanes; lane++)
        flags |= (uint32_t)(lane_at(thread, op.src[0], lane, size) & 1) << lane;
    xe_write_flags(thread, in, flags, xe_enabled_lanes(thread, in));
}

#define AT_WIDTH(kind, bits)                                        \
    STEP(kind##_##bits) {                                           \
        kind(*op, thread, &thread->kernel->code[op->pc], bits / 8); \
        return op + 1;                                              \
    }
#define EACH_MOVE_AT(X, bits)                                                        \
    X(SCALAR, bits) X(SIGNED_SCALAR, bits) X(GATHER, bits) X(STORE, bits) X(SELECT, bits) \
    X(SET_FLAGS, bits)
#define EACH_MOVE(X) EACH_MOVE_AT(X, 8) EACH_MOVE_AT(X, 16) EACH_MOVE_AT(X, 32) EACH_MOVE_AT(X, 64)
EACH_MOVE(AT_WIDTH)

#define RESIZE_ENTRIES(narrow, wide) \
    ENTRY(WIDEN, wide) ENTRY(SIGNED_WIDEN, wide) ENTRY(NARROW, narrow) ENTRY(INSERT, wide)
#define MOVE_ENTRIES \
    RESIZE_ENTRIES(8, 16) RESIZE_ENTRIES(16, 32) RESIZE_ENTRIES(32, 64) EACH_MOVE(ENTRY)
