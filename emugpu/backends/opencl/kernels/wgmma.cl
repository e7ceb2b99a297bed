/* Hopper's warp-group instructions (wgmma), fed by TMA.
 *
 * One work-item loads k panels into a ring of STAGES buffers. Each further group of four warps
 * multiplies 64 rows of src by the tile's weights, even if the tile has fewer. The kernel is
 * persistent: a work-group takes tiles in turn. OpenCL's launches ignore clusters, so work-groups
 * cannot share a load. */

#define WARPS (WG_N < 4 ? 4 : WG_N)
#define ITEMS (128 + 32 * WARPS)
#define DEPTH (128 / ELEM_BYTES)
#define STEP_K (DEPTH / 4)

/* A panel holds 128 bytes of each row. It may hold fewer rows of src than are multiplied: the rest
 * are whatever follows in memory, and their outputs are never stored. */
#define ROWS(side) A_OR_B(side, TILE_M, SRC_ROWS)
#define PANEL(side) A_OR_B(side, SRC_ROWS * 128, 0)
#define STAGE_BYTES ((SRC_ROWS + TILE_M) * 128)
#define BOX_ROWS(side) (ALONG_K(side) ? ROWS(side) : 64)

/* Local memory holds two barriers for each buffer, drafts of two tensor maps, each warp's room for
 * `store_rows`, and then the buffers. */
#define FULL(ring) ((ring).base + 16 * (ring).slot)
#define EMPTY(ring) (FULL(ring) + 8)
#define DRAFTS(ring) ((ring).base + 512)
#define ROOM(ring, warp) ((ring).base + 1024 + (warp) * 16 * 80)
#define BUFFER(ring) ((ring).base + 1024 + ROOM_BYTES + (ring).slot * STAGE_BYTES)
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

/* The two maps are followed by the address at which each multiprocessor has built them, and then
 * by the latest such address. */
#define MOST_UNITS ((MAP_BYTES - 256) / 8 - 1)

EMU_INLINE __global uchar *tensor_map(const Args *args, int side) {
    return args->maps + side * 128;
}

#define SET(field, value) asm volatile( \
    HOPPER("tensormap.replace.tile." field ".shared::cta.b1024.b32 [%0], " value ";") \
    :: "r"(draft) : "memory")
#define SET_TO(field, bits, dim, kind, value) asm volatile( \
    HOPPER("tensormap.replace.tile." field ".shared::cta.b1024." bits " [%0], " dim "%1;") \
    :: "r"(draft), kind(value) : "memory")

/* A warp builds an input's TMA tensor map. TMA reads zeros beyond the input's ends.
 *
 * The map starts at its own address, and its last two coordinates give the distance from there to
 * the matrix, modulo 2^64. So it holds for any buffer and batch entry. */
EMU_INLINE void make_tensor_map(const Call *call, const Args *args, int side, uint draft) {
    long4 desc = args->descs[side];
    int rows = A_OR_B(side, call->end_m, call->end_n);
    asm volatile(HOPPER("st.shared.u32 [%0], 0;") :: "r"(draft + 4 * LANE) : "memory");
    asm volatile("bar.warp.sync -1;" ::: "memory");
    if (LANE == 0) {
        SET_TO("global_address", "b64", "", "l", args->maps);
        SET("rank", "3");
        SET_TO("box_dim", "b32", "0, ", "r", DEPTH);
        SET_TO("box_dim", "b32", "1, ", "r", BOX_ROWS(side));
        SET("box_dim", "2, 1");
        SET("box_dim", "3, 1");
        SET_TO("global_dim", "b32", "0, ", "r", ALONG_K(side) ? args->packed_k : rows);
        SET_TO("global_dim", "b32", "1, ", "r", ALONG_K(side) ? rows : args->packed_k);
        SET_TO("global_dim", "b32", "2, ", "r", 1 << 30);
        SET_TO("global_dim", "b32", "3, ", "r", 1 << 30);
        SET_TO("global_stride", "b64", "0, ", "l", desc.y);
        SET_TO("global_stride", "b64", "1, ", "l", 16L);
        SET_TO("global_stride", "b64", "2, ", "l", 1L << 34);
        SET("element_stride", "0, 1");
        SET("element_stride", "1, 1");
        SET("element_stride", "2, 1");
        SET("element_stride", "3, 1");
        if (side == SIDE_A) SET("elemtype", A_ELEMENT);
        else SET("elemtype", B_ELEMENT);
        SET("interleave_layout", "0");
        SET("swizzle_mode", "3");
        SET("fill_mode", "0");
    }
    asm volatile("bar.warp.sync -1;" ::: "memory");
    asm volatile(HOPPER("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu"
                        ".sync.aligned [%0], [%1], 128;")
                 :: "l"(tensor_map(args, side)), "r"(draft) : "memory");
    asm volatile(HOPPER("fence.proxy.tensormap::generic.acquire.gpu [%0], 128; "
                        "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;")
                 :: "l"(tensor_map(args, side)) : "memory");
}

