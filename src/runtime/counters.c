// Finds or makes a launch's counters.
#include "runtime/counters.h"

enum { MOST_STREAMS = 16 }; // that keep counters for one variant; launches on others clear their own

typedef struct StreamCounters {
    unsigned long long stream_id;
    void *address;
    int number; // counting from the oldest, which is the last
    struct StreamCounters *next;
} StreamCounters;

typedef struct {
    Launch *launch;
    Loaded *loaded;
    unsigned long long stream_id;
    void (*run)(void *);
} Request;

static void allocate_cleared(Context *context, Launch *launch) {
    CUdeviceptr address;
    size_t bytes = (size_t)launch->variant->counter_bytes;
    CUDA(context, cuMemAllocAsync, &address, bytes, launch->options->stream);
    launch->counters = (void *)(uintptr_t)address;
    CUDA(context, cuMemsetD8Async, address, 0, bytes, launch->options->stream);
}

static void *kept_for(const Request *request) {
    const StreamCounters *kept = request->loaded->counters;
    while (kept && kept->stream_id != request->stream_id) kept = kept->next;
    return kept ? kept->address : NULL;
}

static void keep_counters(void *data) {
    const Request *request = data;
    Launch *launch = request->launch;
    StreamCounters *newest = request->loaded->counters;
    launch->counters = kept_for(request); // another thread may have come first
    if (launch->counters || (newest && newest->number + 1 == MOST_STREAMS)) return;
    StreamCounters *kept = NEW(&launch->program->memory, StreamCounters);
    allocate_cleared(&launch->program->memory, launch);
    *kept = (StreamCounters){request->stream_id, launch->counters, newest ? newest->number + 1 : 0, newest};
    request->loaded->counters = kept;
}

static void run_with_own(void *data) {
    const Request *request = data;
    allocate_cleared(request->launch->context, request->launch);
    request->run(request->launch);
}

void counters_around(Launch *launch, Loaded *loaded, void (*run)(void *)) {
    CUstream stream = launch->options->stream;
    CUstreamCaptureStatus capture;
    Request request = {launch, loaded, .run = run};
    launch->counters = NULL;
    CUDA(launch->context, cuStreamIsCapturing, stream, &capture);
    if (capture == CU_STREAM_CAPTURE_STATUS_NONE) {
        CUDA(launch->context, cuStreamGetId, stream, &request.stream_id);
        launch->counters = kept_for(&request);
        if (!launch->counters) program_locked(launch->context, launch->program, keep_counters, &request);
    }
    if (launch->counters) {
        run(launch);
        return;
    }
    bool succeeded = context_protect(launch->context, run_with_own, &request);
    if (launch->counters) driver(launch->context)->cuMemFreeAsync((uintptr_t)launch->counters, stream);
    if (!succeeded) fail_again(launch->context);
}
