// A stand-in for libcuda with two Hopper GPUs, whose memory is the host's and whose kernels run in tilecc's simulator.
//
// It is compiled against the real cuda.h, refuses what the real driver is documented to refuse, and writes a line about
// each notable call for the tests to read. It loads only PTX.
#include <cuda.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilecc.h>

enum { GPUS = 2, MULTIPROCESSORS = 5, SHARED_LIMIT = 227 * 1024, MOST_PARAMETERS = 64 };

struct CUctx_st {
    int device;
};

struct CUmod_st {
    CUcontext context;
    char *ptx;
    tilecc_sim_module *parsed;
};

struct CUfunc_st {
    CUmodule module;
    char name[256];
    int shared_limit, parameter_count;
    size_t parameter_bytes[MOST_PARAMETERS];
};

static struct CUctx_st primaries[GPUS] = {{0}, {1}};
static _Thread_local CUcontext contexts[16];
static _Thread_local int depth;
static _Thread_local CUstreamCaptureMode capture_mode;
static _Thread_local CUresult pending; // the fault of a kernel, which a synchronisation reports
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char trace[1 << 16], taken[1 << 16];

// For the tests to set.
int mock_driver_version = 13020, mock_runs_kernels = 1, mock_capability = 90;
void *mock_stream, *mock_capturing_stream;

#define NEEDS_CONTEXT()                                                                                                \
    if (!depth) return CUDA_ERROR_INVALID_CONTEXT

#define NOTE(...)                                                                                                      \
    do {                                                                                                               \
        pthread_mutex_lock(&lock);                                                                                     \
        snprintf(trace + strlen(trace), sizeof trace - strlen(trace), __VA_ARGS__);                                    \
        pthread_mutex_unlock(&lock);                                                                                   \
    } while (0)

const char *mock_take_trace(void) {
    memcpy(taken, trace, sizeof trace);
    trace[0] = '\0';
    return taken;
}

int mock_context_depth(void) {
    return depth;
}

// ---- Devices and contexts ----

