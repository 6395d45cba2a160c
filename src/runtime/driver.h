// The CUDA driver, opened when first needed.
#ifndef TILECC_RUNTIME_DRIVER_H
#define TILECC_RUNTIME_DRIVER_H

#include "base/context.h"
#include "runtime/cuda_abi.h"

enum { MAX_GPUS = 64 };

typedef struct {
#define DECLARE_FUNCTION(name, parameters) CUresult(*name) parameters; // NOLINT(bugprone-macro-parentheses)
    DRIVER_FUNCTIONS(DECLARE_FUNCTION)
    int version, gpu_count;
    CUdevice devices[MAX_GPUS];
} Driver;

// The first gives NULL where the second fails: when there is no driver or no GPU.
const Driver *driver_if_present(void);
const Driver *driver(Context *context);

const char *driver_error_text(CUresult result);
_Noreturn void driver_fail(Context *context, const char *call, CUresult result);

static inline void driver_check(Context *context, const char *call, CUresult result) {
    if (result != CUDA_SUCCESS) driver_fail(context, call, result);
}

// Calls the driver, and fails if it does.
#define CUDA(context, function, ...) driver_check(context, #function, driver(context)->function(__VA_ARGS__))

int driver_attribute(Context *context, int device, CUdevice_attribute attribute);

// Of the thread's current CUDA context. False if it has none.
bool driver_context_id(Context *context, unsigned long long *id);

// Runs body(data) in the thread's current CUDA context if that is on the device, or else in the device's primary one.
void driver_on_device(Context *context, int device, void (*body)(void *), void *data);

// That of the thread's current CUDA context, or else 0.
int driver_current_device(Context *context);

#endif
