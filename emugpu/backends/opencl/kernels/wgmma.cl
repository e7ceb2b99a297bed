/* Hopper's warp-group instructions, fed by its tensor memory accelerator.
 *
 * One work-item loads panels into a ring of STAGES buffers. Each further group of four warps
 * multiplies 64 rows of src by the tile's weights. A work-group stays, and takes tiles in turn.
 * OpenCL's launches ignore clusters, so work-groups cannot share a load.
 */

#define ITEMS (128 + 32 * WG_N)
#define DEPTH (128 / TERM_BYTES)
#define STEP_TERMS (DEPTH / 4)

/* A panel has 128 bytes of each row. Of src it may hold fewer rows than are multiplied: the rest
 * are whatever follows in memory, and their outputs are never stored. */
#define ROWS(side) EITHER(side, TILE_M, SRC_ROWS)
#define PANEL(side) EITHER(side, SRC_ROWS * 128, 0)
#define STAGE_BYTES ((SRC_ROWS + TILE_M) * 128)
#define BOX_ROWS(side) (ALONG_K(side) ? ROWS(side) : 64)

/* Local memory holds two tensor maps, two barriers for each buffer, and then the buffers. */
#define FULL(ring) ((ring).base + 256 + 16 * (ring).slot)
#define EMPTY(ring) (FULL(ring) + 8)
#define BUFFER(ring) ((ring).base + 1024 + (ring).slot * STAGE_BYTES)
typedef struct { uint base, slot, phase; } Ring;

EMU_INLINE void advance(Ring *ring) {
    if (++ring->slot == STAGES) ring->slot = 0, ring->phase ^= 1;
}

EMU_INLINE void await(uint barrier, uint phase) {
    uint done;
    do {
        asm volatile(HOPPER("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; "
                            "selp.u32 %0, 1, 0, p;}")
                     : "=r"(done) : "r"(barrier), "r"(phase) : "memory");
    } while (!done);
}

EMU_INLINE __global uchar *map_of(const Job *job, int side) {
    return job->scratch + (2 * get_group_id(0) + side) * 128;
}

#define SET(field, value) asm volatile( \
    HOPPER("tensormap.replace.tile." field ".shared::cta.b1024.b32 [%0], " value ";") \
    :: "r"(draft) : "memory")
#define SET_TO(field, bits, dim, kind, value) asm volatile( \
    HOPPER("tensormap.replace.tile." field ".shared::cta.b1024." bits " [%0], " dim "%1;") \
    :: "r"(draft), kind(value) : "memory")

/* A warp describes a factor to the accelerator, which reads zeros beyond its ends. */
EMU_INLINE void describe(const Call *call, const Job *job, int side, uint draft) {
    long4 place = job->places[side];
    int rows = EITHER(side, call->end_m, call->end_n);
    asm volatile(HOPPER("st.shared.u32 [%0], 0;") :: "r"(draft + 4 * LANE) : "memory");
    asm volatile("bar.warp.sync -1;" ::: "memory");
    if (LANE == 0) {
        SET_TO("global_address", "b64", "", "l", first_entry(call, job, side));
        SET("rank", "2");
        SET_TO("box_dim", "b32", "0, ", "r", DEPTH);
        SET_TO("box_dim", "b32", "1, ", "r", BOX_ROWS(side));
        SET("box_dim", "2, 1");
        SET_TO("global_dim", "b32", "0, ", "r", ALONG_K(side) ? job->terms : rows);
        SET_TO("global_dim", "b32", "1, ", "r", ALONG_K(side) ? rows : job->terms);
        SET_TO("global_dim", "b32", "2, ", "r", (int)place.w);
        SET_TO("global_stride", "b64", "0, ", "l", place.y);
        SET_TO("global_stride", "b64", "1, ", "l", place.z);
        SET("element_stride", "0, 1");
        SET("element_stride", "1, 1");
        SET("element_stride", "2, 1");
        if (side == SIDE_A) SET("elemtype", A_ELEMENT);
        else SET("elemtype", B_ELEMENT);
        SET("interleave_layout", "0");
        SET("swizzle_mode", "3");
        SET("fill_mode", "0");
    }
    asm volatile("bar.warp.sync -1;" ::: "memory");
    asm volatile(HOPPER("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu"
                        ".sync.aligned [%0], [%1], 128;")
                 :: "l"(map_of(job, side)), "r"(draft) : "memory");
    asm volatile(HOPPER("fence.proxy.tensormap::generic.acquire.gpu [%0], 128; "
                        "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;")
                 :: "l"(map_of(job, side)) : "memory");
}