CUresult cuInit(unsigned flags) {
    return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    *version = mock_driver_version;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = error == CUDA_ERROR_LAUNCH_FAILED ? "unspecified launch failure" : "the mock refuses";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    *count = GPUS;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    return ordinal < GPUS ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    snprintf(name, (size_t)length, "Mock GPU %d", device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = mock_capability / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = mock_capability % 10; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = MULTIPROCESSORS; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = SHARED_LIMIT; break;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: *value = 1 << 20; break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return device < GPUS ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    *context = &primaries[device];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    *context = depth ? contexts[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    NEEDS_CONTEXT();
    *device = contexts[depth - 1]->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
    if (!context) return CUDA_ERROR_INVALID_CONTEXT;
    *id = 100 + (unsigned)context->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    contexts[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    NEEDS_CONTEXT();
    *context = contexts[--depth];
    return CUDA_SUCCESS;
}

// ---- Modules ----

static bool would_spoil_capture(void) {
    return mock_capturing_stream && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values) {
    NEEDS_CONTEXT();
    if (would_spoil_capture()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (!memcmp(image, "\177ELF", 4)) return CUDA_ERROR_NO_BINARY_FOR_GPU;
    tilecc_sim_error error;
    tilecc_sim_module *parsed = tilecc_sim_parse(image, &error);
    for (unsigned i = 0; i < count; i++)
        if (options[i] == CU_JIT_INFO_LOG_BUFFER && getenv("MOCK_JIT_LOG"))
            snprintf(values[i], 1024, "%s", getenv("MOCK_JIT_LOG"));
    if (!parsed) return CUDA_ERROR_INVALID_PTX;
    *module = malloc(sizeof **module);
    **module = (struct CUmod_st){contexts[depth - 1], strdup(image), parsed};
    NOTE("load device=%d by=%s\n", contexts[depth - 1]->device, count ? "driver" : "image");
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *result, CUmodule module, const char *name) {
    char heading[300];
    snprintf(heading, sizeof heading, ".entry %s(", name);
    const char *at = strstr(module->ptx, heading), *end = at ? strchr(at, ')') : NULL;
    if (!at) return CUDA_ERROR_NOT_FOUND;
    CUfunction function = *result = calloc(1, sizeof *function);
    function->module = module;
    function->shared_limit = 48 * 1024;
    snprintf(function->name, sizeof function->name, "%s", name);
    while ((at = strstr(at + 1, ".param .")) && at < end)
        function->parameter_bytes[function->parameter_count++] =
            strncmp(at + 8, "align", 5) ? strtoul(at + 9, NULL, 10) / 8 : 128;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) return CUDA_SUCCESS;
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > SHARED_LIMIT)
        return CUDA_ERROR_INVALID_VALUE;
    function->shared_limit = value;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    *value = attribute == CU_FUNC_ATTRIBUTE_NUM_REGS ? 77 : 8;
    return function ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads, size_t shared) {
    *blocks = threads <= 1024 && shared <= (size_t)function->shared_limit;
    return CUDA_SUCCESS;
}

static unsigned cluster_size(const CUlaunchConfig *config, uint32_t cluster[3]) {
    cluster[0] = cluster[1] = cluster[2] = 1;
    for (unsigned i = 0; i < config->numAttrs; i++)
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            memcpy(cluster, &config->attrs[i].value.clusterDim, 3 * sizeof *cluster);
    return cluster[0] * cluster[1] * cluster[2];
}

CUresult cuOccupancyMaxActiveClusters(int *clusters, CUfunction function, const CUlaunchConfig *config) {
    uint32_t cluster[3];
    *clusters = config->sharedMemBytes <= (unsigned)function->shared_limit
                    ? MULTIPROCESSORS / (int)cluster_size(config, cluster)
                    : 0;
    return config->gridDimX % cluster[0] ? CUDA_ERROR_INVALID_CLUSTER_SIZE : CUDA_SUCCESS;
}

// ---- Launches ----

static void simulate(tilecc_sim_launch *launch, CUfunction function, void **parameters) {
    tilecc_sim_argument arguments[MOST_PARAMETERS];
    for (int i = 0; i < function->parameter_count; i++)
        arguments[i] = (tilecc_sim_argument){parameters[i], function->parameter_bytes[i]};
    launch->arguments = arguments;
    launch->argument_count = function->parameter_count;
    launch->ranges = &(tilecc_sim_range){.name = "memory", .start = (void *)4096, .bytes = (size_t)1 << 48};
    launch->range_count = 1;
    tilecc_sim_error error;
    if (tilecc_sim_run(function->module->parsed, launch, &error) == TILECC_SIM_OK) return;
    fprintf(stderr, "mock GPU: %s\n", error.message);
    pending = CUDA_ERROR_LAUNCH_FAILED;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra) {
    NEEDS_CONTEXT();
    if (function->module->context != contexts[depth - 1]) return CUDA_ERROR_INVALID_HANDLE;
    if (!mock_runs_kernels) return CUDA_SUCCESS;
    tilecc_sim_launch launch = {.entry = function->name,
                                .grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
                                .block = {config->blockDimX, config->blockDimY, config->blockDimZ},
                                .shared_bytes = config->sharedMemBytes};
    unsigned blocks = launch.grid[0] * launch.grid[1] * launch.grid[2], size = cluster_size(config, launch.cluster),
             cooperative = 0;
    for (unsigned i = 0; i < config->numAttrs; i++)
        cooperative |= config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE && config->attrs[i].value.cooperative;
    if (extra || !blocks || config->sharedMemBytes > (unsigned)function->shared_limit) return CUDA_ERROR_INVALID_VALUE;
    if (cooperative && blocks > MULTIPROCESSORS) return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
    NOTE("launch device=%d stream=%zu blocks=%u cluster=%u cooperative=%u\n", contexts[depth - 1]->device,
         (size_t)config->hStream, blocks, size, cooperative);
    for (unsigned i = 0; i < config->numAttrs; i++)
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
            config->attrs[i].value.programmaticStreamSerializationAllowed)
            NOTE("overlap %s\n", function->name);
    simulate(&launch, function, parameters);
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **parameters,
                        void **extra) {
    CUlaunchConfig config = {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, NULL, 0};
    return cuLaunchKernelEx(&config, function, parameters, extra);
}

CUresult cuStreamSynchronize(CUstream stream) {
    NEEDS_CONTEXT();
    if (stream && stream == mock_capturing_stream) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    NOTE("synchronize stream=%zu\n", (size_t)stream);
    CUresult result = pending;
    pending = CUDA_SUCCESS;
    return result;
}

CUresult cuCtxSynchronize(void) {
    return cuStreamSynchronize(NULL);
}

// As on a GPU, it is not called after a fault.
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
    NEEDS_CONTEXT();
    NOTE("call stream=%zu\n", (size_t)stream);
    if (!pending) function(data);
    return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
    *id = (uintptr_t)stream;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    *status =
        stream && stream == mock_capturing_stream ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    CUstreamCaptureMode before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

// ---- Tensor maps ----

static CUresult encode(CUtensorMap *encoded, tilecc_sim_tensor_map *map, const cuuint64_t *sizes,
                       const cuuint64_t *strides, const cuuint32_t *steps) {
    NEEDS_CONTEXT();
    if ((uintptr_t)encoded % 64 || (uintptr_t)map->address % 16) return CUDA_ERROR_INVALID_VALUE;
    for (int i = 0; i < map->rank; i++) {
        if (!sizes[i] || (i && strides[i - 1] % 16)) return CUDA_ERROR_INVALID_VALUE;
        map->global_dim[i] = sizes[i];
        map->element_stride[i] = steps[i];
        if (i) map->global_stride_bytes[i - 1] = strides[i - 1];
    }
    tilecc_sim_error error;
    NOTE("encode\n");
    return tilecc_sim_encode_tensor_map(map, (unsigned char *)encoded, &error) ? CUDA_ERROR_INVALID_VALUE
                                                                               : CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *encoded, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *sizes, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion l2, CUtensorMapFloatOOBfill fill) {
    tilecc_sim_tensor_map map = {.data_type = type,
                                 .rank = (int)rank,
                                 .address = address,
                                 .interleave = interleave,
                                 .swizzle = swizzle,
                                 .oob_fill = fill};
    memcpy(map.box_dim, box, rank * sizeof *box);
    return l2 > CU_TENSOR_MAP_L2_PROMOTION_L2_256B ? CUDA_ERROR_INVALID_VALUE
                                                   : encode(encoded, &map, sizes, strides, steps);
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *encoded, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                 const cuuint64_t *sizes, const cuuint64_t *strides, const int *lower, const int *upper,
                                 cuuint32_t channels, cuuint32_t pixels, const cuuint32_t *steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion l2, CUtensorMapFloatOOBfill fill) {
    tilecc_sim_tensor_map map = {.data_type = type,
                                 .rank = (int)rank,
                                 .address = address,
                                 .interleave = interleave,
                                 .swizzle = swizzle,
                                 .oob_fill = fill,
                                 .im2col = true,
                                 .channels_per_pixel = channels,
                                 .pixels_per_column = pixels};
    memcpy(map.lower_corner, lower, (rank - 2) * sizeof *lower);
    memcpy(map.upper_corner, upper, (rank - 2) * sizeof *upper);
    return l2 > CU_TENSOR_MAP_L2_PROMOTION_L2_256B ? CUDA_ERROR_INVALID_VALUE
                                                   : encode(encoded, &map, sizes, strides, steps);
}

// ---- Memory and events ----

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    NEEDS_CONTEXT();
    void *memory = bytes ? aligned_alloc(256, (bytes + 255) / 256 * 256) : NULL;
    if (!memory) return bytes ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_INVALID_VALUE;
    *address = (CUdeviceptr)memset(memory, 0xAB, bytes < 1 << 26 ? bytes : 0);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    NEEDS_CONTEXT();
    free((void *)address);
    return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
    NOTE("allocate stream=%zu\n", (size_t)stream);
    return cuMemAlloc(address, bytes);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    NOTE("free stream=%zu\n", (size_t)stream);
    return cuMemFree(address);
}

