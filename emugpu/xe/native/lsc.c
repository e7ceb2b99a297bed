/* Messages to the load/store cache (LSC): global memory, surfaces and local memory. */
#include "checks/checks.h"

enum { LOAD, LOAD_CHANNELS = 2, LOAD_2D, STORE, STORE_CHANNELS = 6, STORE_2D, FENCE = 0x1F };
enum { FLAT, BINDLESS, SCRATCH, BINDING_TABLE };
enum { SCOPE_SUBSLICE = 1 };
static const uint8_t COUNTS[] = {1, 2, 3, 4, 8, 16, 32, 64}, SIZES[] = {0, 0, 4, 8, 1, 2, 0, 0};

static xe_space surface_of(const xe_message *message) {
    const xe_thread *thread = message->thread;
    switch (xe_bits(message->desc, 29, 2)) {
    case BINDLESS: return xe_bindless_surface(thread, message->exdesc);
    case SCRATCH: return xe_scratch(thread);
    default: return xe_bound_surface(thread, message->exdesc >> 24);
    }
}

/* The usual spaces are built in place, since the CPU stalls on a copy of a new struct. GCC makes
 * such a copy if the branches end alike. */
static int find_space(const xe_message *message, xe_space *space) {
    if (message->in->function == XE_SLM) return *space = xe_local_memory(message->thread), 1;
    if (xe_bits(message->desc, 29, 2) != FLAT)
        return *space = surface_of(message), space->kind != XE_NO_SPACE;
    space->kind = XE_FLAT, space->is_global = 1, space->range = (xe_range){0};
    return 1;
}

/* From Xe2 on, the instruction can add a constant to every address. */
static int64_t immediate_offset(const xe_message *message) {
    const xe_instruction *in = message->in;
    if (message->thread->kernel->architecture < XE_2) return 0;
    switch (xe_bits(message->desc, 29, 2)) {
    case FLAT: return xe_signed_bits(message->exdesc, 12, 20);
    case BINDING_TABLE: return xe_signed_bits(message->exdesc, 12, 12);
    default:
        if (!in->exdesc_in_a0) return 0;
        return xe_signed_bits(in->exdesc, 19, 13) * 16 + (int64_t)xe_bits(in->exdesc, 12, 4);
    }
}

static void read_addresses(const xe_message *message, unsigned size, unsigned count, uint64_t *to) {
    const uint64_t offset = (uint64_t)immediate_offset(message);
    const uint64_t kept = message->in->function == XE_SLM ? XE_LOCAL_ADDRESS_MASK
                          : size == 4                     ? UINT32_MAX
                                                          : UINT64_MAX;
    if (size == 8)
        for (unsigned i = 0; i < count; i++)
            to[i] = (xe_bytes_at(message->payload[0] + 8 * i, 8) + offset) & kept;
    else
        for (unsigned i = 0; i < count; i++)
            to[i] = (xe_bytes_at(message->payload[0] + 4 * i, 4) + offset) & kept;
}

static int block(const xe_message *message, xe_scattered *access, size_t size) {
    const int writes = access->access == XE_STORE;
    if (size > (writes ? access->data_bytes : message->response_bytes)) return 0;
    if (message->thread->is_observed)
        xe_observe_access(message, &(xe_transfer){
            access->access, &access->space, .pieces = 1, .addresses = access->addresses,
            .size = size, .components = 1, .registers = writes ? access->data : message->response,
            .is_flag = access->is_flag, .address_list = access->address_list,
            .address_size = access->address_size});
    if (writes) xe_write(message, &access->space, access->addresses[0], access->data, size);
    else xe_read(message->thread, &access->space, access->addresses[0], message->response, size);
    return 1;
}

/* A single word that goes past the first-level cache is a flag between work-groups. */
static int is_flag(const xe_message *message, const xe_scattered *access, unsigned count) {
    const unsigned caching = xe_bits(message->desc, 17, 3);
    return access->space.is_global && message->in->lanes == 1 && count == 1 &&
           (caching == 1 || caching == 2);
}

xe_load_layout xe_lsc_load_layout(const xe_kernel *kernel, const xe_instruction *in) {
    const unsigned operation = xe_bits(in->desc, 0, 6), size = SIZES[xe_bits(in->desc, 9, 3)];
    if ((in->function != XE_UGM && in->function != XE_SLM) || in->desc_in_a0 || operation != LOAD ||
        size < 4 || in->dst.file != XE_GRF)
        return (xe_load_layout){0};
    const unsigned count = COUNTS[xe_bits(in->desc, 12, 3)];
    if (xe_bits(in->desc, 15, 1)) return (xe_load_layout){count, size, 1, size};
    return (xe_load_layout){count, size, in->lanes,
                            size * (unsigned)xe_most(in->lanes, kernel->register_bytes / 4)};
}

int xe_lsc(const xe_message *message) {
    const uint32_t desc = message->desc, operation = xe_bits(desc, 0, 6);
    /* Memory is always coherent. But what follows a fence may signal to other work-groups. */
    if (operation == FENCE) {
        const int is_global = message->in->function != XE_SLM;
        if (is_global && xe_bits(desc, 9, 3) > SCOPE_SUBSLICE) xe_take_turn(message->thread);
        if (message->thread->group->checks) xe_check_fence(message, is_global);
        return 1;
    }
    if (operation == LOAD_2D || operation == STORE_2D)
        return xe_block_2d(message, operation == STORE_2D);
    if (operation <= LOAD_CHANNELS && !message->response) return 1; /* a prefetch */

    const int has_channels = operation == LOAD_CHANNELS || operation == STORE_CHANNELS;
    const int is_atomic = operation >= XE_IINC && operation <= XE_ATOMIC_XOR;
    const int is_block = !has_channels && xe_bits(desc, 15, 1);
    const unsigned count = has_channels ? 4 : COUNTS[xe_bits(desc, 12, 3)];
    const unsigned address_size = 1u << xe_bits(desc, 7, 2);
    const unsigned lanes = is_block ? 1 : message->in->lanes;
    xe_scattered access;
    access.access = is_atomic ? XE_ATOMIC : operation >= STORE ? XE_STORE : XE_LOAD;
    access.atomic = operation;
    access.size = SIZES[xe_bits(desc, 9, 3)];
    if (!(operation == LOAD || operation == STORE || has_channels || is_atomic) || !access.size ||
        address_size < 4 || lanes * address_size > message->payload_bytes[0] ||
        (is_block ? is_atomic || access.size < 4 : count > (is_atomic ? 1 : 8)))
        return 0;

    if (!find_space(message, &access.space)) return 0;
    access.data = message->payload[1], access.data_bytes = message->payload_bytes[1];
    access.address_list = message->payload[0], access.address_size = address_size;
    read_addresses(message, address_size, lanes, access.addresses);
    access.is_flag = (operation == LOAD || operation == STORE) && is_flag(message, &access, count);
    if (access.is_flag && operation == LOAD) {
        uint64_t flag = 0;
        if (!xe_take_turn(message->thread)) return 1;
        xe_read(message->thread, &access.space, access.addresses[0], (uint8_t *)&flag, access.size);
        xe_note_poll(message->thread, access.addresses, &flag, 1);
    }
    if (is_block) return block(message, &access, count * access.size);
    access.components = has_channels ? xe_bits(desc, 12, 4) : xe_all_lanes(count);
    xe_access_lanes(message, &access);
    return 1;
}
