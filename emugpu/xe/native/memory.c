/* Address spaces, and checked accesses to them. */
#include "observers.h"

xe_space xe_scratch(const xe_thread *thread) {
    return (xe_space){XE_SCRATCH,
                      .range = {thread->scratch, thread->kernel->image->scratch_bytes, 1}};
}

static xe_space global_surface(enum xe_space_kind kind, const xe_range *range) {
    return range ? (xe_space){kind, .is_global = 1, .range = *range} : (xe_space){XE_NO_SPACE};
}

xe_space xe_bound_surface(const xe_thread *thread, unsigned index) {
    const xe_dispatch *dispatch = thread->group->dispatch;
    /* 253 is 255 without coherence. The compiler reads Xe-HPG's cross-thread data through it. */
    if (index != 255 && index != 253)
        return global_surface(XE_TABLE_SURFACE, dispatch->bindings[index]);
    const uint32_t in_registers = thread->kernel->image->inline_bytes;
    return (xe_space){XE_TABLE_SURFACE, .range = {thread->cross_thread + in_registers,
                                dispatch->cross_thread_bytes - in_registers}};
}

xe_space xe_bindless_surface(const xe_thread *thread, uint32_t handle) {
    const xe_dispatch *dispatch = thread->group->dispatch;
    const uint32_t index = (handle >> XE_HANDLE_SHIFT) - 1;
    return global_surface(XE_BINDLESS_SURFACE,
                          index < dispatch->surface_count ? &dispatch->surfaces[index] : NULL);
}

static int contains(const xe_range *range, uint64_t address, size_t size) {
    const uint64_t offset = address - (uintptr_t)range->start;
    return offset < range->size && size <= range->size - offset;
}

/* The last allocation that starts at or before the address; else the first, or NULL. */
const xe_range *xe_allocation_before(const xe_dispatch *dispatch, uint64_t address) {
    const xe_range *first = dispatch->ranges;
    for (size_t count = dispatch->range_count; count > 1; count -= count / 2)
        first += (uintptr_t)first[count / 2].start <= address ? count / 2 : 0;
    return dispatch->range_count ? first : NULL;
}

const xe_range *xe_allocation_at(const xe_dispatch *dispatch, uint64_t address) {
    const xe_range *found = xe_allocation_before(dispatch, address);
    return found && contains(found, address, 1) ? found : NULL;
}

uint8_t *xe_find_range(const xe_thread *thread, xe_space *space, uint64_t address, size_t size) {
    const xe_range **recent = &thread->group->recent_ranges[(address >> 18) % XE_RECENT_RANGES];
    if (!*recent || !contains(*recent, address, 1))
        *recent = xe_allocation_at(thread->group->dispatch, address);
    const xe_range own = {thread->private_memory, thread->kernel->image->private_bytes, 1};
    const xe_range *found = *recent;
    /* Functions read their local ids from the cross-thread data, by a flat address. */
    const xe_range data = {thread->cross_thread, thread->group->dispatch->cross_thread_bytes};
    if (!found) found = contains(&data, address, size) ? &data : &own;
    if (!contains(found, address, size)) return NULL;
    space->range = *found;
    return found->start + (address - (uintptr_t)found->start);
}

/* A read that is not wholly inside one range. Intel's own kernels make these. */
void xe_read_edge(const xe_thread *thread, xe_space *space, uint64_t address, uint8_t *to,
                  size_t size) {
    if (space->kind != XE_FLAT) {
        const size_t inside = address < space->range.size ? space->range.size - address : 0;
        if (inside) memcpy(to, space->range.start + address, inside);
        memset(to + inside, 0, size - inside);
        return;
    }
    for (size_t at = 0; at < size; at++) {
        const uint8_t *from = xe_locate(thread, space, address + at, 1);
        to[at] = from ? *from : XE_POISON;
    }
}

