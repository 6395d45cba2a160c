// Keeps the logs of kernels on GPUs.
//
// The messages of all kernels are numbered in one list, so kernels share logs. Those that only assert
// share one for each CUDA context, as nothing is written to it until a trap ends the context. Those that print share
// one for each stream, whose order keeps the kernels from writing it while it is being emptied.
//
// The memory is the process's own and is never freed, so that a log outlives its kernel and its CUDA context.
#include "runtime/gpu_log.h"

#include "base/text.h"
#include "base/vec.h"
#include "runtime/driver.h"
#include "runtime/log.h"

#include <stdio.h>
#include <stdlib.h>

enum { PAGE_BYTES = 1 << 16, LOG_BYTES = LOG_WORDS * sizeof(uint64_t) };

typedef struct Log {
    unsigned long long context_id;
    int device;
    bool prints;
    CUstream stream; // if it prints

    uint64_t *words;
    CUdeviceptr address;      // of the same words, for the GPU
    pthread_mutex_t starting; // held while a printing kernel and its reader go into the stream
    struct Log *next;
} Log;

// Logs are only ever added, so launches find theirs without taking the lock.
static struct {
    pthread_mutex_t lock;
    Context memory;
    Vec(LogMessage) messages;
    _Atomic(Log *) logs;
} process = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void locked(Context *context, void (*body)(void *), void *data) {
    pthread_mutex_lock(&process.lock);
    bool succeeded = context_protect(&process.memory, body, data);
    if (!succeeded) context->fault = process.memory.fault;
    pthread_mutex_unlock(&process.lock);
    if (!succeeded) fail_again(context);
}

// ---- Reading ----

typedef struct {
    Context *context;
    Log *log;
    bool is_idle; // no kernel is writing the log
    const tilecc_launch_options *options;
    LogContents contents;
} Reading;

// A log that may be in use is left as it is, unless an assertion has stopped the kernels that were writing it.
static void take_contents(void *data) {
    Reading *reading = data;
    LogContents contents =
        log_read(reading->context, reading->log->words, process.messages.items, process.messages.count);
    if (!reading->is_idle && !contents.reason) return;
    reading->contents = contents;
    log_empty(reading->log->words);
}

static void deliver(void *data) {
    Reading *reading = data;
    pthread_mutex_lock(&process.lock);
    bool succeeded = context_protect(reading->context, take_contents, reading);
    pthread_mutex_unlock(&process.lock);
    if (!succeeded) fail_again(reading->context);
    log_deliver(reading->context, &reading->contents, reading->options);
}

void gpu_log_check(Context *context) {
    for (Log *log = process.logs; log; log = log->next)
        if (*(volatile uint64_t *)log->words) deliver(&(Reading){.context = context, .log = log});
}

// Where there is no caller to raise a failed assertion to, prints it.
static void unattended(void (*body)(void *), Log *log) {
    Context context = {0};
    const Fault *fault = &context.fault;
    if (!context_protect(&context, body, &(Reading){.context = &context, .log = log, .is_idle = true}) &&
        fault->kind == FAULT_KERNEL)
        fprintf(stderr, "tilecc: %s:%d: %s\n", fault->at.file ? fault->at.file : "", fault->at.line, fault->message);
    context_release(&context);
}

static void print_in_stream(void *log) {
    unattended(deliver, log);
}

static void wait_for_context(void *context) {
    driver(context)->cuCtxSynchronize();
}

static void wait_and_check(void *data) {
    const Reading *reading = data;
    driver_on_device(reading->context, reading->log->device, wait_for_context, reading->context);
    gpu_log_check(reading->context);
}

static void finish_logs(void) {
    for (Log *log = process.logs; log; log = log->next) unattended(wait_and_check, log);
}

// ---- Messages ----

typedef struct {
    const Variant *variant;
    int earlier;
} Enrolment;

