/* LSC's 2D block messages, which move a rectangle of a row-major matrix. */
#include "checks/checks.h"

enum { MAX_BLOCK_BYTES = 4096 };

typedef struct {
    uint64_t base;
    int64_t surface_bytes, surface_rows, pitch; /* of the matrix */
    int64_t left, top;                          /* in bytes and rows */
    unsigned size, width, height, count;        /* `count` blocks lie side by side */
} rectangle;

static rectangle rectangle_of(const xe_message *message) {
    uint32_t words[8];
    memcpy(words, message->payload[0], sizeof words);
    const int has_offsets = message->thread->kernel->architecture >= XE_2;
    const unsigned size = 1u << xe_bits(message->desc, 9, 2);
    const int64_t x = (int32_t)words[5], y = (int32_t)words[6];
    return (rectangle){
        .base = words[0] | (uint64_t)words[1] << 32,
        .surface_bytes = (int64_t)words[2] + 1,
        .surface_rows = (int64_t)words[3] + 1,
        .pitch = (int64_t)xe_bits(words[4], 0, 24) + 1,
        .left = (x + (has_offsets ? xe_signed_bits(message->exdesc, 12, 10) : 0)) * size,
        .top = y + (has_offsets ? xe_signed_bits(message->exdesc, 22, 10) : 0),
        .size = size,
        .width = xe_bits(words[7], 0, 8) + 1,
        .height = xe_bits(words[7], 8, 8) + 1,
        .count = xe_bits(words[7], 16, 4) + 1,
    };
}

/* The part of one of the rectangle's rows that lies inside the matrix. */
typedef struct { uint64_t address; size_t skipped, size; } row_part;

static row_part inside(const rectangle *r, unsigned row) {
    const int64_t y = r->top + row, right = r->left + r->count * r->width * r->size;
    const int64_t start = r->left > 0 ? r->left : 0;
    const int64_t end = right < r->surface_bytes ? right : r->surface_bytes;
    if (y < 0 || y >= r->surface_rows || start >= end) return (row_part){0};
    return (row_part){r->base + (uint64_t)(y * r->pitch + start), start - r->left, end - start};
}

/* `rows` has the rectangle's rows, `pitch` bytes apart. */
static void observe(const xe_message *message, const rectangle *r, enum xe_access access,
                    const uint8_t *rows, size_t pitch) {
    const xe_space space = xe_flat_memory();
    for (unsigned top = 0; top < r->height; top += XE_MAX_LANES) {
        uint64_t addresses[XE_MAX_LANES];
        xe_transfer transfer = {access, &space, .addresses = addresses, .components = 1,
                                .step = pitch, .is_2d = 1, .address_list = message->payload[0],
                                .address_size = 31};
        for (unsigned y = 0; y < xe_least(r->height - top, XE_MAX_LANES); y++) {
            const row_part part = inside(r, top + y);
            if (!part.size) continue;
            addresses[y] = part.address, transfer.pieces |= 1u << y, transfer.size = part.size;
            transfer.registers = rows ? rows + top * pitch + part.skipped : NULL;
        }
        if (transfer.pieces) xe_observe_access(message, &transfer);
    }
}

EMU_INLINE void copy_rows(uint8_t *to, size_t to_pitch, const uint8_t *from, size_t pitch,
                          unsigned rows, size_t size) {
    for (unsigned y = 0; y < rows; y++) memcpy(to + y * to_pitch, from + y * pitch, size);
}

typedef uint32_t four_dwords __attribute__((vector_size(16), aligned(1)));

static void transpose_dwords(uint8_t *to, size_t to_pitch, const uint8_t *from, size_t pitch,
                             unsigned width, unsigned height) {
    for (unsigned y = 0; y < height; y += 4)
        for (unsigned x = 0; x < width; x += 4) {
            four_dwords rows[4], pairs[4];
            for (int i = 0; i < 4; i++)
                rows[i] = *(const four_dwords *)(from + (y + i) * pitch + 4 * x);
            for (int i = 0; i < 4; i += 2) {
                pairs[i] = (four_dwords){rows[i][0], rows[i + 1][0], rows[i][1], rows[i + 1][1]};
                pairs[i + 1] =
                    (four_dwords){rows[i][2], rows[i + 1][2], rows[i][3], rows[i + 1][3]};
            }
            for (int i = 0; i < 2; i++) {
                const four_dwords low = pairs[i], high = pairs[i + 2];
                uint8_t *column = to + (x + 2 * i) * to_pitch + 4 * y;
                *(four_dwords *)column = (four_dwords){low[0], low[1], high[0], high[1]};
                *(four_dwords *)(column + to_pitch) =
                    (four_dwords){low[2], low[3], high[2], high[3]};
            }
        }
}

