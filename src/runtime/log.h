// Reads what kernels printed and asserted, from a log that base/log.h describes.
#ifndef TILECC_RUNTIME_LOG_H
#define TILECC_RUNTIME_LOG_H

#include "base/log.h"
#include "tilecc/launch.h"

typedef struct {
    const char *printed; // the lines, each followed by a NUL
    size_t bytes;        // of them all
    const char *reason;  // the text of the first assertion, or NULL
    Position at;         // and its place
} LogContents;

LogContents log_read(Context *context, const uint64_t *log, const LogMessage *messages, int message_count);
void log_empty(uint64_t *log);

// Prints the lines, through the options' `print` if there is one, and then fails if there is an assertion.
void log_deliver(Context *context, const LogContents *contents, const tilecc_launch_options *options);

#endif