static void fail_write(const xe_message *message, const xe_space *space, uint64_t address,
                       size_t size) {
    if (space->kind == XE_BINDLESS_SURFACE)
        address = (uintptr_t)space->range.start + (int32_t)address;
    if (space->is_global) return xe_fail_write(message->thread, message->in, address, size);
    xe_fail(message->thread, message->in, XE_BAD_ACCESS,
            "it writes %zu bytes at offset %llu, outside its %zu bytes of %s memory", size,
            (unsigned long long)address, space->range.size,
            space->kind == XE_LOCAL ? "local" : "private");
}

/* Returns 0 if the launch has failed. The checks report a bad write instead, and it is dropped. */
int xe_write(const xe_message *message, xe_space *space, uint64_t address, const uint8_t *from,
             size_t size) {
    xe_thread *thread = message->thread;
    uint8_t *to = xe_locate(thread, space, address, size);
    if (to && space->range.writable) {
        memcpy(to, from, size);
    } else if (space->kind != XE_TABLE_SURFACE && !thread->group->checks) {
        fail_write(message, space, address, size);
        return 0;
    } else if (space->kind != XE_FLAT && address < space->range.size && space->range.writable) {
        memcpy(space->range.start + address, from, space->range.size - address);
    }
    thread->group->changes += space->is_global;
    return 1;
}

/* The usual case: move the lanes while they stay in the first one's range, and return the rest.
 * `stores`, `size` and `slot` are constants wherever this and the next three are inlined. */
EMU_INLINE uint32_t move_in_range(const xe_message *message, xe_scattered *access, int stores,
                                  unsigned size, unsigned slot, unsigned count) {
    const uint64_t *addresses = access->addresses;
    uint32_t left = message->enabled;
    if (!xe_locate(message->thread, &access->space, addresses[__builtin_ctz(left)], count * size) ||
        (stores && !access->space.range.writable))
        return left;
    uint8_t *const start = access->space.range.start,
                   *const registers = stores ? (uint8_t *)access->data : message->response;
    const uint64_t origin = access->space.kind == XE_FLAT ? (uintptr_t)start : 0,
                   last = access->space.range.size - count * size, pitch = access->pitch;
    for (; left; left &= left - 1) {
        const uint64_t lane = __builtin_ctz(left), offset = addresses[lane] - origin;
        if (offset > last) break;
        for (uint32_t i = 0; i < count; i++) {
            uint8_t *element = start + offset + i * size,
                    *own = registers + lane * slot + i * pitch;
            if (stores) memcpy(element, own, size);
            else xe_put_bytes(own, xe_bytes_at(element, size), slot);
        }
    }
    return left;
}

EMU_INLINE uint32_t move_usual_lanes(const xe_message *message, xe_scattered *access, int stores,
                                     unsigned size, unsigned slot) {
    const unsigned components = access->components;
    if (components == 1) return move_in_range(message, access, stores, size, slot, 1);
    if (components == 15) return move_in_range(message, access, stores, size, slot, 4);
    if (components & (components + 1)) return message->enabled;
    return move_in_range(message, access, stores, size, slot, __builtin_ctz(components + 1));
}

EMU_INLINE void gather(const xe_message *message, xe_scattered *access, unsigned size,
                       unsigned slot) {
    const size_t extent = size * (32 - __builtin_clz(access->components));
    XE_EACH_LANE(lane, move_usual_lanes(message, access, 0, size, slot)) {
        uint8_t edge[8 * 8], *to = message->response + lane * slot;
        const uint64_t address = access->addresses[lane];
        const uint8_t *from = xe_locate(message->thread, &access->space, address, extent);
        if (!from)
            xe_read_edge(message->thread, &access->space, address, edge, extent), from = edge;
        XE_EACH_LANE(component, access->components) {
            xe_put_bytes(to, xe_bytes_at(from + component * size, size), slot);
            to += access->pitch;
        }
    }
}