/* VNNI: each dword gets one column of `4 / size` rows. `height` is a multiple of that. */
EMU_INLINE void interleave_rows(uint8_t *restrict to, const uint8_t *restrict from, size_t pitch,
                                size_t width, unsigned height, size_t size) {
    for (unsigned y = 0; y < height; y += 4 / size, to += 4 * xe_next_power_of_two(width))
        for (size_t x = 0; x < width; x++)
            for (size_t i = 0; i < 4 / size; i++)
                memcpy(to + 4 * x + i * size, from + (y + i) * pitch + x * size, size);
}

typedef uint8_t sixteen_bytes __attribute__((vector_size(16), aligned(1)));
typedef uint16_t eight_words __attribute__((vector_size(16), aligned(1)));

/* Store the words of two vectors in turns. */
EMU_INLINE void zip_words(uint8_t *to, eight_words x, eight_words y) {
    *(eight_words *)to = (eight_words){x[0], y[0], x[1], y[1], x[2], y[2], x[3], y[3]};
    *(eight_words *)(to + 16) = (eight_words){x[4], y[4], x[5], y[5], x[6], y[6], x[7], y[7]};
}

/* Eight bytes of two vectors in turns, from byte n on. */
EMU_INLINE eight_words zip_bytes(sixteen_bytes x, sixteen_bytes y, const int n) {
    return (eight_words)(sixteen_bytes){x[n],     y[n],     x[n + 1], y[n + 1], x[n + 2], y[n + 2],
                                        x[n + 3], y[n + 3], x[n + 4], y[n + 4], x[n + 5], y[n + 5],
                                        x[n + 6], y[n + 6], x[n + 7], y[n + 7]};
}

/* `interleave_rows` for 16 columns, which is what DPAS takes. */
static void interleave_sixteen(uint8_t *to, const uint8_t *from, size_t pitch, unsigned height,
                               size_t size) {
    for (unsigned y = 0; size == 2 && y < height; y += 2, to += 64, from += 2 * pitch)
        for (int at = 0; at < 32; at += 16)
            zip_words(to + 2 * at, *(const eight_words *)(from + at),
                      *(const eight_words *)(from + pitch + at));
    for (unsigned y = 0; size == 1 && y < height; y += 4, to += 64, from += 4 * pitch) {
        sixteen_bytes rows[4];
        for (int i = 0; i < 4; i++) rows[i] = *(const sixteen_bytes *)(from + i * pitch);
        zip_words(to, zip_bytes(rows[0], rows[1], 0), zip_bytes(rows[2], rows[3], 0));
        zip_words(to + 32, zip_bytes(rows[0], rows[1], 8), zip_bytes(rows[2], rows[3], 8));
    }
}

static void arrange(const xe_message *message, const rectangle *r, uint8_t *to, const uint8_t *from,
                    size_t pitch) {
    const size_t row_bytes = r->width * r->size;
    if (xe_bits(message->desc, 15, 1)) {
        const size_t to_pitch = xe_next_power_of_two(r->height) * r->size;
        if (r->size == 4 && r->width % 4 == 0 && r->height % 4 == 0)
            return transpose_dwords(to, to_pitch, from, pitch, r->width, r->height);
        for (unsigned x = 0; x < r->width; x++)
            copy_rows(to + x * to_pitch, r->size, from + x * r->size, pitch, r->height, r->size);
    } else if (xe_bits(message->desc, 7, 1)) {
        if (r->width == 16) interleave_sixteen(to, from, pitch, r->height, r->size);
        else if (r->size == 2) interleave_rows(to, from, pitch, r->width, r->height, 2);
        else interleave_rows(to, from, pitch, r->width, r->height, 1);
    } else if (row_bytes == 64) copy_rows(to, 64, from, pitch, r->height, 64);
    else if (row_bytes == 32) copy_rows(to, 32, from, pitch, r->height, 32);
    else copy_rows(to, xe_next_power_of_two(row_bytes), from, pitch, r->height, row_bytes);
}

