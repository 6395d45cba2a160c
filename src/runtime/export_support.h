// Loading and launching, for a kernel that is exported as C. Its text follows that of cuda_abi.h in the exported file.
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name;
    int cluster[3], threads, shared_bytes;
    bool persistent, cooperative, overlaps;
} TccEntry;

// A variant's entries in one CUDA context.
typedef struct TccLoaded {
    unsigned long long context;
    struct TccLoaded *next;
    struct {
        CUfunction function;
        int64_t capacity; // blocks resident at once
    } entries[];
} TccLoaded;

typedef struct {
    const char *ptx;
    const TccEntry *entries;
    int entry_count;
    TccLoaded *loaded;
} TccVariant;

// The arguments of the driver's two encoders.
typedef struct {
    unsigned type, rank, bits, interleave, swizzle, l2_promotion, fill;
    bool im2col;
    uint64_t sizes[5], strides[4];
    uint32_t box[5], steps[5];
    int lower[3], upper[3];
} TccMapFields;

typedef struct {
    _Alignas(64) unsigned char bytes[128];
} TccMap;

// Once `status` is an error, every further step does nothing.
typedef struct {
    CUstream stream;
    CUresult status;
    TccLoaded *loaded;
    CUdeviceptr *temporaries;
    int temporary_count;
} TccCall;

#define TCC_DECLARE(name, parameters) CUresult(*name) parameters;
static struct {
    DRIVER_FUNCTIONS(TCC_DECLARE)
    int version;
    CUresult status;
} tcc_cuda;
static pthread_once_t tcc_once = PTHREAD_ONCE_INIT;
static pthread_mutex_t tcc_lock = PTHREAD_MUTEX_INITIALIZER;

#define TCC_CUDA(call, function, ...)                                                                                  \
    ((call)->status = (call)->status ? (call)->status : tcc_cuda.function(__VA_ARGS__))

// ---- Arithmetic ----

static inline int64_t tcc_divide(int64_t a, int64_t b) {
    return b ? a / b : 0;
}

static inline int64_t tcc_modulo(int64_t a, int64_t b) {
    return b ? a % b : 0;
}

static inline int64_t tcc_floor_divide(int64_t a, int64_t b) {
    return tcc_divide(a, b) - (tcc_modulo(a, b) && (a < 0) != (b < 0));
}

static inline int64_t tcc_floor_modulo(int64_t a, int64_t b) {
    return b ? a - tcc_floor_divide(a, b) * b : 0;
}

static inline int64_t tcc_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t tcc_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

// From a tensor's first byte to its last, given each dimension's size and stride in turn.
static inline int64_t tcc_bytes(int bits, int rank, const int64_t *extents) {
    int64_t elements = 1;
    for (int dim = 0; dim < rank; dim++, extents += 2) {
        if (extents[0] <= 0) return 0;
        elements += (extents[0] - 1) * extents[1];
    }
    return (elements * bits + 7) / 8;
}

// Whether some steps along one dimension go as far as some along another, or nowhere.
static inline bool tcc_overlaps_itself(int rank, const int64_t *extents) {
    for (const int64_t *a = extents; a < extents + 2 * rank; a += 2) {
        if (a[0] > 1 && !a[1]) return true;
        for (const int64_t *b = extents; a[0] > 1 && b < a; b += 2) {
            int64_t divisor = a[1];
            for (int64_t rest = b[1], next; rest; divisor = rest, rest = next) next = divisor % rest;
            if (b[0] > 1 && b[1] / divisor < a[0] && a[1] / divisor < b[0]) return true;
        }
    }
    return false;
}

static inline bool tcc_apart(const int64_t *v, const int64_t *bytes, int a, int b) {
    return v[a] + bytes[a] <= v[b] || v[b] + bytes[b] <= v[a];
}

// ---- The driver ----

static void tcc_find(void *library, const char *name, void *function) {
    void *address = library ? dlsym(library, name) : NULL;
    memcpy(function, &address, sizeof address);
    if (!address) tcc_cuda.status = CUDA_ERROR_NO_DEVICE;
}