CUresult cuMemHostRegister(void *memory, size_t bytes, unsigned flags) {
    NEEDS_CONTEXT();
    if (would_spoil_capture()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    return memory && bytes && flags & CU_MEMHOSTREGISTER_DEVICEMAP ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *memory, unsigned flags) {
    *address = (CUdeviceptr)memory;
    return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    NEEDS_CONTEXT();
    memcpy((void *)to, (void *)from, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream stream) {
    NEEDS_CONTEXT();
    NOTE("clear stream=%zu\n", (size_t)stream);
    memset((void *)address, value, bytes < 1 << 26 ? bytes : 0);
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    *event = malloc(1);
    return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    return event && !stream ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    *milliseconds = 0.25F;
    return start != end ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuEventDestroy(CUevent event) {
    free(event);
    return CUDA_SUCCESS;
}

// ---- DLPack's exchange table, wrapped so that a library's host tensors seem to be on GPU 0 ----

typedef struct {
    uint32_t version[2];
    void *unused[4];
    int (*tensor_from_object)(void *object, void *tensor);
    int (*current_stream)(int32_t device_type, int32_t device, void **stream);
} Exchange;

static const Exchange *real_exchange;

static int tensor_from_object(void *object, void *tensor) {
    int status = real_exchange->tensor_from_object(object, tensor);
    memcpy((char *)tensor + sizeof(void *), (int32_t[]){2, 0}, 2 * sizeof(int32_t));
    return status;
}

static int current_stream(int32_t device_type, int32_t device, void **stream) {
    *stream = mock_stream;
    return device_type != 2 || device != 0;
}

const Exchange *mock_wrap_exchange(const Exchange *real) {
    static const Exchange WRAPPED = {{1, 0}, {0}, tensor_from_object, current_stream};
    real_exchange = real;
    return &WRAPPED;
}