/* Building the maps takes as long as a small product. A multiprocessor does it in its first launch
 * of a program, which also drops any older map from its cache, and again only if the driver has
 * moved the table. All of them write the same bytes. */
EMU_INLINE void require_tensor_maps(const Call *call, const Args *args, uint drafts) {
    uint unit;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(unit));
    __global ulong *built_at = (__global ulong *)(args->maps + 256);
    ulong here = (ulong)args->maps;
    bool has_record = unit < MOST_UNITS;
    bool is_built = (built_at[has_record ? unit : 0] == here) & (built_at[MOST_UNITS] == here);
    if (shfl(is_built & has_record, 0)) return;
    make_tensor_map(call, args, SIDE_A, drafts);
    make_tensor_map(call, args, SIDE_B, drafts + 128);
    if (LANE == 0 && has_record) built_at[unit] = built_at[MOST_UNITS] = here;
}

EMU_INLINE void load_panel(const Args *args, Ring ring, int side, int first_row, int h, ulong at) {
    UNROLLED for (int box = 0; box < ROWS(side); box += BOX_ROWS(side)) {
        int row = first_row + box, x = ALONG_K(side) ? h : row, y = ALONG_K(side) ? row : h;
        asm volatile(
            HOPPER("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
                   "[%0], [%1, {%2, %3, %4, %5}], [%6];")
            :: "r"(BUFFER(ring) + PANEL(side) + box * 128), "l"(tensor_map(args, side)),
               "r"(x), "r"(y), "r"((uint)(at >> 4) % (1 << 30)), "r"((uint)(at >> 34)),
               "r"(FULL(ring)) : "memory");
    }
}

EMU_INLINE ulong entry_distance(const Call *call, const Args *args, int side) {
    return (ulong)first_entry(call, args, side) + entry_bytes(call, args, side) - (ulong)args->maps;
}

/* With IN_TURN, a work-group takes all the partitions of a tile, one after another. */
#define TURNS(args) (IN_TURN ? (args)->splits : 1)

EMU_INLINE bool next_task(const Call *call, const Args *args, Task *task) {
    uint index = task->tile * args->splits + task->split + 1;
    if (!IN_TURN || task->split == args->splits - 1) index += (get_num_groups(0) - 1) * TURNS(args);
    if (index >= count_tasks(call, args)) return false;
    *task = task_at(call, args, index);
    return true;
}

#define EACH_TASK(task) ROLLED for (bool more = true; more; more = next_task(call, args, &task))

EMU_INLINE void load_panels(Call *call, const Args *args, Ring ring, Task task) {
    EACH_TASK(task) {
        call->batch = task.batch;
        ulong a = entry_distance(call, args, SIDE_A), b = entry_distance(call, args, SIDE_B);
        ROLLED for (int h = task.begin; h < task.end; h += DEPTH, advance(&ring)) {
            await(EMPTY(ring), ring.phase ^ 1);
            asm volatile(HOPPER("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;")
                         :: "r"(FULL(ring)), "r"(STAGE_BYTES) : "memory");
            load_panel(args, ring, SIDE_A, task.i, h, a);
            load_panel(args, ring, SIDE_B, task.j, h, b);
        }
    }
}

