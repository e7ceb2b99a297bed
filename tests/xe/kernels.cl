/* Kernels that make the compiler use many kinds of instruction. They are only decoded. */
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

constant int PRIMES[] = {2, 3, 5, 7, 11, 13, 17, 19};
global int calls;

#define INTEGERS(T)                                                                     \
    kernel void on_##T(global T *x, T s) {                                              \
        size_t i = get_global_id(0);                                                    \
        T a = x[i], b = x[i + 64], c = x[i + 128];                                      \
        x[i] = a / b + a % s + mul_hi(a, b) + mad_sat(a, b, c) + rhadd(a, c) - 5;       \
        x[i + 64] = rotate(a, b) ^ clz(a) ^ ctz(c) ^ popcount(b) ^ (a & b | ~c) ^ a >> s; \
        x[i + 128] = add_sat(a, b) + sub_sat(a, c) + abs(b) + clamp(a, b, c) + (a << 3); \
    }
INTEGERS(char)
INTEGERS(ushort)
INTEGERS(int)
INTEGERS(uint)
INTEGERS(long)

#define FLOATS(T)                                                                       \
    kernel void on_##T(global T *x, global int *n, T s) {                               \
        size_t i = get_global_id(0);                                                    \
        T a = x[i], b = x[i + 64], c = x[i + 128];                                      \
        x[i] = a / b + sqrt(a) + rsqrt(c) + fma(a, -b, s) + exp2(a) + log2(b) * (T)0.5f; \
        x[i + 64] = floor(a) + ceil(b) + trunc(c) + rint(s + a) + fmin(fabs(a), b) + (T)2; \
        n[i] = convert_int_sat_rte(a) + isnan(b) + (a < c ? n[i] : 7) + convert_uchar_sat(c); \
    }
FLOATS(half)
FLOATS(float)
#ifdef cl_khr_fp64
FLOATS(double)
#endif

__attribute__((noinline)) int collatz(int n) {
    int steps = 0;
    for (; n > 1; steps++)
        n = n & 1 ? 3 * n + 1 : n / 2;
    return steps;
}

kernel void branches(global int *x, global float *y, int n) {
    int i = get_global_id(0), table[300];
    for (int j = 0; j < n; j++) {
        if (x[j] == i) continue;
        if (x[j] < 0) break;
        table[x[j]] = PRIMES[j & 7] + native_sin(y[j]) + native_cos(y[i]) + native_powr(y[j], y[i]);
    }
    x[i] = x[i] > 9 ? collatz(x[i]) : table[x[i + 1]] + calls++;
}

__attribute__((intel_reqd_sub_group_size(16)))
kernel void sharing(global uint *x, global float4 *v, local uint *tile) {
    int i = get_local_id(0);
    tile[i] = intel_sub_group_block_read(x) + intel_sub_group_shuffle(x[i], x[i + 1]);
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_max(tile, x[i]);
    atomic_cmpxchg(x + i, tile[1], sub_group_scan_inclusive_add(tile[i]));
    v[i] = v[i + 1].wzyx * work_group_reduce_max(v[i].x) + (float)sub_group_any(x[i] > 3);
    intel_sub_group_block_write(x, sub_group_broadcast(tile[i ^ 1], 3));
}

#if LANES == 8
#define ROWS int8
#else
#define ROWS short8
#endif

__attribute__((intel_reqd_sub_group_size(LANES)))
kernel void matrices(global ROWS *a, global int8 *b, global float8 *c, global int8 *d) {
    size_t i = get_global_id(0);
    c[i] = intel_sub_group_f16_f16_matrix_mad_k16(a[i], b[i], c[i]);
    c[i + 64] = intel_sub_group_bf16_bf16_matrix_mad_k16(a[i + 1], b[i], (float8)0);
    d[i] = intel_sub_group_i8_u8_matrix_mad_k32(a[i], as_uint8(b[i]), d[i]);
    d[i + 64] = intel_sub_group_i4_i4_matrix_mad_k64(a[i], b[i], d[i]);
#if LANES == 8
    c[i + 128] = intel_sub_group_f16_f16_split_matrix_mad_k16(a[i].lo, b[i], c[i]);
#endif
}
