// Runs a launch on a GPU, in the caller's stream.
#include "runtime/gpu.h"

#include "base/integer.h"
#include "base/vec.h"
#include "runtime/counters.h"
#include "runtime/gpu_log.h"
#include "runtime/maps.h"
#include "runtime/repeat.h"

#include <inttypes.h>

typedef struct {
    Launch launch; // first, so that the Machine's functions can find the rest
    Vec(CUdeviceptr) reserved;
} GpuLaunch;

CUlaunchConfig gpu_launch_config(const Stage *stage, const uint32_t grid[3], CUlaunchAttribute *attributes) {
    CUlaunchConfig config = {.gridDimX = grid[0],
                             .gridDimY = grid[1],
                             .gridDimZ = grid[2],
                             .blockDimX = (unsigned)stage->threads,
                             .blockDimY = 1,
                             .blockDimZ = 1,
                             .sharedMemBytes = (unsigned)stage->shared_bytes,
                             .attrs = attributes};
    if (stage_cluster_size(stage) > 1)
        attributes[config.numAttrs++] =
            (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                .value.clusterDim = {stage->cluster[0], stage->cluster[1], stage->cluster[2]}};
    if (stage->cooperative)
        attributes[config.numAttrs++] =
            (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
    return config;
}

static void *reserve(Launch *launch, size_t bytes) {
    GpuLaunch *gpu = (GpuLaunch *)launch;
    vec_push(launch->context, &gpu->reserved, 0);
    CUDA(launch->context, cuMemAllocAsync, &vec_last(gpu->reserved), bytes, launch->options->stream);
    return (void *)(uintptr_t)vec_last(gpu->reserved);
}

static void fit_grid(Launch *launch, const Stage *stage, int64_t capacity, uint32_t grid[3]) {
    int64_t rest = (int64_t)grid[1] * grid[2];
    if (stage->persistent) grid[0] = launch_persistent_blocks(stage, capacity, grid);
    if (stage->cooperative && grid[0] * rest > capacity)
        fail_as(launch->context, FAULT_VALUE, stage->at,
                "a kernel that synchronises its grid needs all %" PRId64
                " blocks resident at once, but GPU %d holds %" PRId64,
                grid[0] * rest, launch->device, capacity);
}

static void run_stage(Launch *launch, const Stage *stage, CUfunction function, const uint32_t offered[3]) {
    CUstream stream = launch->options->stream;
    const uint32_t grid[] = {launch_derive(launch, stage, offered[0]), offered[1], offered[2]};
    void *parameters[stage->passed_count + 1];
    for (int i = 0; i < stage->passed_count; i++) parameters[i] = launch_passed(launch, &stage->passed[i]);
    CUlaunchAttribute attributes[2];
    CUlaunchConfig config = gpu_launch_config(stage, grid, attributes);
    config.hStream = stream;
    if (stage->overlaps && driver(launch->context)->version >= OVERLAP_FIRST_DRIVER) // it is then not cooperative
        attributes[config.numAttrs++] = (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                                            .value.programmaticStreamSerializationAllowed = 1};
    if (config.numAttrs)
        CUDA(launch->context, cuLaunchKernelEx, &config, function, parameters, NULL);
    else // the older call is the quicker
        CUDA(launch->context, cuLaunchKernel, function, grid[0], grid[1], grid[2], config.blockDimX, 1, 1,
             config.sharedMemBytes, stream, parameters, NULL);
}

static void run_stages(void *data) {
    Launch *launch = data;
    for (int i = 0; i < launch->variant->stage_count; i++)
        if (launch->grids[i][0])
            run_stage(launch, &launch->variant->stages[i], launch->loaded->stages[i].function, launch->grids[i]);
}

static void run_with_log(void *data) {
    Launch *launch = data;
    launch->earlier_messages = launch->loaded->earlier_messages;
    if (launch->variant->message_count)
        gpu_log_around(launch, launch->loaded->context_id, run_stages);
    else
        run_stages(launch);
}

static void start(Launch *launch, Loaded *loaded) {
    gpu_log_check(launch->context);
    launch->loaded = loaded;
    if (launch->variant->counter_bytes)
        counters_around(launch, loaded, run_with_log);
    else
        run_with_log(launch);
}

static void run(Launch *launch) {
    Loaded *loaded = gpu_loaded(launch->context, launch->program, launch->variant, launch->device);
    for (int i = 0; i < launch->variant->stage_count; i++)
        if (loaded->stages[i].capacity && launch->grids[i][0])
            fit_grid(launch, &launch->variant->stages[i], loaded->stages[i].capacity, launch->grids[i]);
    remember_launch(launch, loaded);
    start(launch, loaded);
}

static void clear(Launch *launch, int64_t address, size_t bytes) {
    CUDA(launch->context, cuMemsetD8Async, (CUdeviceptr)address, 0, bytes, launch->options->stream);
}

static void fetch(Launch *launch, void *to, const void *from, size_t bytes) {
    CUresult status = driver(launch->context)->cuStreamSynchronize(launch->options->stream);
    gpu_log_check(launch->context); // a failed assertion says more than the driver does
    if (status != CUDA_SUCCESS) CUDA(launch->context, cuStreamSynchronize, launch->options->stream);
    CUDA(launch->context, cuMemcpy, (uintptr_t)to, (uintptr_t)from, bytes);
}

static void launch_in_context(void *data) {
    static const Machine GPU = {reserve, map_encode_for_gpu, run, clear, fetch};
    launch_on(data, &GPU);
}

static void launch_and_free(void *data) {
    Launch *launch = data;
    GpuLaunch gpu = {.launch = *launch};
    bool succeeded = context_protect(launch->context, launch_in_context, &gpu);
    vec_each (memory, gpu.reserved)
        if (*memory) driver(launch->context)->cuMemFreeAsync(*memory, launch->options->stream);
    if (!succeeded) fail_again(launch->context);
}

void gpu_launch(Launch *launch) {
    driver_on_device(launch->context, launch->device, launch_and_free, launch);
}

bool gpu_launch_again(Launch *launch) {
    unsigned long long context_id;
    Loaded *loaded = driver_context_id(launch->context, &context_id) ? recall_launch(launch, context_id) : NULL;
    if (!loaded) return false;
    EncodedMap maps[launch->variant->map_count + 1];
    for (int i = 0; i < launch->variant->map_count; i++)
        if (map_encode_for_gpu(launch, &launch->variant->maps[i], &maps[i])) return false;
    launch->maps = maps;
    start(launch, loaded);
    launch->maps = NULL;
    return true;
}