/* Tells the loader that this warp has finished with a buffer. */
EMU_INLINE void release(uint barrier) {
    if (LANE == 0)
        asm volatile(HOPPER("mbarrier.arrive.shared::cta.b64 _, [%0];") :: "r"(barrier) : "memory");
}

/* wgmma's matrix descriptor: a 128-byte swizzle, with 1024 bytes between groups of eight lines and,
 * if k is not the contiguous dim, 8192 bytes between groups of 64 rows. */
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

/* Stops the compiler from moving a use of the sums across the asynchronous instructions. */
EMU_INLINE void fence_sums(float *sums) {
    UNROLLED for (int e = 0; e < SUMS; e++) asm volatile("" : "+f"(sums[e]) :: "memory");
}

#define WGMMA_FENCE() asm volatile(HOPPER("wgmma.fence.sync.aligned;") ::: "memory")
#define WGMMA_COMMIT() asm volatile(HOPPER("wgmma.commit_group.sync.aligned;") ::: "memory")
#define WGMMA_WAIT(count) \
    asm volatile(HOPPER("wgmma.wait_group.sync.aligned " #count ";") ::: "memory")

/* A work-item's sums come in fours: two adjacent along m, and the two that lie 8 further along n. A
 * slice is four such groups, 8 apart along m. */
EMU_INLINE Slice slice_at(const Call *call, Task task, int warp, int first_sum) {
    Slice slice = {
        task.i + 2 * first_sum + LANE % 4 * 2, task.j + 16 * warp + LANE / 4,
        call->end_m, call->end_n};
    return slice;
}

EMU_INLINE int sum_of(int e) { return e % 8 / 2 * 4 + e / 8 * 2 + e % 2; }

#if CHUNK
/* Scales a k chunk's sums and adds them to the totals, as the reduction's innermost level says. */
EMU_INLINE void combine_chunk(
    const Call *call, Task task, int warp, int h, float *totals, float *sums
) {
    const Level level = CHUNK_LEVEL;
    UNROLLED for (int first = 0; first < SUMS; first += SLICE) {
        Slice slice = slice_at(call, task, warp, first);
        UNROLLED for (int e = 0; e < SLICE; e++) {
            int i = min(output_i(slice, e), call->end_m - 1);
            int j = min(output_j(slice, e), call->end_n - 1);
            float partial = sums[first + sum_of(e)], fused = 1.0f;
            UNROLLED for (int number = 0; number < CHUNK_SCALES; number++) {
                Tensor tensor = open_tensor(call, level.scale[number]);
                float scale = level_scale(tensor, level.along[number], i, j, h);
                if (level.fused && number == CHUNK_SCALES - 1) fused = scale;
                else partial *= scale;
            }
            totals[first + sum_of(e)] = combined(level, totals[first + sum_of(e)], partial, fused);
        }
    }
}

#define RUN_STEPS MIN_OF(4, CHUNK / STEP_K)

EMU_INLINE void sum_split(
    const Call *call, const Args *args, Task task, int warp, Ring *ring, float *totals
) {
    const Level level = CHUNK_LEVEL;
    float sums[SUMS];
    UNROLLED for (int e = 0; e < SUMS; e++) sums[e] = 0.0f, totals[e] = as_float(level.initial);
    if (task.begin == task.end) UNROLLED for (int e = 0; e < SUMS; e++) totals[e] = 0.0f;
    ROLLED for (int h = task.begin; h < task.end; h += DEPTH, advance(ring)) {
        await(FULL(*ring), ring->phase);
        UNROLLED for (int first = 0; first < 4; first += RUN_STEPS) {
            int at = h + first * STEP_K, within = CHUNK > DEPTH ? (at - task.begin) % CHUNK : 0;
            fence_sums(sums);
            WGMMA_FENCE();
            UNROLLED for (int step = first; step < first + RUN_STEPS; step++)
                multiply(sums, *ring, warp, step, step > first || within);
            WGMMA_COMMIT();
            WGMMA_WAIT(0);
            fence_sums(sums);
            if (first + RUN_STEPS == 4) release(EMPTY(*ring));
            bool ends = within + DEPTH >= CHUNK || h + DEPTH >= task.end;
            if (!ends || at >= task.end) continue;
            int first_k = CHUNK_SCALES ? k_index(args, at - within) : 0;
            combine_chunk(call, task, warp, first_k, totals, sums);
        }
    }
}
#else
EMU_INLINE void sum_split(
    const Call *call, const Args *args, Task task, int warp, Ring *ring, float *sums
) {
    UNROLLED for (int first = 0; first < SUMS; first += SLICE) {
        UNROLLED for (int e = 0; e < SLICE; e++)
            sums[first + sum_of(e)] = initial_sum(call, slice_at(call, task, warp, first), e);
    }
    uint spent = 0;
    fence_sums(sums);
    ROLLED for (int h = task.begin; h < task.end; h += DEPTH, advance(ring)) {
        await(FULL(*ring), ring->phase);
        WGMMA_FENCE();
        UNROLLED for (int step = 0; step < 4; step++) multiply(sums, *ring, warp, step, 1);
        WGMMA_COMMIT();
        WGMMA_WAIT(1);
        if (spent) release(spent);
        spent = EMPTY(*ring);
    }
    WGMMA_WAIT(0);
    fence_sums(sums);
    if (spent) release(spent);
}
#endif

/* A select in assembly. In C it would become an array index, and force the array into memory. */
EMU_INLINE uint select_word(int condition, uint yes, uint no) {
    asm("{.reg .pred p; setp.ne.s32 p, %2, 0; selp.b32 %0, %0, %1, p;}"
        : "+r"(yes) : "r"(no), "r"(condition));
    return yes;
}

/* Four lanes exchange words, so that each has 8 adjacent outputs to store at once. */
EMU_INLINE uint4 transposed(uint *words) {
    UNROLLED for (int bit = 1; bit <= 2; bit++) {
        UNROLLED for (int low = 0; low < 4; low++) {
            if (low & bit) continue;
            uint taken = shfl(select_word(LANE & bit, words[low], words[low | bit]), LANE ^ bit);
            words[low] = select_word(LANE & bit, taken, words[low]);
            words[low | bit] = select_word(LANE & bit, words[low | bit], taken);
        }
    }
    return (uint4)(words[0], words[1], words[2], words[3]);
}

EMU_INLINE void store_wide(View dst, Slice slice, const float *x) {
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

/* For 16-bit outputs whose rows are not aligned. A slice passes through local memory, in rows of
 * 80 bytes, so that each of the warp's stores is of 32 adjacent outputs. */
EMU_INLINE void store_rows(View dst, Slice slice, const float *x, uint room) {
    UNROLLED for (int e = 0; e < SLICE; e += 2) {
        uint at = room + (LANE / 4 + e / 8 * 8) * 80 + e % 8 * 8 + LANE % 4 * 4;
        asm volatile("st.shared.u32 [%0], %1;"
                     :: "r"(at), "r"(narrow_pair(TYPE_OF(DST), x[e], x[e + 1])) : "memory");
    }
    asm volatile("bar.warp.sync -1;" ::: "memory");
    int i = slice.i - LANE % 4 * 2 + LANE, j = slice.j - LANE / 4;
    int rows = i < slice.end_m ? slice.end_n - j : 0;
    ushort bits[16];
    UNROLLED for (int row = 0; row < 16; row++) {
        asm volatile("ld.shared.u16 %0, [%1];"
                     : "=h"(bits[row]) : "r"(room + row * 80 + 2 * LANE) : "memory");
    }
    asm volatile("bar.warp.sync -1;" ::: "memory");
    __global uchar *to = address(dst, i, j);
    UNROLLED for (int row = 0; row < 16; row++, to += dst.j_step)
        if (row < rows) *(__global ushort *)to = bits[row];
}

/* The combine step of a work-group that sums all of a tile's partitions in turn. After the last,
 * it moves the totals to the sums and returns true. */
EMU_INLINE bool add_split(
    const Call *call, const Args *args, Task task, int warp, float *totals, float *sums
) {
    add_split_bias(call, task, warp, sums);
    UNROLLED for (int e = 0; e < SUMS; e++) totals[e] = with_partial(totals[e], sums[e]);
    if (task.split < args->splits - 1) return false;
    UNROLLED for (int e = 0; e < SUMS; e++)
        sums[e] = totals[e], totals[e] = emu_float(SPLIT_INITIAL);
    return true;
}

EMU_INLINE void multiply_tiles(Call *call, const Args *args, Ring ring, Task task, int warp) {
    float totals[SUMS];
    UNROLLED for (int e = 0; e < SUMS; e++) totals[e] = emu_float(SPLIT_INITIAL);
    EACH_TASK(task) {
        call->batch = task.batch;
        float sums[SUMS];
        sum_split(call, args, task, warp, &ring, sums);
        if (warp >= WG_N || task.j + 16 * warp >= call->end_n) continue;
        if (IN_TURN ? !add_split(call, args, task, warp, totals, sums)
                    : !combine_splits(call, args, task, warp, sums)) continue;

        Epilogue epilogue;
        open_epilogue(&epilogue, call);
        UNROLLED for (int first = 0; first < SUMS; first += SLICE) {
            Slice slice = slice_at(call, task, warp, first);
            float x[SLICE];
            UNROLLED for (int e = 0; e < SLICE; e++) x[e] = sums[first + sum_of(e)];
            apply_steps(&epilogue, slice, x);
            if (C_WIDE_STORES) store_wide(epilogue.views[DST], slice, x);
            else if (ROOM_BYTES) store_rows(epilogue.views[DST], slice, x, ROOM(ring, warp));
            else store_slice(epilogue.views[DST], slice, x);
        }
    }
}

/* A warp's lanes would do this one after another, so the warps share it. */
EMU_INLINE void init_barriers(Ring ring, int first) {
    ROLLED for (ring.slot = first; ring.slot < STAGES; ring.slot += ITEMS / 32 - 1) {
        asm volatile(HOPPER("mbarrier.init.shared::cta.b64 [%0], 1; "
                            "mbarrier.init.shared::cta.b64 [%1], %2;")
                     :: "r"(FULL(ring)), "r"(EMPTY(ring)), "r"(WARPS) : "memory");
    }
    asm volatile(HOPPER("fence.mbarrier_init.release.cluster;") ::: "memory");
}

__kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void gemm(PARAMETERS, TENSOR_PARAMETERS) {
    Call call = THIS_CALL;
    const Args args = THESE_ARGS;
    Ring ring = {large_local_memory(), 0, 0};
    int warp = shfl(get_local_id(0) / 32, 0);
    prefetch_info(&call);
    if (warp == 0) require_tensor_maps(&call, &args, DRAFTS(ring));
    if (warp > 0 && LANE == 0) init_barriers(ring, warp - 1);
    Task first = task_at(&call, &args, get_group_id(0) * TURNS(&args));
    barrier(CLK_LOCAL_MEM_FENCE);

    if (warp < 4) {
        if (WG_N > 4) asm volatile(HOPPER("setmaxnreg.dec.sync.aligned.u32 40;"));
        if (get_local_id(0) == 0) load_panels(&call, &args, ring, first);
    } else {
        if (WG_N > 4) asm volatile(HOPPER("setmaxnreg.inc.sync.aligned.u32 232;"));
        multiply_tiles(&call, &args, ring, first, warp - 4);
    }
}
