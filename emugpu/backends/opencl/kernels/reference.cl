/* oneDNN's two reference implementations. A work-item computes one output at a time. */

EMU_INLINE void compute_tile(const Call *call, int first_i, int first_j, int size_m, int size_n) {
    Input a = open_input(call, SIDE_A), b = open_input(call, SIDE_B);
    Epilogue epilogue;
    open_epilogue(&epilogue, call);
    ROLLED for (int j = first_j; j < min(first_j + size_n, call->end_n); j++) {
        ROLLED for (int i = first_i; i < min(first_i + size_m, call->end_m); i++) {
            Row row_a = open_row(call, a, SIDE_A, i), row_b = open_row(call, b, SIDE_B, j);
            Slice slice = {i, j, call->end_m, call->end_n};
            Value sum;
            init_sums(call, slice, &sum);
            for (int h = 0; h < call->end_k; h++) {
                sum = madd(sum, unpack(load_packet(call, a, row_a, SIDE_A, h, true)),
                           unpack(load_packet(call, b, row_b, SIDE_B, h, true)));
            }
            float x = sum_value(sum);
            finish(&epilogue, slice, &x);
        }
    }
}

__kernel void gemm(PARAMETERS) {
    Call call = THIS_CALL;
#if BY_ROWS
    compute_tile(&call, 0, get_global_id(1), call.end_m, 1);
#else
    long along_m = CEIL_DIV(call.end_m, UNROLL_M), along_n = CEIL_DIV(call.end_n, UNROLL_N);
    long tiles = along_m * along_n * info->batch;
    for (long tile = get_global_id(0); tile < tiles; tile += get_global_size(0)) {
        long rest = tile % (along_m * along_n);
        int x = M_FIRST ? rest % along_m : rest / along_n;
        int y = M_FIRST ? rest / along_m : rest % along_n;
        call.batch = tile / (along_m * along_n);
        compute_tile(&call, x * UNROLL_M, y * UNROLL_N, UNROLL_M, UNROLL_N);
    }
#endif
}
