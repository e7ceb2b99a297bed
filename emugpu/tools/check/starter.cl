/* C = A B, all row-major. A work-group computes TILE x TILE outputs, TILE steps of k at a time. */
#define TILE 16

__kernel __attribute__((reqd_work_group_size(TILE, TILE, 1)))
void gemm(int M, int N, int K,
          __global const INPUT *A, __global const INPUT *B, __global RESULT *C,
          int lda, int ldb, int ldc) {
    __local SUM tile_a[TILE][TILE], tile_b[TILE][TILE];
    int x = get_local_id(0), column = get_global_id(0);
    int y = get_local_id(1), row = get_global_id(1);

    SUM sum = 0;
    for (int first = 0; first < K; first += TILE) {
        /* Work-items past an edge must reach the barriers too, so they load zeros. */
        tile_a[y][x] = row < M && first + x < K ? LOAD(A, row * lda + first + x) : 0;
        tile_b[y][x] = first + y < K && column < N ? LOAD(B, (first + y) * ldb + column) : 0;
        barrier(CLK_LOCAL_MEM_FENCE); /* the tiles are fully loaded */
        for (int h = 0; h < TILE; h++) sum += tile_a[y][h] * tile_b[h][x];
        barrier(CLK_LOCAL_MEM_FENCE); /* every work-item has finished reading them */
    }
    if (row < M && column < N) STORE(C, row * ldc + column, sum);
}