/* The checks mark the rows in the temporaries, and the marks are then arranged as the data is. */
static void observe_load(const xe_message *message, const rectangle *r, size_t block_bytes) {
    const size_t row_bytes = r->count * r->width * r->size, size = r->height * row_bytes;
    const uint8_t *rows = message->thread->registers + XE_TEMPORARIES_AT;
    if (!message->thread->group->checks) return observe(message, r, XE_LOAD, NULL, row_bytes);
    xe_shadow *shadow = xe_shadow_of(message->thread);
    xe_define(shadow, rows, size);
    observe(message, r, XE_LOAD, rows, row_bytes);
    xe_define(shadow, message->response, r->count * block_bytes);
    const xe_taint any = xe_any_taint(shadow, rows, size);
    if (!any.bits) return;
    uint8_t undefined[MAX_BLOCK_BYTES], arranged[MAX_BLOCK_BYTES] = {0};
    for (size_t at = 0; at < size; at++)
        undefined[at] = (uint8_t)xe_taint_at(shadow, rows + at, 1).bits;
    for (unsigned block = 0; block < r->count; block++)
        arrange(message, r, arranged + block * block_bytes, undefined + block * r->width * r->size,
                row_bytes);
    for (size_t at = 0; at < r->count * block_bytes; at += 8)
        xe_set_taint(shadow, message->response + at, 8,
                     (xe_taint){xe_bytes_at(arranged + at, 8), any.origin});
}

static int load(const xe_message *message, const rectangle *r) {
    const int transposes = xe_bits(message->desc, 15, 1), is_vnni = xe_bits(message->desc, 7, 1);
    const size_t row_bytes = r->count * r->width * r->size, dense = r->width * r->height * r->size;
    /* In registers a row is padded to a power of two, and a block to whole registers. */
    const size_t elements = transposes ? r->width * xe_next_power_of_two(r->height)
                                       : r->height * xe_next_power_of_two(r->width);
    const size_t block_bytes = xe_round_up(elements * r->size, 64);
    if (r->count * block_bytes > xe_least(message->response_bytes, MAX_BLOCK_BYTES) ||
        (is_vnni && (transposes || r->size > 2 || r->height * r->size % 4)))
        return 0;

    if (message->thread->is_observed) observe_load(message, r, block_bytes);
    xe_space space = xe_flat_memory();
    const row_part first = inside(r, 0), last = inside(r, r->height - 1);
    const uint8_t *from = NULL;
    size_t pitch = r->pitch;
    if (first.size == row_bytes && last.size == row_bytes)
        from =
            xe_locate(message->thread, &space, first.address, (r->height - 1) * pitch + row_bytes);
    uint8_t clipped[MAX_BLOCK_BYTES];
    if (!from) {
        from = memset(clipped, 0, r->height * row_bytes), pitch = row_bytes;
        for (unsigned y = 0; y < r->height; y++) {
            const row_part part = inside(r, y);
            if (part.size)
                xe_read(message->thread, &space, part.address, clipped + y * pitch + part.skipped,
                        part.size);
        }
    }
    if (dense != block_bytes) memset(message->response, 0, r->count * block_bytes);
    for (unsigned block = 0; block < r->count; block++)
        arrange(message, r, message->response + block * block_bytes,
                from + block * r->width * r->size, pitch);
    return 1;
}

/* The kernel knows best what it needs next. A prefetch may have any address. */
static int prefetch(const rectangle *r) {
    for (unsigned y = 0; y < r->height; y++)
        __builtin_prefetch(
            (const void *)(uintptr_t)(r->base + (uint64_t)((r->top + y) * r->pitch + r->left)), 0,
            2);
    return 1;
}

static int store(const xe_message *message, const rectangle *r) {
    const size_t pitch = xe_next_power_of_two(r->width) * r->size;
    if (r->count != 1 || xe_bits(message->desc, 15, 1) || xe_bits(message->desc, 7, 1) ||
        r->height * pitch > message->payload_bytes[1])
        return 0;
    if (message->thread->is_observed) observe(message, r, XE_STORE, message->payload[1], pitch);
    xe_space space = xe_flat_memory();
    for (unsigned y = 0; y < r->height; y++) {
        const row_part part = inside(r, y);
        if (part.size && !xe_write(message, &space, part.address,
                                   message->payload[1] + y * pitch + part.skipped, part.size))
            break;
    }
    return 1;
}

int xe_block_2d(const xe_message *message, int stores) {
    if (message->thread->kernel->architecture == XE_HPG || message->in->function == XE_SLM ||
        message->payload_bytes[0] < 32 || xe_bits(message->desc, 11, 1) ||
        xe_bits(message->desc, 29, 2))
        return 0;
    const rectangle r = rectangle_of(message);
    return stores ? store(message, &r) : message->response ? load(message, &r) : prefetch(&r);
}
