/* Dropout's random numbers: Philox4x32-10 (Salmon et al., 2011) with oneDNN's counter. */
#ifndef EMU_PHILOX_H
#define EMU_PHILOX_H

/* The 32 random bits of the element at `position` in the row-major result. */
EMU_INLINE emu_u32 emu_random(emu_u32 position, emu_u32 seed) {
    emu_u32 c0 = position & ~3u, c1 = c0 + 1u, c2 = c0 + 2u, c3 = c0 + 3u;
#pragma GCC unroll 10
    for (emu_u32 pass = 0; pass < 10u; pass++) {
        emu_u32 next0 = emu_mul_hi(0xCD9E8D57u, c2) ^ c1 ^ (seed + pass * 0x9E3779B9u);
        emu_u32 next2 = emu_mul_hi(0xD2511F53u, c0) ^ c3 ^ (seed + pass * 0xBB67AE85u);
        c1 = 0xCD9E8D57u * c2;
        c3 = 0xD2511F53u * c0;
        c0 = next0;
        c2 = next2;
    }
    emu_u32 low = position & 1u ? c1 : c0, high = position & 1u ? c3 : c2;
    return position & 2u ? high : low;
}

#endif