EMU_INLINE void load_panel(const Job *job, Ring ring, int side, int first_row, int h, int entry) {
    UNROLLED for (int box = 0; box < ROWS(side); box += BOX_ROWS(side)) {
        int row = first_row + box, x = ALONG_K(side) ? h : row, y = ALONG_K(side) ? row : h;
        asm volatile(
            HOPPER("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
                   "[%0], [%1, {%2, %3, %4}], [%5];")
            :: "r"(BUFFER(ring) + PANEL(side) + box * 128), "l"(map_of(job, side)),
               "r"(x), "r"(y), "r"(entry), "r"(FULL(ring)) : "memory");
    }
}

EMU_INLINE int entry_of(const Call *call, const Job *job, int side) {
    long bytes = entry_bytes(call, job, side);
    return bytes ? bytes / job->places[side].z : 0;
}

#define EACH_WORK(index) \
    ROLLED for (uint index = get_group_id(0), all = count_work(call, job); index < all; \
                index += get_num_groups(0))

EMU_INLINE void load_panels(Call *call, const Job *job, Ring ring) {
    EACH_WORK(index) {
        Work work = work_at(call, job, index);
        call->batch = work.batch;
        int entry_a = entry_of(call, job, SIDE_A), entry_b = entry_of(call, job, SIDE_B);
        ROLLED for (int h = work.begin; h < work.end; h += DEPTH, advance(&ring)) {
            await(EMPTY(ring), ring.phase ^ 1);
            asm volatile(HOPPER("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;")
                         :: "r"(FULL(ring)), "r"(STAGE_BYTES) : "memory");
            load_panel(job, ring, SIDE_A, work.i, h, entry_a);
            load_panel(job, ring, SIDE_B, work.j, h, entry_b);
        }
    }
}

/* A warp has done with a buffer. */
EMU_INLINE void release(uint barrier) {
    if (LANE == 0)
        asm volatile(HOPPER("mbarrier.arrive.shared::cta.b64 _, [%0];") :: "r"(barrier) : "memory");
}

/* Where an instruction finds a factor: swizzled in 128 bytes, with 1024 bytes from eight lines to
 * the next and, if lines run across k, 8192 from 64 rows to the next. */
EMU_INLINE ulong descriptor(uint panel, int side, int step) {
    uint low = ((panel & 0x3FFFF) >> 4) + step * (ALONG_K(side) ? 2 : 128);
    return 0x4000004000000000ul | (low | (ALONG_K(side) ? 1 : 512) << 16);
}

EMU_INLINE void multiply(float *sums, Ring ring, int warp, int step, int continues) {
    ulong src = descriptor(BUFFER(ring) + PANEL(SIDE_B) + warp / 4 * 8192, SIDE_B, step);
    ulong weights = descriptor(BUFFER(ring) + PANEL(SIDE_A), SIDE_A, step);
    asm volatile(HOPPER(INSTRUCTION)
                 : EACH_SUM : "l"(src), "l"(weights), "r"(continues) : "memory");
}

/* The compiler must not move a use of the sums across the instructions that own them. */
EMU_INLINE void pin(float *sums) {
    UNROLLED for (int e = 0; e < SUMS; e++) asm volatile("" : "+f"(sums[e]) :: "memory");
}

