// Turns faults into errors, and hands memory to callers.
#include "api/errors.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *tilecc_version(void) {
    return TILECC_VERSION;
}

void error_from_fault(tilecc_error *error, const Fault *fault) {
    static const tilecc_status STATUSES[] = {
        [FAULT_NONE] = TILECC_OK,
        [FAULT_SOURCE] = TILECC_ERROR_SOURCE,
        [FAULT_TYPE] = TILECC_ERROR_TYPE,
        [FAULT_VALUE] = TILECC_ERROR_VALUE,
        [FAULT_KERNEL] = TILECC_ERROR_KERNEL,
        [FAULT_SYSTEM] = TILECC_ERROR_SYSTEM,
        [FAULT_MEMORY] = TILECC_ERROR_MEMORY,
        [FAULT_INTERNAL] = TILECC_ERROR_INTERNAL,
    };
    if (!error) return;
    *error = (tilecc_error){.status = STATUSES[fault->kind], .line = fault->at.line, .column = fault->at.column};
    if (fault->kind == FAULT_KERNEL) error->fault = TILECC_SIM_ASSERT; // unless the caller knows of another kind
    snprintf(error->file, sizeof error->file, "%s", fault->at.file ? fault->at.file : "");
    snprintf(error->message, sizeof error->message, "%s", fault->message);
}

typedef struct {
    Context context;
    void (*body)(Context *context, void *data);
    void *data;
} ApiCall;

static void start_call(void *data) {
    ApiCall *call = data;
    call->body(&call->context, call->data);
}

bool api_call(void (*body)(Context *context, void *data), void *data, tilecc_error *error) {
    ApiCall call;
    context_start(&call.context);
    call.body = body;
    call.data = data;
    bool succeeded = context_protect(&call.context, start_call, &call);
    if (!succeeded) error_from_fault(error, &call.context.fault);
    context_release(&call.context);
    return succeeded;
}

void *api_give(Context *context, const void *data, size_t bytes) {
    char *copy = malloc(bytes + 1);
    if (!copy) fail_as(context, FAULT_MEMORY, NOWHERE, "out of memory: %zu more bytes were needed", bytes);
    memcpy(copy, data, bytes);
    copy[bytes] = '\0';
    return copy;
}

void tilecc_free(void *memory) {
    free(memory);
}
