// Turns the records of a log into text.
#include "runtime/log.h"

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

static uint64_t log_end(uint64_t claimed) {
    return claimed < LOG_WORDS ? claimed + 1 : LOG_WORDS;
}

static void add_line(Text *printed, const char *line) {
    text_append(printed, line, strlen(line) + 1);
}

LogContents log_read(Context *context, const uint64_t *log, const LogMessage *messages, int message_count) {
    uint64_t claimed = log[0], end = log_end(claimed);
    LogContents contents = {0};
    Text printed = {.context = context};
    for (uint64_t word = 1; word < end; word++) {
        // A word has no message if a thread claimed it but has not written it, or was stopped by a trap.
        uint64_t number = log[word];
        const LogMessage *message = number && number <= (uint64_t)message_count ? &messages[number - 1] : NULL;
        if (!message || word + (uint64_t)message->count >= end) continue;
        if (!message->is_assertion) {
            add_line(&printed, format_record(context, message, &log[word + 1]));
        } else if (!contents.reason) {
            contents.at = message->at;
            contents.reason = format_record(context, message, &log[word + 1]);
        }
        word += (uint64_t)message->count;
    }
    if (claimed >= LOG_WORDS - 1 && printed.length)
        add_line(&printed, "(the kernel's log is full; the rest of what it printed is lost)");
    contents.printed = text_string(&printed);
    contents.bytes = printed.length;
    return contents;
}

void log_empty(uint64_t *log) {
    memset(log, 0, log_end(log[0]) * sizeof *log);
}

void log_deliver(Context *context, const LogContents *contents, const tilecc_launch_options *options) {
    bool has_printer = options && options->print;
    for (size_t at = 0; at < contents->bytes; at += strlen(contents->printed + at) + 1) {
        if (has_printer)
            options->print(options->user, contents->printed + at);
        else
            puts(contents->printed + at);
    }
    if (contents->bytes && !has_printer) fflush(stdout);
    if (contents->reason) fail_as(context, FAULT_KERNEL, contents->at, "%s", contents->reason);
}
