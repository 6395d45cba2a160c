// Measures the rates and latencies of src/target/costs.h on the GPU at hand:
//
//     nvcc -gencode arch=compute_90a,code=sm_90a benchmarks/units.cu -o units && ./units
//
// A rate comes from a full SM of independent instructions, and a latency from one warp's chain of dependent ones.
#include <cstdint>
#include <cstdio>
#include <cuda_bf16.h>
#include <vector>

constexpr int ROUNDS = 2048, CHAINS = 8;

__device__ long long cycles;
__device__ float sink;
extern __shared__ uint4 tile[];

#define STEP(Name, Type, ...)                                                                                          \
    struct Name {                                                                                                      \
        using Value = Type;                                                                                            \
        static __device__ void step(Type &x) { __VA_ARGS__; }                                                          \
    }

STEP(Fma, float, asm volatile("fma.rn.f32 %0, %0, %0, %0;" : "+f"(x)));
STEP(Special, float, asm volatile("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)));
STEP(Double, double, asm volatile("fma.rn.f64 %0, %0, %0, %0;" : "+d"(x)));
STEP(Shuffle, int, asm volatile("shfl.sync.bfly.b32 %0, %0, 1, 31, -1;" : "+r"(x)));
STEP(Shared, int, x = ((volatile int *)tile)[x]);
STEP(Barrier, int, asm volatile("bar.sync 0;"));

struct Sums {
    float at[4];
    Sums() = default;
    __device__ Sums(int first) : at{(float)first} {}
    __device__ operator float() const { return at[0] + at[1] + at[2] + at[3]; }
};

STEP(MmaSync, Sums,
     asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %4, %4, %4}, {%4, %4}, "
                  "{%0, %1, %2, %3};"
                  : "+f"(x.at[0]), "+f"(x.at[1]), "+f"(x.at[2]), "+f"(x.at[3]) : "r"(threadIdx.x)));

template <class Unit, int chains> __global__ void repeat() {
    typename Unit::Value x[chains];
    ((int *)tile)[threadIdx.x] = threadIdx.x;
    for (int i = 0; i < chains; i++) x[i] = (threadIdx.x + 32 * i) % blockDim.x;
    __syncthreads();
    long long start = clock64();
#pragma unroll 16
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < chains; i++) Unit::step(x[i]);
    __syncthreads();
    if (!threadIdx.x) cycles = clock64() - start;
    for (int i = 0; i < chains; i++) sink = sink + x[i];
}

#define EIGHT(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])

// Groups of `depth` m64n64k16, each waited for before the next.
template <int depth> __global__ void multiply() {
    float d[32] = {};
    uint64_t matrix = __cvta_generic_to_shared(tile) >> 4 | 64ULL << 32 | 1ULL << 62;
    long long start = clock64();
    for (int round = 0; round < ROUNDS; round++) {
        asm volatile("wgmma.fence.sync.aligned;");
#pragma unroll
        for (int i = 0; i < depth; i++)
            asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, "
                         "%10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, "
                         "%28, %29, %30, %31}, %32, %32, 1, 1, 1, 0, 0;"
                         : EIGHT(0), EIGHT(8), EIGHT(16), EIGHT(24) : "l"(matrix));
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
    }
    __syncthreads();
    if (!threadIdx.x) cycles = clock64() - start;
    for (float each : d) sink = sink + each;
}

__global__ void chase(const uint32_t *links, uint32_t at) {
    long long start = clock64();
    for (int round = 0; round < ROUNDS; round++) at = __ldcg(links + at);
    cycles = clock64() - start;
    sink = at;
}

// Each run of `sharing` blocks reads the same words.
__global__ void stream(const uint4 *data, size_t count, int passes, int sharing) {
    uint32_t sum = 0;
    long long start = clock64();
    for (int pass = 0; pass < passes; pass++)
#pragma unroll 8
        for (size_t i = blockIdx.x / sharing * blockDim.x + threadIdx.x; i < count; i += gridDim.x / sharing * blockDim.x) {
            uint4 words = __ldcg(data + i);
            sum += words.x + words.y + words.z + words.w;
        }
    if (sum == 1) sink = 1;
    if (!threadIdx.x && !blockIdx.x) cycles = clock64() - start;
}

// One bulk copy after another, each from bytes of its own.
__global__ void chase_by_tma(const char *data, int bytes) {
    __shared__ uint64_t barrier;
    uint32_t at = __cvta_generic_to_shared(&barrier), target = __cvta_generic_to_shared(tile);
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(at));
    long long start = clock64();
    for (int round = 0; round < 128; round++)
        asm volatile("{ .reg .pred done; mbarrier.arrive.expect_tx.shared.b64 _, [%0], %3;"
                     "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2], %3, [%0];"
                     "again: mbarrier.try_wait.parity.shared.b64 done, [%0], %4; @!done bra again; }" ::"r"(at),
                     "r"(target), "l"(data + round * 32768), "r"(bytes), "r"(round % 2));
    cycles = (clock64() - start) / 128;
}