#define BEGIN_BATCH() asm volatile(HOPPER("wgmma.fence.sync.aligned;") ::: "memory")
#define END_BATCH() asm volatile(HOPPER("wgmma.commit_group.sync.aligned;") ::: "memory")
#define AWAIT_ALL_BUT(count) \
    asm volatile(HOPPER("wgmma.wait_group.sync.aligned " #count ";") ::: "memory")

/* A work-item's sums come in fours: two neighbours along m, and those 8 further along n.
 * Four such, 8 apart along m, make a slice. */
EMU_INLINE Slice slice_at(const Call *call, Work work, int warp, int first_sum) {
    Slice slice = {
        work.i + 2 * first_sum + LANE % 4 * 2, work.j + 16 * warp + LANE / 4,
        call->end_m, call->end_n};
    return slice;
}

EMU_INLINE int sum_of(int e) { return e % 8 / 2 * 4 + e / 8 * 2 + e % 2; }

#if CHUNK
/* Add a chunk's sums to the totals, as the reduction's innermost level says. */
EMU_INLINE void join_chunk(
    const Call *call, Work work, int warp, int h, float *totals, float *sums
) {
    const Level level = CHUNK_LEVEL;
    UNROLLED for (int first = 0; first < SUMS; first += SLICE) {
        Slice slice = slice_at(call, work, warp, first);
        UNROLLED for (int e = 0; e < SLICE; e++) {
            int i = min(output_i(slice, e), call->end_m - 1);
            int j = min(output_j(slice, e), call->end_n - 1);
            float part = sums[first + sum_of(e)], fused = 1.0f;
            UNROLLED for (int number = 0; number < CHUNK_SCALES; number++) {
                Table table = open_table(call, level.scale[number]);
                float scale = level_scale(table, level.along[number], i, j, h);
                if (level.fused && number == CHUNK_SCALES - 1) fused = scale;
                else part *= scale;
            }
            totals[first + sum_of(e)] = joined(level, totals[first + sum_of(e)], part, fused);
        }
    }
}

#define RUN_STEPS LESSER(4, CHUNK / STEP_TERMS)

EMU_INLINE void sum_part(
    const Call *call, const Job *job, Work work, int warp, Ring *ring, float *totals
) {
    const Level level = CHUNK_LEVEL;
    float sums[SUMS];
    UNROLLED for (int e = 0; e < SUMS; e++) sums[e] = 0.0f, totals[e] = as_float(level.empty);
    if (work.begin == work.end) UNROLLED for (int e = 0; e < SUMS; e++) totals[e] = 0.0f;
    ROLLED for (int h = work.begin; h < work.end; h += DEPTH, advance(ring)) {
        await(FULL(*ring), ring->phase);
        UNROLLED for (int first = 0; first < 4; first += RUN_STEPS) {
            int at = h + first * STEP_TERMS, within = CHUNK > DEPTH ? (at - work.begin) % CHUNK : 0;
            pin(sums);
            BEGIN_BATCH();
            UNROLLED for (int step = first; step < first + RUN_STEPS; step++)
                multiply(sums, *ring, warp, step, step > first || within);
            END_BATCH();
            AWAIT_ALL_BUT(0);
            pin(sums);
            if (first + RUN_STEPS == 4) release(EMPTY(*ring));
            bool ends = within + DEPTH >= CHUNK || h + DEPTH >= work.end;
            if (!ends || at >= work.end) continue;
            int first_term = CHUNK_SCALES ? term_at(job, at - within) : 0;
            join_chunk(call, work, warp, first_term, totals, sums);
        }
    }
}
#else
EMU_INLINE void sum_part(
    const Call *call, const Job *job, Work work, int warp, Ring *ring, float *sums
) {
    UNROLLED for (int first = 0; first < SUMS; first += SLICE) {
        UNROLLED for (int e = 0; e < SLICE; e++)
            sums[first + sum_of(e)] = start_of(call, slice_at(call, work, warp, first), e);
    }
    uint spent = 0;
    pin(sums);
    ROLLED for (int h = work.begin; h < work.end; h += DEPTH, advance(ring)) {
        await(FULL(*ring), ring->phase);
        BEGIN_BATCH();
        UNROLLED for (int step = 0; step < 4; step++) multiply(sums, *ring, warp, step, 1);
        END_BATCH();
        AWAIT_ALL_BUT(1);
        if (spent) release(spent);
        spent = EMPTY(*ring);
    }
    AWAIT_ALL_BUT(0);
    pin(sums);
    if (spent) release(spent);
}
#endif

/* Written in C, this becomes an index, and the array then lives in memory. */
EMU_INLINE uint pick(int condition, uint yes, uint no) {
    asm("{.reg .pred p; setp.ne.s32 p, %2, 0; selp.b32 %0, %0, %1, p;}"
        : "+r"(yes) : "r"(no), "r"(condition));
    return yes;
}

/* Four lanes exchange words, so that each has the 8 neighbours that it stores at once. */
EMU_INLINE uint4 transposed(uint *words) {
    UNROLLED for (int bit = 1; bit <= 2; bit++) {
        UNROLLED for (int low = 0; low < 4; low++) {
            if (low & bit) continue;
            uint taken = from_lane(pick(LANE & bit, words[low], words[low | bit]), LANE ^ bit);
            words[low] = pick(LANE & bit, taken, words[low]);
            words[low | bit] = pick(LANE & bit, words[low | bit], taken);
        }
    }
    return (uint4)(words[0], words[1], words[2], words[3]);
}

EMU_INLINE void store_in_runs(View dst, Slice slice, const float *x) {
    dst.i_step = C_SIZE;
    UNROLLED for (int row = 0; row < SLICE; row += ITEM_M) {
        uint words[4];
        UNROLLED for (int e = row; e < row + ITEM_M; e += 2) {
            if (C_SIZE == 2) words[e % 8 / 2] = narrow_pair(TYPE_OF(DST), x[e], x[e + 1]);
            else if (is_inside(slice, e))
                *(__global uint2 *)output_address(dst, slice, e) =
                    (uint2)(C_NARROW(x[e]), C_NARROW(x[e + 1]));
        }
        if (C_SIZE == 2) {
            uint4 run = transposed(words);
            Slice own = slice;
            own.i += LANE % 4 * 6;
            if (is_inside(own, row)) *(__global uint4 *)output_address(dst, own, row) = run;
        }
    }
}

EMU_INLINE void multiply_tiles(Call *call, const Job *job, Ring ring, int warp) {
    EACH_WORK(index) {
        Work work = work_at(call, job, index);
        call->batch = work.batch;
        float sums[SUMS];
        sum_part(call, job, work, warp, &ring, sums);
        if (work.j + 16 * warp >= call->end_n || !join_parts(job, work, warp, sums)) continue;

        Epilogue epilogue;
        open_epilogue(&epilogue, call);
        UNROLLED for (int first = 0; first < SUMS; first += SLICE) {
            Slice slice = slice_at(call, work, warp, first);
            float x[SLICE];
            UNROLLED for (int e = 0; e < SLICE; e++) x[e] = sums[first + sum_of(e)];
            apply_steps(&epilogue, slice, x);
            if (C_RUNS) store_in_runs(epilogue.views[DST], slice, x);
            else store_slice(epilogue.views[DST], slice, x);
        }
    }
}

__kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void gemm(PARAMETERS, TENSOR_PARAMETERS) {
    Call call = THIS_CALL;
    const Job job = THIS_JOB;
    Ring ring = {large_local_memory(), 0, 0};
    int warp = from_lane(get_local_id(0) / 32, 0);
    prefetch_numbers(&call);
    if (warp == 0) describe(&call, &job, SIDE_A, ring.base);
    if (warp == 1) describe(&call, &job, SIDE_B, ring.base + 128);
    if (warp == 2 && LANE < STAGES) {
        Ring own = {ring.base, LANE, 0};
        asm volatile(HOPPER("mbarrier.init.shared::cta.b64 [%0], 1; "
                            "mbarrier.init.shared::cta.b64 [%1], %2; "
                            "fence.mbarrier_init.release.cluster;")
                     :: "r"(FULL(own)), "r"(EMPTY(own)), "r"(WG_N) : "memory");
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    if (warp < 4) {
        if (WG_N > 4) asm volatile(HOPPER("setmaxnreg.dec.sync.aligned.u32 40;"));
        if (get_local_id(0) == 0) load_panels(&call, &job, ring);
    } else {
        if (WG_N > 4) asm volatile(HOPPER("setmaxnreg.inc.sync.aligned.u32 232;"));
        multiply_tiles(&call, &job, ring, warp - 4);
    }
}
