/* Reads lines of 16-bit values from the user's arrays, a chunk at a time. */

INLINE ptrdiff_t at_most(ptrdiff_t value, ptrdiff_t limit) { return value < limit ? value : limit; }

/* What is left of the lines from k index h, and from one line on. */
INLINE emu_lines lines_from(emu_lines lines, ptrdiff_t h, ptrdiff_t line) {
    lines.data += h * lines.along + line * lines.across;
    lines.depth -= h, lines.count -= line;
    return lines;
}

/* A plain addition would let GCC keep every row's offset, for which there are too few registers. */
INLINE const char *next_row(const char *row, ptrdiff_t pitch) {
    uintptr_t next = (uintptr_t)row + (uintptr_t)pitch;
    __asm__("" : "+r"(next));
    return (const char *)next;
}

/* Copy the first chunk of the first LANES lines, and pad it with zeros. */
KERNEL void copy_padded(const emu_lines *from, uint16_t to[LANES][EMU_CHUNK_TERMS]) {
    const emu_lines lines = *from;
    const ptrdiff_t depth = at_most(lines.depth, EMU_CHUNK_TERMS);
    const ptrdiff_t count = at_most(lines.count, LANES);
    for (ptrdiff_t l = 0; l < LANES; l++)
        UNROLL for (int h = 0; h < EMU_CHUNK_TERMS; h += PANEL) {
            uvec words = {0};
            if (lines.along == 2 && l < count && h < depth)
                words = load_first(lines_from(lines, h, l).data, at_most(depth - h, PANEL));
            memcpy(&to[l][h], &words, sizeof words);
        }
    for (ptrdiff_t h = 0; lines.along != 2 && h < depth; h++)
        for (ptrdiff_t l = 0; l < count; l++) memcpy(&to[l][h], lines_from(lines, h, l).data, 2);
}

/* Read the first chunk of the first LANES lines, so that each lane has one line's pairs. */
INLINE void transpose_chunk(uvec pairs[CHUNK_PAIRS], emu_lines lines) {
    uint16_t padded[LANES][EMU_CHUNK_TERMS];
    if (lines.along != 2 || lines.depth < EMU_CHUNK_TERMS || lines.count < LANES) {
        const emu_lines part = lines;
        copy_padded(&part, padded);
        lines.data = (const char *)padded, lines.across = sizeof padded[0];
    }
    const char *line = lines.data;
    UNROLL for (int l = 0; l < LANES; l++, line = next_row(line, lines.across))
        UNROLL for (int first = 0; first < CHUNK_PAIRS; first += LANES)
            pairs[first + l] = (uvec)vec_load((const emu_word *)line + first);
    UNROLL for (int first = 0; first < CHUNK_PAIRS; first += LANES) transpose((vec *)pairs + first);
}

/* How far to prefetch from element `at` of a run. Near its end, go on to the run that is read next,
 * which begins `next` bytes after this one. */
INLINE ptrdiff_t bytes_ahead(ptrdiff_t at, ptrdiff_t length, ptrdiff_t next) {
    const ptrdiff_t elements = at_most(length, 256);
    return at + elements < length ? 2 * elements : next + 2 * (elements - length);
}

/* Prefetches one chunk of each of LANES lines that are contiguous along k. */
typedef struct {
    const char *line;
    ptrdiff_t across;
} prefetcher;

INLINE prefetcher ahead_of_group(const emu_lines *group, ptrdiff_t h) {
    const ptrdiff_t ahead = 2 * h + bytes_ahead(h, group->depth, LANES * group->across);
    return (prefetcher){next_row(group->data, ahead), group->across};
}

/* Spread a chunk's prefetches over its pairs. GCC keeps each one behind the work on `result`. */
INLINE void prefetch_for_pair(prefetcher *ahead, int pair, uvec *result) {
    if (pair % (CHUNK_PAIRS / LANES)) return;
    prefetch_to_l2(ahead->line, 0);
    ahead->line = next_row(ahead->line, ahead->across);
    __asm__("" : "+r"(ahead->line), "+v"(*result));
}
