// Kernels for nvcc to compile and the simulator to run, written the way CUDA programmers write them.
#include <cooperative_groups.h>
#include <cuda.h>
#include <cuda_fp16.h>
#include <stdint.h>

#define PTX(...) asm volatile(__VA_ARGS__)
extern __shared__ __align__(1024) char memory[];

__device__ static uint32_t at(const void *pointer) {
    return __cvta_generic_to_shared(pointer);
}

__device__ static void wait_parity(uint64_t *barrier, int parity) {
    PTX("{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again;}" ::"r"(at(barrier)), "r"(parity) : "memory");
}

__device__ static void load_tile(void *tile, const CUtensorMap *map, int x, int y, uint64_t *barrier) {
    PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(at(tile)),
        "l"(map), "r"(x), "r"(y), "r"(at(barrier)) : "memory");
}

__device__ static uint64_t swizzled_rows(const void *tile) {
    return (at(tile) & 0x3FFFF) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62;
}

struct Stage {
    __half a[64 * 64], b[16 * 64];
};

// c = a b^T in tiles of 64 x 16, with a producer warpgroup, a consumer warpgroup and a ring of 3 stages.
extern "C" __global__ void __launch_bounds__(256) hopper_gemm(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, float *c, int n, int k) {
    __shared__ uint64_t full[3], empty[3];
    Stage *stages = (Stage *)memory;
    int t = threadIdx.x, steps = (k + 63) / 64;
    if (t < 3) PTX("mbarrier.init.shared.b64 [%0], 1; mbarrier.init.shared.b64 [%1], 1;" ::"r"(at(&full[t])), "r"(at(&empty[t])) : "memory");
    __syncthreads();
    if (t >= 128) {
        for (int step = 0; step < steps && t == 128; step++) {
            wait_parity(&empty[step % 3], step / 3 % 2 ^ 1);
            PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(at(&full[step % 3])), "n"(sizeof(Stage)) : "memory");
            load_tile(stages[step % 3].a, &a, step * 64, blockIdx.y * 64, &full[step % 3]);
            load_tile(stages[step % 3].b, &b, step * 64, blockIdx.x * 16, &full[step % 3]);
        }
        return;
    }
    float d[8];
    for (int step = 0; step < steps; step++) {
        wait_parity(&full[step % 3], step / 3 % 2);
        PTX("wgmma.fence.sync.aligned;" ::: "memory");
        for (int i = 0; i < 4; i++)
            PTX("{.reg .pred p; setp.ne.b32 p, %10, 0;"
                "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7}, %8, %9, p, 1, 1, 0, 0;}"
                : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7])
                : "l"(swizzled_rows(stages[step % 3].a + 16 * i)), "l"(swizzled_rows(stages[step % 3].b + 16 * i)), "r"(step + i));
        PTX("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
        if (step > 0 && t == 0) PTX("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(at(&empty[(step - 1) % 3])) : "memory");
    }
    PTX("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    for (int r = 0; r < 8; r++)
        c[(blockIdx.y * 64 + t / 32 * 16 + t % 32 / 4 + r / 2 % 2 * 8) * n + blockIdx.x * 16 + r / 4 * 8 + t % 4 * 2 + r % 2] = d[r];
}

// c = a b in tiles of 32 x 16 on two warps, double-buffered through cp.async.
extern "C" __global__ void ampere_gemm(const __half *a, const __half *b, float *c, int n, int k) {
    __shared__ __align__(16) __half a_tile[2][32][24], b_tile[2][16][24];
    int t = threadIdx.x, lane = t % 32;
    float d[2][4] = {};
    for (int step = 0; step <= k / 16; step++) {
        if (step < k / 16) {
            PTX("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(at(&a_tile[step % 2][t / 2][t % 2 * 8])),
                "l"(a + (blockIdx.y * 32 + t / 2) * k + step * 16 + t % 2 * 8) : "memory");
            if (t < 32)
                PTX("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(at(&b_tile[step % 2][t / 2][t % 2 * 8])),
                    "l"(b + (step * 16 + t / 2) * n + blockIdx.x * 16 + t % 2 * 8) : "memory");
        }
        PTX("cp.async.commit_group; cp.async.wait_group 1;" ::: "memory");
        if (step == 0) continue;
        __syncthreads();
        uint32_t x[4], y[4];
        PTX("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
            : "r"(at(&a_tile[(step - 1) % 2][t / 32 * 16 + lane % 16][lane / 16 * 8])) : "memory");
        PTX("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(y[0]), "=r"(y[1]), "=r"(y[2]), "=r"(y[3])
            : "r"(at(&b_tile[(step - 1) % 2][lane % 16][lane / 16 * 8])) : "memory");
        for (int i = 0; i < 2; i++)
            PTX("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                : "+f"(d[i][0]), "+f"(d[i][1]), "+f"(d[i][2]), "+f"(d[i][3])
                : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[2 * i]), "r"(y[2 * i + 1]));
        __syncthreads();
    }
    for (int r = 0; r < 8; r++)
        c[(blockIdx.y * 32 + t / 32 * 16 + lane / 4 + r / 2 % 2 * 8) * n + blockIdx.x * 16 + r / 4 * 8 + t % 4 * 2 + r % 2] = d[r / 4][r % 4];
}