static void tcc_open(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
#define TCC_FIND(name, parameters) tcc_find(library, #name, &tcc_cuda.name);
    DRIVER_FUNCTIONS(TCC_FIND)
    TCC_CUDA(&tcc_cuda, cuInit, 0);
    TCC_CUDA(&tcc_cuda, cuDriverGetVersion, &tcc_cuda.version);
}

// A thread with no current context gets the first GPU's, as it would from the CUDA runtime.
static void tcc_begin(TccCall *call) {
    CUcontext context = NULL;
    CUdevice device = 0;
    pthread_once(&tcc_once, tcc_open);
    call->status = tcc_cuda.status;
    if (TCC_CUDA(call, cuCtxGetCurrent, &context) || context) return;
    TCC_CUDA(call, cuDeviceGet, &device, 0);
    TCC_CUDA(call, cuDevicePrimaryCtxRetain, &context, device);
    TCC_CUDA(call, cuCtxPushCurrent_v2, context);
}

static int tcc_end(TccCall *call, bool ran) {
    while (call->temporary_count) tcc_cuda.cuMemFreeAsync(call->temporaries[--call->temporary_count], call->stream);
    return (int)(call->status ? call->status : ran ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
}

static inline int64_t tcc_reserve(TccCall *call, int64_t bytes) {
    CUdeviceptr address = 0;
    if (bytes && !TCC_CUDA(call, cuMemAllocAsync, &address, (size_t)bytes, call->stream))
        call->temporaries[call->temporary_count++] = address;
    return (int64_t)address;
}

static inline void tcc_clear(TccCall *call, int64_t address, size_t bytes) {
    TCC_CUDA(call, cuMemsetD8Async, (CUdeviceptr)address, 0, bytes, call->stream);
}

static inline bool tcc_encode(TccMap *map, int64_t address, TccMapFields f) {
    void *start = (void *)(uintptr_t)address;
    for (unsigned i = 0; i < f.rank; i++)
        if (f.sizes[i] > INT32_MAX) return false; // past what a coordinate reaches
    CUresult refused =
        f.im2col ? tcc_cuda.cuTensorMapEncodeIm2col((CUtensorMap *)map, f.type, f.rank, start, f.sizes, f.strides,
                                                    f.lower, f.upper, f.box[0], f.box[1], f.steps, f.interleave,
                                                    f.swizzle, f.l2_promotion, f.fill)
                 : tcc_cuda.cuTensorMapEncodeTiled((CUtensorMap *)map, f.type, f.rank, start, f.sizes, f.strides, f.box,
                                                   f.steps, f.interleave, f.swizzle, f.l2_promotion, f.fill);
    if (refused) return false;
    uint64_t bytes = f.sizes[0] * f.bits / 8;
    for (unsigned i = 1; i < f.rank; i++) bytes += (f.sizes[i] - 1) * f.strides[i - 1];
    if (tcc_cuda.version <= SMALL_MAP_LAST_DRIVER && bytes < SMALL_MAP_BYTES)
        map->bytes[SMALL_MAP_BIT / 8] &= (unsigned char)~(1U << SMALL_MAP_BIT % 8);
    return true;
}

// ---- Launching ----

// One cluster. `attributes` has room for two.
static CUlaunchConfig tcc_configure(const TccEntry *entry, CUlaunchAttribute *attributes) {
    unsigned x = (unsigned)entry->cluster[0], y = (unsigned)entry->cluster[1], z = (unsigned)entry->cluster[2];
    attributes[0] = (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {x, y, z}};
    return (CUlaunchConfig){
        x, y, z, (unsigned)entry->threads, 1, 1, (unsigned)entry->shared_bytes, NULL, attributes, x * y * z > 1};
}

static int64_t tcc_capacity(TccCall *call, const TccEntry *entry, CUfunction function) {
    CUlaunchAttribute attributes[2];
    CUlaunchConfig config = tcc_configure(entry, attributes);
    CUdevice device = 0;
    int count = 0, each = entry->cluster[0] * entry->cluster[1] * entry->cluster[2];
    if (each > 1) {
        TCC_CUDA(call, cuOccupancyMaxActiveClusters, &count, function, &config);
    } else {
        TCC_CUDA(call, cuCtxGetDevice, &device);
        TCC_CUDA(call, cuDeviceGetAttribute, &count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
        TCC_CUDA(call, cuOccupancyMaxActiveBlocksPerMultiprocessor, &each, function, entry->threads,
                 (size_t)entry->shared_bytes);
    }
    return (int64_t)count * each;
}

static void tcc_load_entries(TccCall *call, const TccVariant *variant, TccLoaded *loaded) {
    CUmodule module = NULL;
    TCC_CUDA(call, cuModuleLoadDataEx, &module, variant->ptx, 0, NULL, NULL);
    for (int i = 0; i < variant->entry_count; i++) {
        const TccEntry *entry = &variant->entries[i];
        CUfunction *function = &loaded->entries[i].function;
        TCC_CUDA(call, cuModuleGetFunction, function, module, entry->name);
        TCC_CUDA(call, cuFuncSetAttribute, *function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                 entry->shared_bytes);
        if (entry->cluster[0] * entry->cluster[1] * entry->cluster[2] > 8)
            TCC_CUDA(call, cuFuncSetAttribute, *function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
        if (entry->persistent) loaded->entries[i].capacity = tcc_capacity(call, entry, *function);
    }
}

static TccLoaded *tcc_add_context(TccCall *call, TccVariant *variant, unsigned long long context) {
    TccLoaded *loaded = calloc(1, sizeof *loaded + (size_t)variant->entry_count * sizeof *loaded->entries);
    if (loaded) tcc_load_entries(call, variant, loaded);
    if (!loaded || call->status) {
        call->status = loaded ? call->status : CUDA_ERROR_OUT_OF_MEMORY;
        free(loaded);
        return NULL;
    }
    loaded->context = context;
    loaded->next = variant->loaded;
    return variant->loaded = loaded;
}

static void tcc_load(TccCall *call, TccVariant *variant) {
    CUcontext current = NULL;
    unsigned long long context = 0;
    TCC_CUDA(call, cuCtxGetCurrent, &current);
    if (TCC_CUDA(call, cuCtxGetId, current, &context)) return;
    pthread_mutex_lock(&tcc_lock);
    TccLoaded *loaded = variant->loaded;
    while (loaded && loaded->context != context) loaded = loaded->next;
    call->loaded = loaded ? loaded : tcc_add_context(call, variant, context);
    pthread_mutex_unlock(&tcc_lock);
}

static int64_t tcc_offer(const TccCall *call, const TccVariant *variant, int index, int64_t x, int64_t y, int64_t z) {
    const TccEntry *entry = &variant->entries[index];
    if (call->status || x <= 0 || y <= 0 || z <= 0) return 0;
    if (!entry->persistent || x > INT32_MAX) return x;
    return tcc_min(x,
                   tcc_max(call->loaded->entries[index].capacity / y / z / entry->cluster[0], 1) * entry->cluster[0]);
}

static void tcc_launch(TccCall *call, const TccVariant *variant, int index, int64_t x, int64_t y, int64_t z,
                       void **parameters) {
    const TccEntry *entry = &variant->entries[index];
    if (call->status || x <= 0 || y <= 0 || z <= 0) return;
    if (x > INT32_MAX || y > UINT16_MAX || z > UINT16_MAX) {
        call->status = CUDA_ERROR_INVALID_VALUE;
        return;
    }
    CUlaunchAttribute attributes[2];
    CUlaunchConfig config = tcc_configure(entry, attributes);
    if (entry->cooperative)
        attributes[config.numAttrs++] =
            (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
    if (entry->overlaps && tcc_cuda.version >= OVERLAP_FIRST_DRIVER) // it is then not cooperative
        attributes[config.numAttrs++] = (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                                            .value.programmaticStreamSerializationAllowed = 1};
    config.gridDimX = (unsigned)x;
    config.gridDimY = (unsigned)y;
    config.gridDimZ = (unsigned)z;
    config.hStream = call->stream;
    TCC_CUDA(call, cuLaunchKernelEx, &config, call->loaded->entries[index].function, parameters, NULL);
}