EMU_INLINE void scatter(const xe_message *message, xe_scattered *access, unsigned size,
                        unsigned slot) {
    message->thread->group->changes += access->space.is_global;
    XE_EACH_LANE(lane, move_usual_lanes(message, access, 1, size, slot)) {
        const uint8_t *from = access->data + lane * slot;
        XE_EACH_LANE(component, access->components) {
            const uint64_t address = access->addresses[lane] + component * size;
            uint8_t *to = xe_locate(message->thread, &access->space, address, size);
            if (to && access->space.range.writable) memcpy(to, from, size);
            else if (!xe_write(message, &access->space, address, from, size)) return;
            from += access->pitch;
        }
    }
}

/* Only the work-group that has the turn gets here for global memory, so the CPU needs no atomics.
 */
static void update(const xe_message *message, xe_scattered *access) {
    xe_thread *thread = message->thread;
    const unsigned size = access->size, operands = xe_atomic_operands(access->atomic);
    uint64_t olds[XE_MAX_LANES] = {0};
    for (uint32_t i = 0; i < message->in->lanes; i++) {
        const uint32_t lane = (uint32_t)xe_shuffled(thread->group->dispatch->launch,
                                                    thread->number, i, message->in->lanes);
        if (!(message->enabled >> lane & 1)) continue;
        const uint8_t *data = access->data + lane * access->slot;
        xe_read(thread, &access->space, access->addresses[lane], (uint8_t *)&olds[lane], size);
        const uint64_t result = xe_atomic_result(
            access->atomic, size, olds[lane], operands > 0 ? xe_bytes_at(data, size) : 0,
            operands > 1 ? xe_bytes_at(data + access->pitch, size) : 0);
        const int exists = xe_locate(thread, &access->space, access->addresses[lane], size) != NULL;
        if (access->atomic == XE_ATOMIC_LOAD || (exists && !memcmp(&result, &olds[lane], size)))
            continue;
        if (!xe_write(message, &access->space, access->addresses[lane], (const uint8_t *)&result,
                      size))
            return;
    }
    if (!message->response) return;
    XE_EACH_LANE(lane, message->enabled)
        xe_put_bytes(message->response + lane * access->slot, olds[lane], access->slot);
    if (access->space.is_global) xe_note_poll(thread, access->addresses, olds, message->enabled);
}

/* The bytes of registers that `count` components reach. */
static size_t extent(const xe_message *message, const xe_scattered *access, unsigned count) {
    return count ? (count - 1) * access->pitch + message->in->lanes * access->slot : 0;
}

void xe_access_lanes(const xe_message *message, xe_scattered *access) {
    access->slot = access->size == 8 ? 8 : 4;
    access->pitch = access->slot * xe_padded_lanes(message);
    const unsigned count = __builtin_popcount(access->components);
    const unsigned sent = access->access == XE_ATOMIC  ? xe_atomic_operands(access->atomic)
                          : access->access == XE_STORE ? count
                                                       : 0;
    const unsigned returned = message->response && access->access != XE_STORE ? count : 0;
    if (!count || extent(message, access, sent) > access->data_bytes ||
        extent(message, access, returned) > message->response_bytes)
        return xe_unknown_message(message);

    if (access->access == XE_ATOMIC && access->space.is_global && !xe_take_turn(message->thread))
        return;
    if (message->thread->is_observed) xe_observe_lanes(message, access);
    if (access->access == XE_ATOMIC) {
        update(message, access);
    } else if (access->access == XE_STORE) {
        if (access->size == 4) scatter(message, access, 4, 4);
        else if (access->size == 2) scatter(message, access, 2, 4);
        else if (access->size == 1) scatter(message, access, 1, 4);
        else scatter(message, access, 8, 8);
    } else if (message->response) {
        if (access->size == 4) gather(message, access, 4, 4);
        else if (access->size == 2) gather(message, access, 2, 4);
        else if (access->size == 1) gather(message, access, 1, 4);
        else gather(message, access, 8, 8);
    }
}
