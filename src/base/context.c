// The arena and the error path of a Context.
#include "base/context.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 64 * 1024 };

struct Chunk {
    struct Chunk *previous;
    max_align_t data[];
};

void context_start(Context *context) {
    memset(context, 0, offsetof(Context, fault.message) + 1);
}

void context_release(Context *context) {
    while (context->chunks) {
        struct Chunk *chunk = context->chunks;
        context->chunks = chunk->previous;
        free(chunk);
    }
    context->next = context->end = NULL;
}

bool context_protect(Context *context, void (*body)(void *), void *data) {
    jmp_buf escape;
    jmp_buf *outer = context->escape;
    context->escape = &escape;
    if (setjmp(escape)) {
        context->escape = outer;
        return false;
    }
    body(data);
    context->escape = outer;
    return true;
}

static void record(Context *context, FaultKind kind, Position at, const char *format, va_list arguments) {
    Fault fault = {.kind = kind, .at = at}; // apart from context->fault, which the arguments may quote
    vsnprintf(fault.message, sizeof fault.message, format, arguments);
    context->fault = fault;
}

void fail(Context *context, Position at, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    record(context, FAULT_SOURCE, at, format, arguments);
    va_end(arguments);
    fail_again(context);
}

void fail_as(Context *context, FaultKind kind, Position at, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    record(context, kind, at, format, arguments);
    va_end(arguments);
    fail_again(context);
}

void fail_again(Context *context) {
    longjmp(*context->escape, 1);
}

static char *add_chunk(Context *context, size_t bytes) {
    struct Chunk *chunk = bytes <= SIZE_MAX / 2 ? calloc(1, sizeof *chunk + bytes) : NULL;
    if (!chunk) fail_as(context, FAULT_MEMORY, NOWHERE, "out of memory: %zu more bytes were needed", bytes);
    chunk->previous = context->chunks;
    context->chunks = chunk;
    return (char *)chunk->data;
}

void *allocate(Context *context, size_t bytes) {
    if (bytes > CHUNK_BYTES / 4) return add_chunk(context, bytes);
    bytes = (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (!context->next || (size_t)(context->end - context->next) < bytes) {
        context->next = add_chunk(context, CHUNK_BYTES);
        context->end = context->next + CHUNK_BYTES;
    }
    void *memory = context->next;
    context->next += bytes;
    return memory;
}

void *duplicate(Context *context, const void *original, size_t bytes) {
    void *copy = allocate(context, bytes);
    if (bytes) memcpy(copy, original, bytes);
    return copy;
}
