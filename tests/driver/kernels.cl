/* Kernels for test_opencl_c.py. Each reads `x`, and writes `y`. */
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define I get_global_id(0)
#define L get_local_id(0)

kernel void barriers(global int *x, global int *y, local int *sums) {
    local int mirror[128];
    mirror[127 - L] = x[I];
    barrier(CLK_LOCAL_MEM_FENCE);
    sums[L] = mirror[L];
    for (int step = 1; step < 128; step *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        int before = L >= step ? sums[L - step] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        sums[L] += before;
    }
    y[I] = sums[L];
}

kernel void collectives(global int *x, global int (*y)[2]) {
    y[I][0] = work_group_scan_inclusive_add(x[I]);
    y[I][1] = work_group_reduce_max(x[I]);
}

#define SUB_GROUPS(name, size, loaded)                                                             \
    __attribute__((intel_reqd_sub_group_size(size))) kernel void name(global int *x,               \
                                                                      global int (*y)[6]) {        \
        int value = x[I], lane = get_sub_group_local_id();                                         \
        y[I][0] = sub_group_reduce_add(value);                                                     \
        y[I][1] = sub_group_scan_inclusive_max(value);                                             \
        y[I][2] = sub_group_broadcast(value, 3);                                                   \
        y[I][3] = intel_sub_group_shuffle(value, value & (size - 1));                              \
        y[I][4] = loaded;                                                                          \
        y[I][5] = sub_group_ballot(value > 0).x;                                                   \
    }
SUB_GROUPS(sub_groups_16, 16, intel_sub_group_block_read((global uint *)x + I - lane))
SUB_GROUPS(sub_groups_32, 32, x[I]) /* Xe-HPG has no block read for 32 lanes. */

kernel void atomics(global int *x, global int *y, global long *wide, global atomic_float *sum) {
    local int histogram[4];
    if (L < 4) histogram[L] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_inc(&histogram[x[I] & 3]);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (L < 4) atomic_add(&y[L], histogram[L]);
    atomic_max(&y[4], x[I]);
    atomic_min(&y[5], x[I]);
    atomic_xor(&y[6], x[I]);
    for (int seen = 0, old; (old = atomic_cmpxchg(&y[7], seen, seen + x[I])) != seen;) seen = old;
    atom_add(wide, (long)x[I] << 30);
    atomic_fetch_add(sum, (float)x[I]);
}

#define PRIVATE_ARRAY(name, length)                                                                \
    kernel void name(global int *x, global int *y) {                                               \
        int own[length];                                                                           \
        for (int j = 0; j < length; j++) own[j] = x[j % 256] + I;                                  \
        own[I % length] = -1;                                                                      \
        y[I] = own[(uint)x[I] % length];                                                           \
    }
PRIVATE_ARRAY(private_8, 8)
PRIVATE_ARRAY(private_1024, 1024)

constant short primes[] = {2, 3, 5, 7, 11, 13, 17, 19};
global int launches = 40;
typedef struct { char small; long large; float4 vector; } record;

kernel void constants(constant int *x, global int *y, record given) {
    y[I] = primes[x[I] & 7] + given.small + (given.large >> 32) + (int)given.vector.w;
}

kernel void globals(global int *y) { *y = ++launches; }

kernel void divergence(global int *x, global int *y) {
    int steps = 0;
    for (uint n = abs(x[I]) + 1; n != 1; steps++) {
        if (steps == 60) break;
        if (n & 1) {
            n = 3 * n + 1;
            continue;
        }
        switch (n & 6) {
        case 0: n /= 8; break;
        case 4: n /= 4; break;
        default: n /= 2;
        }
    }
    y[I] = steps;
}

#define INTEGERS(type)                                                                             \
    kernel void integers_##type(global type (*x)[2], global type (*y)[10]) {                       \
        type a = x[I][0], b = x[I][1];                                                             \
        type results[] = {a / b, a % b, a * b, mul_hi(a, b), add_sat(a, b), sub_sat(a, b),         \
                          a >> (b & 7), popcount(a), clz(a), rotate(a, b)};                        \
        for (int j = 0; j < 10; j++) y[I][j] = results[j];                                         \
    }
INTEGERS(char)
INTEGERS(ushort)
INTEGERS(int)
INTEGERS(uint)
INTEGERS(long)
INTEGERS(ulong)

#define FLOATS(type)                                                                               \
    kernel void exact_##type(global type (*x)[2], global type (*y)[8]) {                           \
        type a = x[I][0], b = x[I][1];                                                             \
        type results[] = {a + b, a * b, fmin(a, b), floor(a), rint(b), (int)a, a / b,              \
                          sqrt(fabs(a))};                                                          \
        for (int j = 0; j < 8; j++) y[I][j] = results[j];                                          \
    }                                                                                              \
    kernel void functions_##type(global type (*x)[2], global type (*y)[8]) {                       \
        type a = x[I][0], b = x[I][1];                                                             \
        type results[] = {exp(a), log(fabs(a)), sin(a), cos(b), tanh(a), pow(fabs(a), b),          \
                          atan2(a, b), rsqrt(fabs(b))};                                            \
        for (int j = 0; j < 8; j++) y[I][j] = results[j];                                          \
    }
FLOATS(half)
FLOATS(float)
#ifdef cl_khr_fp64
FLOATS(double)
#endif

kernel void conversions(global float *x, global long (*y)[6]) {
    y[I][0] = convert_int_sat_rte(x[I]);
    y[I][1] = convert_uchar_sat(x[I]);
    y[I][2] = convert_long_rtn(x[I]);
    y[I][3] = as_ushort((half)x[I]);
    y[I][4] = as_int(convert_float(convert_long_rtn(x[I]) * 12345));
    y[I][5] = convert_short_sat_rtp(x[I]);
}

kernel void indices(global int (*y)[4]) {
    global int *own = y[get_global_linear_id()];
    for (int d = 0; d < 3; d++)
        own[d] = get_global_id(d) + 100 * get_local_id(d) + 10000 * get_group_id(d) +
                 1000000 * get_local_size(d);
    own[3] = get_work_dim() + 10 * get_num_groups(1) + 100 * get_global_size(2);
}

/* a is 8 x 16, and b is 16 x LANES. */
__attribute__((intel_reqd_sub_group_size(LANES))) kernel void dpas(global ushort *a, global half *b,
                                                                   global float *y) {
    int8 columns;
    for (int k = 0; k < 8; k++)
        columns[k] = as_int((half2)(b[2 * k * LANES + L], b[(2 * k + 1) * LANES + L]));
#if LANES == 8
    int8 rows = as_int8(intel_sub_group_block_read8((global uint *)a));
#else
    short8 rows = as_short8(intel_sub_group_block_read_us8(a));
#endif
    float8 sums = intel_sub_group_f16_f16_matrix_mad_k16(rows, columns, (float8)0);
    for (int m = 0; m < 8; m++) y[m * LANES + L] = sums[m];
}
