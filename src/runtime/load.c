// Loads a variant into a CUDA context.
//
// Machine code comes from ptxas, by way of the disk cache. Without a ptxas that suits the PTX and the driver, the
// driver compiles the PTX itself and keeps its own cache. Its linker could hand us the code, but only as a relocatable
// unit, in which setmaxnreg is ignored.
#include "runtime/gpu.h"

#include "base/text.h"
#include "runtime/assemble.h"
#include "runtime/gpu_log.h"

#include <string.h>

enum { JIT_LOG_BYTES = 8192, PORTABLE_CLUSTER = 8 };

typedef struct {
    Program *program;
    Variant *variant;
    int device;
    unsigned long long context_id;
    Loaded *loaded;
} Loading;

int gpu_generation(Context *context, int device) {
    return 10 * driver_attribute(context, device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
           driver_attribute(context, device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

int gpu_suited_to(Context *context, const Target *target) {
    if (!driver_if_present()) return TILECC_HOST;
    int device = driver_current_device(context);
    return target_runs_on(target, gpu_generation(context, device)) ? device : TILECC_HOST;
}

static void check_generation(Context *context, const Program *program, int device) {
    int generation = gpu_generation(context, device);
    if (target_runs_on(program->target, generation)) return;
    const Target *best = target_for_gpu(generation);
    fail_as(context, FAULT_VALUE, NOWHERE, "%s: it was compiled for %s, which GPU %d (sm_%d) cannot run; %s%s",
            program->name, program->target->name, device, generation,
            best ? "compile it for " : "tilecc needs sm_80 or later", best ? best->name : "");
}

static CUmodule load_cubin(Context *context, const Loading *loading, const char **log) {
    const Target *target = loading->program->target;
    const char *arch = target_is_for_one_card(target)
                           ? target->name
                           : format_string(context, "sm_%d", gpu_generation(context, loading->device));
    Assembly assembly;
    CUmodule module;
    if (!assemble(context, loading->variant->ptx, arch, &assembly)) return NULL;
    *log = assembly.log;
    return driver(context)->cuModuleLoadDataEx(&module, assembly.cubin, 0, NULL, NULL) == CUDA_SUCCESS ? module : NULL;
}

static CUmodule load_ptx(Context *context, const Loading *loading, const char **log) {
    char *info = allocate(context, JIT_LOG_BYTES + 1), *errors = allocate(context, JIT_LOG_BYTES + 1);
    CUjit_option options[] = {CU_JIT_INFO_LOG_BUFFER,  CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES,
                              CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                              CU_JIT_LOG_VERBOSE,      CU_JIT_GENERATE_LINE_INFO};
    void *values[] = {info,     (void *)(uintptr_t)JIT_LOG_BYTES, errors, (void *)(uintptr_t)JIT_LOG_BYTES, (void *)1,
                      (void *)1};
    CUmodule module;
    CUresult result =
        driver(context)->cuModuleLoadDataEx(&module, loading->variant->ptx, COUNT_OF(options), options, values);
    if (result != CUDA_SUCCESS)
        fail_as(context, FAULT_SYSTEM, NOWHERE, "%s: the CUDA driver could not load the kernel: %s%s%s",
                loading->program->name, driver_error_text(result), *errors ? "\n" : "", errors);
    *log = info;
    return module;
}

static int64_t find_capacity(Context *context, const Stage *stage, const LoadedStage *loaded, int device) {
    int size = stage_cluster_size(stage), clusters;
    if (size == 1)
        return (int64_t)loaded->usage.resident_blocks *
               driver_attribute(context, device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    CUlaunchAttribute attributes[2];
    uint32_t one_cluster[] = {(uint32_t)stage->cluster[0], (uint32_t)stage->cluster[1], (uint32_t)stage->cluster[2]};
    CUlaunchConfig config = gpu_launch_config(stage, one_cluster, attributes);
    config.numAttrs = 1; // the cluster's dimensions alone
    CUDA(context, cuOccupancyMaxActiveClusters, &clusters, loaded->function, &config);
    return (int64_t)clusters * size;
}

static void load_stage(Context *context, CUmodule module, const Stage *stage, int device, LoadedStage *loaded) {
    CUDA(context, cuModuleGetFunction, &loaded->function, module, stage->name);
    CUfunction function = loaded->function;
    CUDA(context, cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, stage->shared_bytes);
    if (stage_cluster_size(stage) > PORTABLE_CLUSTER)
        CUDA(context, cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
    CUDA(context, cuFuncGetAttribute, &loaded->usage.registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function);
    CUDA(context, cuFuncGetAttribute, &loaded->usage.local_bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, function);
    CUresult result = driver(context)->cuOccupancyMaxActiveBlocksPerMultiprocessor(
        &loaded->usage.resident_blocks, function, stage->threads, (size_t)stage->shared_bytes);
    if (!stage->persistent && !stage->cooperative) return; // the figure is then only for reports
    if (stage_cluster_size(stage) == 1) driver_check(context, "cuOccupancyMaxActiveBlocksPerMultiprocessor", result);
    loaded->capacity = find_capacity(context, stage, loaded, device);
    if (!loaded->capacity)
        fail_as(context, FAULT_VALUE, stage->at, "not one block or cluster of this kernel fits GPU %d", device);
}

static Loaded *find_loaded(const Variant *variant, unsigned long long context_id) {
    Loaded *loaded = variant->loaded;
    while (loaded && loaded->context_id != context_id) loaded = loaded->next;
    return loaded;
}

static void load(void *data) {
    Loading *loading = data;
    Variant *variant = loading->variant;
    Context *context = &loading->program->memory;
    loading->loaded = find_loaded(variant, loading->context_id);
    if (loading->loaded) return;

    check_generation(context, loading->program, loading->device);
    const char *log = "";
    CUmodule module = load_cubin(context, loading, &log);
    if (!module) module = load_ptx(context, loading, &log);
    Loaded *loaded = NEW(context, Loaded);
    *loaded = (Loaded){.context_id = loading->context_id,
                       .stages = NEW_ARRAY(context, LoadedStage, variant->stage_count),
                       .notes = assembler_notes(context, log),
                       .next = variant->loaded};
    for (int i = 0; i < variant->stage_count; i++)
        load_stage(context, module, &variant->stages[i], loading->device, &loaded->stages[i]);
    if (variant->message_count) loaded->earlier_messages = gpu_log_enrol(context, variant);
    variant->loaded = loading->loaded = loaded;
}

// Loading is no part of a graph that the thread may be capturing, and must not spoil it.
static void load_outside_capture(void *data) {
    Context *context = &((Loading *)data)->program->memory;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CUDA(context, cuThreadExchangeStreamCaptureMode, &mode);
    bool succeeded = context_protect(context, load, data);
    driver(context)->cuThreadExchangeStreamCaptureMode(&mode);
    if (!succeeded) fail_again(context);
}

Loaded *gpu_loaded(Context *context, Program *program, Variant *variant, int device) {
    Loading loading = {.program = program, .variant = variant->original, .device = device};
    CUcontext current;
    CUDA(context, cuCtxGetCurrent, &current);
    CUDA(context, cuCtxGetId, current, &loading.context_id);
    loading.loaded = find_loaded(loading.variant, loading.context_id);
    if (!loading.loaded) program_locked(context, program, load_outside_capture, &loading);
    return loading.loaded;
}