template <bool greatest> __device__ static float reduce(float value) {
    __shared__ float parts[32];
    for (int step = 16; step > 0; step /= 2) {
        float other = __shfl_xor_sync(~0u, value, step);
        value = greatest ? fmaxf(value, other) : value + other;
    }
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = value;
    __syncthreads();
    value = parts[0];
    for (int i = 1; i < blockDim.x / 32; i++) value = greatest ? fmaxf(value, parts[i]) : value + parts[i];
    return value;
}

extern "C" __global__ void softmax(const __half *x, float *y, int n) {
    x += blockIdx.x * n, y += blockIdx.x * n;
    float top = -INFINITY, sum = 0;
    for (int i = threadIdx.x; i < n; i += blockDim.x) top = fmaxf(top, x[i]);
    top = reduce<true>(top);
    for (int i = threadIdx.x; i < n; i += blockDim.x) sum += y[i] = expf((float)x[i] - top);
    sum = reduce<false>(sum);
    for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] /= sum;
}

__constant__ double WEIGHTS[3] = {0.5, -2, 8};
__device__ const double *weights = WEIGHTS;

__device__ __noinline__ static double weigh(const double *terms, int first) {
    return terms[first % 3] * weights[0] + terms[(first + 1) % 3] * WEIGHTS[1 + first % 2];
}

// The maths library brings calls, local arrays, tables in global memory and carry chains.
extern "C" __global__ void library(const double *x, double *y) {
    int t = threadIdx.y * blockDim.x + threadIdx.x;
    double terms[3] = {sin(x[t]), log1p(fabs(x[t])), cosf(x[t])};
    y[t] = weigh(terms, t);
}

// Each block of a cluster adds its neighbour's row, reversed, to its own.
extern "C" __global__ void __cluster_dims__(4) neighbours(int *rows) {
    __shared__ int row[64];
    auto cluster = cooperative_groups::this_cluster();
    row[threadIdx.x] = rows[blockIdx.x * 64 + threadIdx.x];
    cluster.sync();
    rows[blockIdx.x * 64 + threadIdx.x] += cluster.map_shared_rank(row, (cluster.block_rank() + 1) % 4)[63 - threadIdx.x];
    cluster.sync();
}

// In each round, every block takes over the value of the next one. Blocks meet at a barrier in global memory.
extern "C" __global__ void rotate(int *values, unsigned *arrivals, int rounds, int blocks) {
    for (int round = 0; round < 2 * rounds; round++) {
        __shared__ int held;
        if (threadIdx.x == 33 && round % 2 == 0) held = __ldcg(&values[(blockIdx.x + 1) % gridDim.x]);
        if (threadIdx.x == 1 && round % 2 == 1) values[blockIdx.x] = held;
        __syncthreads();
        if (threadIdx.x == 0) {
            __threadfence();
            atomicAdd(arrivals, 1);
            while (*(volatile unsigned *)arrivals < (round + 1) * blocks) continue;
            __threadfence();
        }
        __syncthreads();
    }
}

// Every thread takes a lock, lanes of one warp against each other, and appends its number.
extern "C" __global__ void queue(int *lock, int *count, int *order) {
    while (atomicCAS(lock, 0, 1)) __nanosleep(20);
    __threadfence();
    order[(*count)++] = blockIdx.x * blockDim.x + threadIdx.x;
    __threadfence();
    atomicExch(lock, 0);
}