static void add_messages(void *data) {
    Enrolment *enrolment = data;
    enrolment->earlier = process.messages.count;
    for (int i = 0; i < enrolment->variant->message_count; i++) {
        LogMessage message = enrolment->variant->messages[i];
        message.text = copy_string(&process.memory, message.text);
        if (message.at.file) message.at.file = copy_string(&process.memory, message.at.file);
        vec_push(&process.memory, &process.messages, message);
    }
}

int gpu_log_enrol(Context *context, const Variant *variant) {
    Enrolment enrolment = {variant, 0};
    locked(context, add_messages, &enrolment);
    return enrolment.earlier;
}

// ---- Logs ----

static Log *find_log(const Log *wanted) {
    Log *log = process.logs;
    while (log &&
           (log->context_id != wanted->context_id || log->prints != wanted->prints || log->stream != wanted->stream))
        log = log->next;
    return log;
}

typedef struct {
    Log wanted;
    CUresult result;
} Request;

// It leaves a refusal to the caller, since driver_fail reads the logs.
static void add_log(void *data) {
    Request *request = data;
    if (find_log(&request->wanted)) return; // another thread came first
    const Driver *cuda = driver(&process.memory);
    Log *log = duplicate(&process.memory, &request->wanted, sizeof *log);
    char *memory = allocate(&process.memory, LOG_BYTES + PAGE_BYTES);
    log->words = (uint64_t *)(memory + (0 - (uintptr_t)memory) % PAGE_BYTES);

    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED; // this is no part of a graph that is being captured
    cuda->cuThreadExchangeStreamCaptureMode(&mode);
    request->result = cuda->cuMemHostRegister_v2(log->words, LOG_BYTES, CU_MEMHOSTREGISTER_DEVICEMAP);
    if (!request->result) request->result = cuda->cuMemHostGetDevicePointer_v2(&log->address, log->words, 0);
    cuda->cuThreadExchangeStreamCaptureMode(&mode);
    if (request->result) return;

    pthread_mutex_init(&log->starting, NULL);
    if (!process.logs) atexit(finish_logs);
    log->next = process.logs;
    process.logs = log;
}

static Log *log_for(const Launch *launch, unsigned long long context_id) {
    Request request = {{.context_id = context_id, .device = launch->device}, CUDA_SUCCESS};
    for (int i = 0; i < launch->variant->message_count; i++)
        request.wanted.prints |= !launch->variant->messages[i].is_assertion;
    if (request.wanted.prints) request.wanted.stream = launch->options->stream;
    if (!find_log(&request.wanted)) locked(launch->context, add_log, &request);
    driver_check(launch->context, "cuMemHostRegister", request.result);
    return find_log(&request.wanted);
}

// ---- Launching ----

typedef struct {
    Launch *launch;
    Log *log;
    void (*run)(void *);
} Starting;

// A caller's own `print` may be used only until the launch returns, so that launch waits.
static void run_and_print(void *data) {
    const Starting *starting = data;
    Launch *launch = starting->launch;
    const tilecc_launch_options *options = launch->options;
    CUstreamCaptureStatus capture;
    CUDA(launch->context, cuStreamIsCapturing, options->stream, &capture);
    starting->run(launch);
    if (options->print && capture == CU_STREAM_CAPTURE_STATUS_NONE) {
        CUresult result = driver(launch->context)->cuStreamSynchronize(options->stream);
        deliver(&(Reading){.context = launch->context, .log = starting->log, .is_idle = true, .options = options});
        driver_check(launch->context, "cuStreamSynchronize", result);
    } else {
        CUDA(launch->context, cuLaunchHostFunc, options->stream, print_in_stream, starting->log);
    }
}

void gpu_log_around(Launch *launch, unsigned long long context_id, void (*run)(void *)) {
    Log *log = log_for(launch, context_id);
    launch->log = (void *)(uintptr_t)log->address;
    if (!log->prints) {
        run(launch);
        return;
    }
    pthread_mutex_lock(&log->starting);
    bool succeeded = context_protect(launch->context, run_and_print, &(Starting){launch, log, run});
    pthread_mutex_unlock(&log->starting);
    if (!succeeded) fail_again(launch->context);
}
