// The border between the library's faults and its callers' errors.
#ifndef TILECC_API_ERRORS_H
#define TILECC_API_ERRORS_H

#include "base/context.h"
#include "tilecc.h"

// `error` may be NULL.
void error_from_fault(tilecc_error *error, const Fault *fault);

// Runs body(context, data) in a context of its own, and reports any failure through `error`.
bool api_call(void (*body)(Context *context, void *data), void *data, tilecc_error *error);

// A copy, with a terminator, for tilecc_free.
void *api_give(Context *context, const void *data, size_t bytes);

#endif
