// Times launches on a GPU with events, each starting from an empty L2 cache.
#include "runtime/gpu.h"

#include <stdlib.h>

enum { WARM_UPS = 3, FLUSH_BYTES = 256 << 20 };

typedef struct {
    const Launch *launch;
    int repeats;
    CUdeviceptr flush;
    CUevent *events; // a pair for each repeat
    float *times;
} Timing;

static void launch_copy(const Launch *original) {
    Launch launch = *original;
    launch_program(&launch);
}

// Nothing waits between launches, so the host stays ahead of the GPU and its own time is not counted.
static void measure(void *data) {
    Timing *timing = data;
    Context *context = timing->launch->context;
    CUDA(context, cuMemAlloc_v2, &timing->flush, FLUSH_BYTES);
    for (int i = 0; i < 2 * timing->repeats; i++) CUDA(context, cuEventCreate, &timing->events[i], 0);
    for (int i = 0; i < WARM_UPS; i++) launch_copy(timing->launch);
    for (int i = 0; i < 2 * timing->repeats; i += 2) {
        CUDA(context, cuMemsetD8Async, timing->flush, 0, FLUSH_BYTES, NULL);
        CUDA(context, cuEventRecord, timing->events[i], NULL);
        launch_copy(timing->launch);
        CUDA(context, cuEventRecord, timing->events[i + 1], NULL);
    }
    CUDA(context, cuStreamSynchronize, NULL);
    for (int i = 0; i < 2 * timing->repeats; i += 2)
        CUDA(context, cuEventElapsedTime, &timing->times[i / 2], timing->events[i], timing->events[i + 1]);
}

static void measure_and_free(void *data) {
    Timing *timing = data;
    Context *context = timing->launch->context;
    bool succeeded = context_protect(context, measure, timing);
    if (timing->flush) driver(context)->cuMemFree_v2(timing->flush);
    for (int i = 0; i < 2 * timing->repeats && timing->events[i]; i++)
        driver(context)->cuEventDestroy_v2(timing->events[i]);
    if (!succeeded) fail_again(context);
}

static int compare_times(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

double gpu_time(const Launch *launch, int repeats) {
    Context *context = launch->context;
    Launch described = *launch;
    launch_describe(&described, NULL);
    if (described.device == TILECC_HOST) launch_refuse(&described, FAULT_VALUE, "only a launch on a GPU can be timed");
    if (repeats < 1 || repeats > 1000000)
        launch_refuse(&described, FAULT_VALUE, "it can be timed 1 to 1000000 times, not %d", repeats);
    Timing timing = {launch, repeats, 0, NEW_ARRAY(context, CUevent, 2 * repeats), NEW_ARRAY(context, float, repeats)};
    driver_on_device(context, described.device, measure_and_free, &timing);
    qsort(timing.times, (size_t)repeats, sizeof *timing.times, compare_times);
    return timing.times[repeats / 2];
}
