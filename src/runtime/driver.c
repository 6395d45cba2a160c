// Opens the CUDA driver once for the process, and enters a device's context.
#include "runtime/driver.h"

#include "runtime/gpu_log.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Written once, under `once`.
static struct {
    pthread_once_t once;
    Driver driver;
    char trouble[512]; // empty if all is well
} process = {.once = PTHREAD_ONCE_INIT};

static bool find_functions(void *library, Driver *cuda) {
    static const struct {
        const char *name;
        size_t offset;
    } FUNCTIONS[] = {
#define LIST_FUNCTION(name, parameters) {#name, offsetof(Driver, name)},
        DRIVER_FUNCTIONS(LIST_FUNCTION)};
    for (int i = 0; i < COUNT_OF(FUNCTIONS); i++) {
        void *address = dlsym(library, FUNCTIONS[i].name);
        if (!address) {
            snprintf(process.trouble, sizeof process.trouble,
                     "the CUDA driver lacks %s; tilecc needs one for CUDA 12 or later", FUNCTIONS[i].name);
            return false;
        }
        memcpy((char *)cuda + FUNCTIONS[i].offset, &address, sizeof address);
    }
    return true;
}

static CUresult find_gpus(Driver *cuda) {
    CUresult result = cuda->cuInit(0);
    if (result == CUDA_SUCCESS) result = cuda->cuDriverGetVersion(&cuda->version);
    if (result == CUDA_SUCCESS) result = cuda->cuDeviceGetCount(&cuda->gpu_count);
    if (cuda->gpu_count > MAX_GPUS) cuda->gpu_count = MAX_GPUS;
    for (int i = 0; i < cuda->gpu_count && result == CUDA_SUCCESS; i++)
        result = cuda->cuDeviceGet(&cuda->devices[i], i);
    return result;
}

static void open_driver(void) {
    const char *name = getenv("TILECC_LIBCUDA");
    void *library = dlopen(name && *name ? name : "libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        snprintf(process.trouble, sizeof process.trouble, "there is no CUDA driver (%s)", dlerror());
    } else if (find_functions(library, &process.driver)) {
        CUresult result = find_gpus(&process.driver);
        if (result != CUDA_SUCCESS || !process.driver.gpu_count)
            snprintf(process.trouble, sizeof process.trouble, "the CUDA driver finds no GPU (%s)",
                     driver_error_text(result));
    }
}

const Driver *driver_if_present(void) {
    pthread_once(&process.once, open_driver);
    return process.trouble[0] ? NULL : &process.driver;
}

const Driver *driver(Context *context) {
    const Driver *cuda = driver_if_present();
    if (!cuda) fail_as(context, FAULT_SYSTEM, NOWHERE, "%s", process.trouble);
    return cuda;
}

const char *driver_error_text(CUresult result) {
    const char *text = NULL;
    process.driver.cuGetErrorString(result, &text);
    return text ? text : "unknown error";
}

// After a trap the driver refuses everything, and an assertion that caused it says more than the refusal.
void driver_fail(Context *context, const char *call, CUresult result) {
    gpu_log_check(context);
    fail_as(context, FAULT_SYSTEM, NOWHERE, "the CUDA driver refused %s: %s (error %u)", call,
            driver_error_text(result), result);
}

static CUdevice device_numbered(Context *context, int device) {
    const Driver *cuda = driver(context);
    if (device < 0 || device >= cuda->gpu_count)
        fail_as(context, FAULT_VALUE, NOWHERE, "there is no GPU %d: the driver finds %d", device, cuda->gpu_count);
    return cuda->devices[device];
}

int driver_attribute(Context *context, int device, CUdevice_attribute attribute) {
    int value;
    CUDA(context, cuDeviceGetAttribute, &value, attribute, device_numbered(context, device));
    return value;
}

// Asks for the context first, since tools such as compute-sanitizer count a refused call as an error.
static bool find_current(const Driver *cuda, CUdevice *device) {
    CUcontext current;
    if (cuda->cuCtxGetCurrent(&current) != CUDA_SUCCESS || !current) return false;
    *device = cuda->devices[0];
    return cuda->gpu_count == 1 || cuda->cuCtxGetDevice(device) == CUDA_SUCCESS;
}

bool driver_context_id(Context *context, unsigned long long *id) {
    const Driver *cuda = driver(context);
    CUcontext current;
    return cuda->cuCtxGetCurrent(&current) == CUDA_SUCCESS && current && cuda->cuCtxGetId(current, id) == CUDA_SUCCESS;
}

int driver_current_device(Context *context) {
    const Driver *cuda = driver(context);
    CUdevice current;
    int device = find_current(cuda, &current) ? cuda->gpu_count - 1 : 0;
    while (device && cuda->devices[device] != current) device--;
    return device;
}

// The primary context is never released: machine code and the caller's allocations live in it.
void driver_on_device(Context *context, int device, void (*body)(void *), void *data) {
    const Driver *cuda = driver(context);
    CUdevice wanted = device_numbered(context, device), current;
    if (find_current(cuda, &current) && current == wanted) {
        body(data);
        return;
    }
    CUcontext primary;
    CUDA(context, cuDevicePrimaryCtxRetain, &primary, wanted);
    CUDA(context, cuCtxPushCurrent_v2, primary);
    bool succeeded = context_protect(context, body, data);
    cuda->cuCtxPopCurrent_v2(&primary);
    if (!succeeded) fail_again(context);
}
