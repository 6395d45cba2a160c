// Reads what a kernel printed and asserted.
#include "runtime/launch.h"

#include "base/integer.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static void add_value(Text *line, DType type, uint64_t bits) {
    if (dtype_is_float(type)) {
        int width = dtype_bits(type);
        text_printf(line, "%.*g", width == 64 ? 17 : 9,
                    dtype_decode(type, width == 64 ? bits : bits & ~(UINT64_MAX << width)));
    } else if (type == TYPE_BOOL) {
        text_add(line, bits & 0xFF ? "true" : "false");
    } else if (type == TYPE_U64) {
        text_printf(line, "%" PRIu64, bits);
    } else {
        text_printf(line, "%" PRId64, dtype_wrap(type, (int64_t)bits));
    }
}

static const char *format_record(Context *context, const LogMessage *message, const uint64_t *values) {
    Text line = {.context = context};
    int next = 0;
    for (const char *at = message->text; *at; at++) {
        if (at[0] == '{' && at[1] == '}' && next < message->count) {
            add_value(&line, message->types[next], values[next]);
            next++;
            at++;
        } else {
            text_append(&line, at, 1);
            at += at[0] == '{' && at[1] == '{';
        }
    }
    return text_string(&line);
}

static void print_line(const Launch *launch, const char *line) {
    if (launch->options->print)
        launch->options->print(launch->options->user, line);
    else
        puts(line);
}

// The message of the record at that word. NULL for a word that a thread claimed but, stopped by a trap, never wrote.
static const LogMessage *message_at(const Variant *variant, const uint64_t *log, uint64_t word, uint64_t end) {
    if (!log[word] || log[word] > (uint64_t)variant->message_count) return NULL;
    const LogMessage *message = &variant->messages[log[word] - 1];
    return word + (uint64_t)message->count < end ? message : NULL;
}

void log_drain(Launch *launch, uint64_t *log) {
    uint64_t claimed = log[0], end = claimed < LOG_WORDS ? claimed + 1 : LOG_WORDS;
    const LogMessage *failed = NULL;
    const char *reason = NULL;
    for (uint64_t word = 1; word < end; word++) {
        const LogMessage *message = message_at(launch->variant, log, word, end);
        if (!message) continue;
        if (!message->is_assertion) {
            print_line(launch, format_record(launch->context, message, &log[word + 1]));
        } else if (!failed) {
            failed = message;
            reason = format_record(launch->context, message, &log[word + 1]);
        }
        word += (uint64_t)message->count;
    }
    if (claimed >= LOG_WORDS - 1) print_line(launch, "(the kernel's log is full; the rest of what it printed is lost)");
    if (claimed && !launch->options->print) fflush(stdout);
    memset(log, 0, end * sizeof *log);
    if (!failed) return;
    launch->verdict = TILECC_SIM_ASSERT;
    fail_as(launch->context, FAULT_KERNEL, failed->at, "%s", reason);
}