__global__ void add_to_one_word() {
    for (int round = 0; round < ROUNDS; round++) atomicAdd(&sink, 1.0f);
}

__global__ void nothing() {}

static double last_cycles() {
    long long count;
    cudaMemcpyFromSymbol(&count, cycles, sizeof count);
    return (double)count;
}

template <class Launch> static double microseconds(Launch launch) {
    cudaEvent_t ends[2];
    for (cudaEvent_t &end : ends) cudaEventCreate(&end);
    launch();
    cudaEventRecord(ends[0]);
    launch();
    cudaEventRecord(ends[1]);
    cudaEventSynchronize(ends[1]);
    float milliseconds;
    cudaEventElapsedTime(&milliseconds, ends[0], ends[1]);
    return 1000.0 * milliseconds;
}

template <class Unit> static double rate() {
    repeat<Unit, CHAINS><<<1, 1024, 4096>>>();
    return 1024.0 * ROUNDS * CHAINS / last_cycles();
}

template <class Unit> static double latency(int threads = 32) {
    repeat<Unit, 1><<<1, threads, 4096>>>();
    return last_cycles() / ROUNDS;
}

static void measure_memory(const cudaDeviceProp &card) {
    const size_t large = size_t(1) << 30, small = card.l2CacheSize / 4;
    uint32_t *data;
    cudaMalloc(&data, large);
    cudaMemset(data, 0, large);
    std::vector<uint32_t> links(ROUNDS * 1056);
    for (size_t i = 0; i < links.size(); i++) links[i] = (i + 1056) % links.size();
    cudaMemcpy(data, links.data(), links.size() * 4, cudaMemcpyHostToDevice);
    int blocks = 2 * card.multiProcessorCount;
    double us = microseconds([&] { stream<<<blocks, 1024>>>((uint4 *)data, large / 16, 1, 1); });
    printf("memory_bytes_per_ns %.0f\nghz (idle tensor cores) %.2f\n", large / us / 1000, last_cycles() / us / 1000);
    for (const char *name : {"memory_latency", "l2_latency"}) {
        chase<<<1, 1>>>(data, 0);
        printf("%s %.0f\n", name, last_cycles() / ROUNDS);
    }
    for (const char *source : {"memory", "L2"}) {
        chase_by_tma<<<1, 1, 32768>>>((char *)data + large / 8, 16);
        double least = last_cycles();
        chase_by_tma<<<1, 1, 32768>>>((char *)data + large / 4, 32768);
        printf("tma_bytes from %s %.1f\n", source, 32768 / (last_cycles() - least));
    }
    microseconds([&] { stream<<<blocks, 1024>>>((uint4 *)data, small / 16, 100, 1); });
    printf("l2_bytes %.1f\n", 100.0 * small / card.multiProcessorCount / last_cycles());
    microseconds([&] { stream<<<blocks / 2, 1024>>>((uint4 *)data, small / 16, 10, blocks / 2); });
    printf("l2_common_bytes %.1f\n", 10.0 * small / last_cycles());
}

int main() {
    cudaDeviceProp card;
    cudaGetDeviceProperties(&card, 0);
    printf("%s\nsms %d\nl2_capacity %d\n", card.name, card.multiProcessorCount, card.l2CacheSize);
    printf("instructions %.1f\nspecials %.1f\ndoubles %.1f\n", rate<Fma>(), rate<Special>(), rate<Double>());
    printf("shuffles %.1f\nshared_bytes %.1f\n", rate<Shuffle>(), 4 * rate<Shared>());
    printf("mma_sync_terms %.0f\n", rate<MmaSync>() * 16 * 8 * 16 / 32);
    multiply<16><<<1, 512, 16384>>>();
    double terms = 4.0 * 16 * ROUNDS * 64 * 64 * 16 / last_cycles();
    multiply<1><<<1, 128, 16384>>>();
    printf("mma_terms %.0f\nmma_latency %.0f\n", terms, last_cycles() / ROUNDS - 64 * 64 * 16 / terms);
    printf("alu_latency %.1f\nshuffle_latency %.1f\n", latency<Fma>(), latency<Shuffle>());
    printf("shared_latency %.1f\nbarrier_latency %.1f\n", latency<Shared>(), latency<Barrier>(256));
    measure_memory(card);
    printf("atomic_cycles, in ns %.2f\n", 1000 * microseconds([] { add_to_one_word<<<256, 1>>>(); }) / 256 / ROUNDS);
    printf("block_cycles, in ns %.2f\n", microseconds([] { nothing<<<100000, 128>>>(); }) / 100);
    printf("launch_us %.1f\n", microseconds([] { for (int i = 0; i < 100; i++) nothing<<<1, 32>>>(); }) / 100);
    return cudaDeviceSynchronize() != cudaSuccess;
}
