// GPUs and their memory, for programs that do not use CUDA themselves.
#include "api/errors.h"

#include "runtime/gpu.h"
#include "runtime/gpu_log.h"

int tilecc_gpu_count(void) {
    const Driver *cuda = driver_if_present();
    return cuda ? cuda->gpu_count : 0;
}

typedef struct Errand {
    Context *context;
    int device;
    void (*step)(struct Errand *errand);
    void *to;
    const void *from;
    size_t bytes;
} Errand;

static void describe_gpu(Context *context, void *data) {
    const Errand *errand = data;
    tilecc_gpu *gpu = errand->to;
    int device = errand->device, generation = gpu_generation(context, device);
    const Target *target = target_for_gpu(generation);
    *gpu = (tilecc_gpu){.major = generation / 10,
                        .minor = generation % 10,
                        .arch = target ? target->name : NULL,
                        .is_known = target && target->sm == generation,
                        .multiprocessors = driver_attribute(context, device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                        .shared_bytes_per_block =
                            driver_attribute(context, device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
                        .l2_bytes = driver_attribute(context, device, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)};
    CUDA(context, cuDeviceGetName, gpu->name, sizeof gpu->name - 1, driver(context)->devices[device]);
}

bool tilecc_gpu_info(int device, tilecc_gpu *gpu, tilecc_error *error) {
    return api_call(describe_gpu, &(Errand){.device = device, .to = gpu}, error);
}

bool tilecc_gpu_can_run(const tilecc_gpu *gpu, const char *arch) {
    const Target *target = target_named(arch);
    return target && target_runs_on(target, 10 * gpu->major + gpu->minor);
}

static void take_step(void *data) {
    Errand *errand = data;
    errand->step(errand);
}

static void run_errand(Context *context, void *data) {
    Errand *errand = data;
    errand->context = context;
    driver_on_device(context, errand->device, take_step, errand);
}

static void allocate_memory(Errand *errand) {
    CUdeviceptr address;
    CUDA(errand->context, cuMemAlloc_v2, &address, errand->bytes ? errand->bytes : 1);
    errand->to = (void *)(uintptr_t)address;
}

void *tilecc_gpu_allocate(int device, size_t bytes, tilecc_error *error) {
    Errand errand = {.device = device, .step = allocate_memory, .bytes = bytes};
    api_call(run_errand, &errand, error);
    return errand.to;
}

static void free_memory(Errand *errand) {
    CUDA(errand->context, cuMemFree_v2, (uintptr_t)errand->to);
}

void tilecc_gpu_free(int device, void *memory) {
    if (memory) api_call(run_errand, &(Errand){.device = device, .step = free_memory, .to = memory}, NULL);
}

static void copy_memory(Errand *errand) {
    if (errand->bytes) CUDA(errand->context, cuMemcpy, (uintptr_t)errand->to, (uintptr_t)errand->from, errand->bytes);
    CUDA(errand->context, cuStreamSynchronize, NULL);
}

bool tilecc_gpu_copy(int device, void *to, const void *from, size_t bytes, tilecc_error *error) {
    return api_call(run_errand,
                    &(Errand){.device = device, .step = copy_memory, .to = to, .from = from, .bytes = bytes}, error);
}

static void wait_for_stream(Errand *errand) {
    CUDA(errand->context, cuStreamSynchronize, errand->to);
    gpu_log_check(errand->context);
}

bool tilecc_gpu_synchronize(int device, void *stream, tilecc_error *error) {
    return api_call(run_errand, &(Errand){.device = device, .step = wait_for_stream, .to = stream}, error);
}
